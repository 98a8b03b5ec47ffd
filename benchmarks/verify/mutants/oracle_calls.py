"""Draws the oracle's calls: sizes, scalars, options and layouts. It shares nothing with verify/."""

import math
import random
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from kernmill_runtime.errors import KernmillError
from kernmill_runtime.signature import Argument, Signature, type_names

_THREADS = (1, 1, 2, 3, 4, 5, 7, 8, 12)
_FLOATS = (0.0, 1.0, -1.0, 0.5, 1e-3, 1e-12, 3.7, -0.3, 250.0)
_INTEGERS = (-1, 0, 1, 1, 2, 2, 3, 4, 5)


class Layout(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in elements


class OracleCall(NamedTuple):
    values: Mapping[str, Any]  # the free sizes, scalars and dynamic options
    signature: Signature  # with those options fixed
    scope: Mapping[str, Any]
    layouts: Mapping[str, Layout]
    in_place: Mapping[str, str]  # each output, with the input that it overwrites
    threads: int


def constants_in(text: str) -> list[int]:
    """Its integers, with shifts and products of two of them."""
    found = {int(each) for each in re.findall(r"(?<![\w.])\d+(?![\w.])", text)}
    found |= {int(a) << int(b) for a, b in re.findall(r"\b(\d+) << (\d\d?)\b", text)}
    found |= {int(a) * int(b) for a, b in re.findall(r"\b(\d+) \* (\d+)\b", text)}
    return sorted(each for each in found if each > 1)


class CallGenerator:
    def __init__(
        self,
        signature: Signature,
        types: Mapping[str, str],
        shapes: Sequence[Mapping[str, Any]],
        constants: Sequence[int],
    ) -> None:
        self._signature, self._types, self._shapes = signature, types, shapes
        self._constants = constants or [2]
        self._rng = random.Random(0)
        self._layout_seed = 0
        self._accepted_seeds: list[int] = []
        self._was_accepted = True

    def _size(self, most: int, is_last: bool) -> int:
        rng = self._rng
        way = rng.random()
        if way < 0.3:
            multiple = rng.choice((1, 1, 1, 2, 3, 4, 16, rng.choice(self._constants)))
            size = rng.choice(self._constants) * multiple + rng.choice((-1, 0, 0, 1))
            if size <= most:
                return size
        if is_last and most > 1 << 10:
            return rng.randint(most // 4, most)
        if way < 0.7:
            return rng.randint(1, min(most, rng.choice((1, 3, 9, 20, 70))))
        return int(math.exp(rng.uniform(0, math.log(most + 1))))

    def _sizes(self, elements: int) -> dict[str, Any]:
        """Moves a configured shape, makes all sizes alike, or draws each from what is left."""
        rng, names = self._rng, list(self._signature.free_sizes)
        if self._shapes and rng.random() < 0.3:
            shape = dict.fromkeys(names, 1) | dict(rng.choice(self._shapes))
            for name in rng.sample(names, rng.randint(1, len(names))):
                shape[name] = self._size(2 * shape[name] + 8, is_last=False)
            return shape
        if elements > 1 << 13 and 1 < len(names) < 5 and rng.random() < 0.5:
            side = math.sqrt(elements / 3)  # as for matrices that are all about square
            sizes = {name: int(side * 2 ** rng.uniform(-1.5, 0.5)) for name in names}
            batch = self._signature.batch_axis
            return sizes | ({batch: rng.choice((1, 1, 2))} if batch and len(names) > 2 else {})
        rng.shuffle(names)
        left, sizes = int(elements ** (1.3 if len(names) > 2 else 1)) // 3, {}
        for name in names:
            is_last = name == names[-1] and rng.random() < 0.5
            sizes[name] = self._size(max(min(left, elements // 2), 1), is_last)
            left //= sizes[name]
        return sizes

    def _values(self, elements: int) -> dict[str, Any]:
        rng, signature = self._rng, self._signature
        sizes = self._sizes(elements)
        for name in {each.size_at(0) for each in signature.tensors if each.has_leading_axes}:
            factor = rng.choice((1, 1, 1, 2, 4, 6, 12, 30))  # so that it splits into several axes
            sizes[name] -= sizes[name] % factor if sizes[name] >= factor else 0
        values = {name: rng.choice(list(each)) for name, each in signature.options.items()}
        for scalar in signature.scalars:
            others = (*_INTEGERS, *(sizes[name] for name in signature.free_sizes))
            other = rng.choice(_FLOATS if scalar.dtype(self._types).is_float else others)
            is_usual = scalar.default is not None and rng.random() < 0.6
            values[scalar.name] = scalar.default if is_usual else other
        return values | {name: sizes[name] for name in sizes if name not in signature.options}

    def _factors(self, count: int) -> list[int]:
        factors = []
        for _ in range(self._rng.choice((0, 0, 1, 2))):
            factors.append(self._rng.choice([n for n in range(1, 20) if count % n == 0]))
            count //= factors[-1]
        return self._rng.sample([*factors, count], len(factors) + 1)

    def _layout(self, tensor: Argument, shape: tuple[int, ...]) -> Layout:
        rng = random.Random(f"{self._layout_seed} {tensor.name}")
        is_view, order = self._layout_seed % 2, list(range(len(shape)))[::-1]
        if tensor.is_transposed:
            order[:2] = order[1::-1]
        strides, step = [0] * len(shape), 1
        for axis in order:
            strides[axis] = step
            if is_view and tensor.is_strided and rng.random() < (0.25 if axis == order[0] else 0.7):
                step += rng.choice((0, 1, 3, 16, step, -step % 8))
                may_repeat = tensor.role == "input" and rng.random() < 0.2
                strides[axis] = 0 if may_repeat else step * rng.choice((1, 1, 1, -1))
            step *= max(shape[axis], 1)
        return Layout(shape, tuple(strides))

    def accept(self) -> None:
        """Says that the variant takes the last call. After a refusal, its layouts are reused."""
        self._accepted_seeds.append(self._layout_seed)
        self._was_accepted = True

    def draw(self, elements: int) -> OracleCall | None:
        """A call of at most so many elements, or None if the one drawn is invalid or larger."""
        rng, values = self._rng, self._values(elements)
        signature, scope = self._signature.given(values), type_names(self._types) | values
        for scalar in signature.scalars:
            scope[scalar.name] = scalar.dtype(self._types).convert(values[scalar.name])
        try:
            signature.complete(scope)
            if not all(condition(scope) for condition in signature.requires):
                return None
        except KernmillError:
            return None
        shapes = {tensor.name: tuple(scope[tensor.name].shape) for tensor in signature.tensors}
        if sum(map(math.prod, shapes.values())) > elements:
            return None
        leading: list[int] = []
        layouts = {}
        is_new = self._was_accepted or not self._accepted_seeds or rng.random() < 0.3
        self._layout_seed = rng.getrandbits(32) if is_new else rng.choice(self._accepted_seeds)
        self._was_accepted = False
        for tensor in signature.tensors:
            shape = shapes[tensor.name]
            if tensor.has_leading_axes:
                leading = leading or self._factors(shape[0])
                shape = (*leading, *shape[1:])
            layouts[tensor.name] = self._layout(tensor, shape)
        in_place = {}
        for output in signature.written:
            if output.in_place and rng.random() < 0.25:
                in_place[output.name] = source = rng.choice(output.in_place)
                layouts[source] = layouts[output.name]
        return OracleCall(values, signature, scope, layouts, in_place, rng.choice(_THREADS))
