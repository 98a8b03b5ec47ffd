"""Decides whether sizes agree, and gathers the conditions under which they do."""

import contextlib
import functools
import random
from collections.abc import Mapping
from typing import Any

from kernmill_runtime.errors import KernmillError
from kernmill_runtime.expressions import parse
from kernmill_runtime.signature import Argument, Signature, type_names

from ..sizes import ONE, Shape, Size, shown, size_of, unbracketed
from .syntax import MisuseError

_MAX_DRAWS, _SAMPLE_CALLS = 4000, 60


class Shapes:
    """Equal polynomials are equal sizes. Other pairs, such as `n - n // 2` and `n // 2`, are
    compared on random calls that meet `requires`. If none differs, their equality becomes a
    condition on calls."""

    def __init__(self, signature: Signature, types: Mapping[str, str]) -> None:
        self._signature, self._types = signature, types
        self._integers = [a.name for a in signature.scalars if a.dtype(types).is_integer]
        self.conditions: dict[str, None] = {}
        self.sizes = {name: Size.of(name) for name in (*signature.free_sizes, *self._integers)}
        self.sizes |= {n: Size.of(v) for n, v in signature.constants.items() if isinstance(v, int)}
        for name, expression in signature.derived.items():
            self.sizes[name] = size_of(expression.tree, self.sizes)

    def of(self, tensor: Argument) -> Shape:
        return tuple(size_of(each.tree, self.sizes) for each in tensor.shape or ())

    def _draw(self, rng: random.Random) -> dict[str, Any]:
        scope, unit = type_names(self._types), rng.choice((1, 1, 1, 2, 4, 6, 16, 64, 256))
        scope |= {each.name: each.default or 1 for each in self._signature.scalars}
        scope |= {name: unit * rng.randint(1, 9) for name in self._signature.free_sizes}
        return scope | {name: rng.choice((1, unit)) * rng.randint(1, 9) for name in self._integers}

    @functools.cached_property
    def _calls(self) -> list[dict[str, Any]]:
        rng, calls = random.Random(0), list[dict[str, Any]]()
        for _ in range(_MAX_DRAWS):
            with contextlib.suppress(KernmillError):
                self._signature.complete(scope := self._draw(rng))
                self._signature.check_requires(scope)
                calls.append(scope)
            if len(calls) == _SAMPLE_CALLS:
                break
        return calls

    def _counterexample(self, condition: str) -> str | None:
        expression, calls = parse(condition), self._calls
        for scope in calls:
            with contextlib.suppress(KernmillError):
                is_valid = all(parse(each)(scope) for each in self.conditions)
                if is_valid and not expression(scope):
                    return ", ".join(f"{name} = {scope[name]}" for name in expression.names)
        return None if calls else ""

    def difference(self, first: Size, second: Size) -> str | None:
        """None if they are equal. Otherwise the end of an error message, which may be empty."""
        if first == second:
            return None
        if (first - second).constant is not None:
            return ""
        condition = f"{first} == {second}"
        if (example := self._counterexample(condition)) is None:
            self.conditions[condition] = None
            return None
        sizes = f"{unbracketed(first)} and {unbracketed(second)}"
        return example and f"; {sizes} differ where {example}, which `requires` does not rule out"

    def at_least(self, size: Size, least: int, message: str) -> None:
        """Requires size >= least. Sizes are never negative, but integer scalars may be."""
        margin = size - least
        if margin.constant is not None and margin.constant < 0:
            raise MisuseError(message)
        is_plain = margin.factors <= set(self._signature.free_sizes)
        if not is_plain or any(number < 0 for _, number in margin.terms):
            self.conditions[f"{size} >= {least}"] = None

    def broadcast(self, *shapes: Shape) -> Shape:
        rank = max(map(len, shapes))
        result = [ONE] * rank
        for shape in shapes:
            for place, size in enumerate(shape, rank - len(shape)):
                if result[place] == ONE:
                    result[place] = size
                elif size != ONE and (reason := self.difference(result[place], size)) is not None:
                    listed = " and ".join(shown(each) for each in shapes if each)
                    raise MisuseError(f"the shapes {listed} do not broadcast{reason}")
        return tuple(result)
