"""The calls that a variant is tried on: small odd ones, and the configured ones that fit."""

import ast
import contextlib
import math
import random
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from kernmill_runtime.errors import KernmillError
from kernmill_runtime.expressions import Expression, parse, quote
from kernmill_runtime.signature import Signature, type_names
from kernmill_runtime.variant import Variant

Values = dict[str, Any]  # each free size and each scalar


class Budget(NamedTuple):
    """The most that one case may cost."""

    elements: int
    flops: int
    blocks: int


ON_A_DEVICE = Budget(elements=1 << 22, flops=1 << 32, blocks=1 << 31)
ON_A_STAND_IN = Budget(elements=1 << 18, flops=1 << 27, blocks=128)
_DERIVED_ELEMENTS = 1 << 18  # derived cases are many, so they stay well inside the budget
_REPAIR_STEPS = 40
_RESTARTS = 30

# Sizes to aim for. Neighbours differ, so that a swapped pair of sizes shows.
_PATTERNS = ((1,), (3, 5, 7, 2), (19, 17, 29, 23), (64, 32, 128), (131, 263, 67, 37))
_LONG = 4099


class Case(NamedTuple):
    values: Values
    seed: int
    misaligned: bool  # tensors get only the alignment of their elements

    def __str__(self) -> str:
        sizes = ", ".join(f"{name}={value:.9g}" for name, value in self.values.items())
        return sizes or "the one shape"


def _conjuncts(condition: Expression) -> list[Expression]:
    match condition.tree:
        case ast.BoolOp(op=ast.And(), values=parts):
            return [each for part in parts for each in _conjuncts(parse(ast.unparse(part)))]
    return [condition]


def _attempt(expression: Expression, scope: Values) -> Any:
    try:
        return expression(scope)
    except KernmillError:
        return None


class CaseFinder:
    def __init__(
        self,
        signature: Signature,
        variant: Variant,
        shapes: Sequence[Mapping[str, float]],
        flops: Expression | None,
        budget: Budget,
    ) -> None:
        self._signature = signature
        self._variant = variant
        self._shapes = shapes
        self._flops = flops
        self._budget = budget
        self._random = random.Random(0)
        guards = map(parse, variant.entry["guards"])
        self._conditions = [c for each in (*signature.requires, *guards) for c in _conjuncts(each)]
        self._dtypes = {a.name: a.dtype(variant.types) for a in signature.scalars}
        self.obstacle = ""  # what turned the last call away
        self.is_too_costly = False  # whether a valid call was found, but past the budget

    def scope(self, values: Values) -> Values:
        scope = type_names(self._variant.types) | self._variant.entry["constants"] | values
        for name, dtype in self._dtypes.items():
            scope[name] = dtype.convert(values[name])
        self._signature.complete(scope)
        return scope  # type: ignore[no-any-return]

    def _faults(self, values: Values, listed: bool = False) -> list[str]:
        """What keeps the runtime from giving this call to the variant."""
        try:
            scope = self.scope(values)
        except (KernmillError, OverflowError, TypeError) as error:
            return [str(error)] * (len(self._conditions) + 3)
        faults = [quote(c, scope) for c in self._conditions if not _attempt(c, scope)]
        zeros = self._signature.zero_sizes(scope)
        if zeros and not listed:
            faults.append(f"{min(zeros)} is 0")
        if not faults:
            plan = self._variant.plan(scope, zeros, self._signature.arguments)
            faults += [plan] if isinstance(plan, str) else []
        return faults

    def _cost(self, values: Values, elements: int) -> float:
        """The share of the budget that a valid call takes."""
        scope = self.scope(values)
        plan = self._variant.plan(scope, set(), self._signature.arguments)
        launches = [] if isinstance(plan, str) else plan.launches
        return max(
            sum(math.prod(scope[t.name].shape) for t in self._signature.tensors) / elements,
            sum(math.prod(launch.grid) for launch, _, _ in launches) / self._budget.blocks,
            ((self._flops and _attempt(self._flops, scope)) or 0) / self._budget.flops,
        )

    def _landmarks(self, values: Values) -> set[int]:
        """The value of every part of every condition: limits and divisors are among them."""
        try:
            scope = self.scope(values)
        except (KernmillError, OverflowError, TypeError):
            scope = self._variant.entry["constants"] | values
        expressions = (*self._conditions, *self._signature.expressions())
        nodes = (node for each in expressions for node in ast.walk(each.tree))
        texts = {ast.unparse(node) for node in nodes if isinstance(node, ast.expr)}
        numbers = [_attempt(parse(text), scope) for text in texts]
        return {n for n in numbers if type(n) is int and 0 < n < 1 << 24}

    def _alternatives(self, name: str, aim: float, landmarks: set[int]) -> list[float]:
        """Other values for one size or scalar, the nearest to `aim` first."""
        options: set[float] = {*range(1, 18), *(1 << power for power in range(13))}
        options.update(shape[name] for shape in self._shapes if name in shape)
        for landmark in landmarks:
            below = int(abs(aim)) // landmark * landmark if math.isfinite(aim) else 0
            options.update(base + step for base in (landmark, below) for step in (-1, 0, 1))
            options.add(below + landmark)
        if name in self._dtypes:
            options.update((0, -1, 0.5, -0.5, 0.01) if self._dtypes[name].is_float else (0, -1))
        else:
            options = {option for option in options if option > 0}
        return sorted(options, key=lambda option: (abs(option - aim), option))

    def _repair(self, aim: Values) -> Values | None:
        """A valid call near `aim`, by changing one value at a time while that helps."""
        values, faults = aim, self._faults(aim)
        for _ in range(_REPAIR_STEPS):
            if not faults:
                return values
            self.obstacle = faults[0]
            landmarks, moves = self._landmarks(values), []
            for name in values:
                for option in self._alternatives(name, aim[name], landmarks):
                    if len(left := self._faults(values | {name: option})) < len(faults):
                        distance = abs(option - aim[name]) / (abs(aim[name]) + 1)
                        moves.append((distance, name, option, left))
                        break
            if not moves:
                return None
            _, name, option, faults = min(moves)
            values = values | {name: option}
        return None

    def _scalars(self, turn: int) -> Values:
        """Configured values and defaults in turn with others, so that an ignored one shows."""
        scalars: Values = {}
        for scalar in self._signature.scalars:
            name, dtype = scalar.name, self._dtypes[scalar.name]
            known = [shape[name] for shape in self._shapes if name in shape]
            known += [scalar.default] * (scalar.default is not None)  # type: ignore[list-item]
            usual = known[turn // 2 % len(known)] if known else None
            if usual is not None and turn % 2 == 0:
                scalars[name] = usual
            elif dtype.is_float:
                scalars[name] = dtype.convert((usual or 1) * self._random.uniform(0.25, 0.9))
            elif dtype.kind == "bool":
                scalars[name] = turn % 2 if usual is None else 1 - usual
            else:
                scalars[name] = 1 + turn % 3 if usual is None else min(usual + 1, dtype.bounds[1])
        return scalars

    def _aims(self) -> Iterator[Values]:
        sizes = self._signature.free_sizes
        for pattern in _PATTERNS:
            yield {name: pattern[index % len(pattern)] for index, name in enumerate(sizes)}
        for long in sizes:
            yield {name: _LONG if name == long else 2 + i % 3 for i, name in enumerate(sizes)}

    def _fit(self, aim: Values, elements: int) -> Values | None:
        """Halves the largest size until the nearest valid call is cheap enough."""
        sizes = self._signature.free_sizes
        while (values := self._repair(aim)) is not None:
            if self._cost(values, elements) <= 1:
                return values
            self.is_too_costly = True
            if all(aim[name] == 1 for name in sizes):
                break
            largest = max(sizes, key=aim.__getitem__)
            aim = aim | {largest: aim[largest] // 2 | 1 if aim[largest] > 3 else 1}
        return None

    def _rare_calls(self) -> Iterator[Values | None]:
        """For conditions that no small call meets, or that no single change gets closer to."""
        starts = [self._scalars(0) | dict(shape) for shape in self._shapes]
        for turn in range(_RESTARTS):
            sizes = self._signature.free_sizes
            starts.append(self._scalars(turn) | {s: 1 << self._random.randrange(7) for s in sizes})
        starts = [
            {k: max(v, 1) if k not in self._dtypes else v for k, v in s.items()} for s in starts
        ]
        return (self._fit(start, self._budget.elements) for start in starts)

    def find(self, may_overspend: bool) -> list[Case]:
        """With `may_overspend`, a variant that takes only large calls gets the cheapest known."""
        elements = min(_DERIVED_ELEMENTS, self._budget.elements)
        aims = [aim | self._scalars(turn) for turn, aim in enumerate(self._aims())]
        found = [self._fit(aim, elements) for aim in aims]
        if all(values is None for values in found):
            found = [next((values for values in self._rare_calls() if values is not None), None)]
        calls = [values for values in found if values is not None]
        given = [self._scalars(0) | self._defaults() | dict(shape) for shape in self._shapes]
        configured = [values for values in given if not self._faults(values, listed=True)]
        calls += [values for values in configured if self._cost(values, self._budget.elements) <= 1]
        if not calls and may_overspend:
            costly = configured or [v for v in map(self._repair, aims) if v is not None]
            calls = sorted(costly, key=lambda values: self._cost(values, elements))[:1]
        self.is_too_costly |= bool(configured)
        distinct = {tuple(sorted(values.items())): values for values in calls}
        return [
            Case(values, seed, seed % 2 == 1 and self._takes_misaligned(values))
            for seed, values in enumerate(distinct.values())
        ]

    def _defaults(self) -> Values:
        return {a.name: a.default for a in self._signature.scalars if a.default is not None}

    def _takes_misaligned(self, values: Values) -> bool:
        scope = self.scope(values)
        for tensor in self._signature.tensors:
            size = tensor.dtype(self._variant.types).size
            scope[tensor.name] = scope[tensor.name]._replace(alignment=size)
        with contextlib.suppress(KernmillError):
            return all(condition(scope) for condition in self._conditions)
        return False
