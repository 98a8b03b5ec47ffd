"""Verifies lists of tensors. A case's data has each list as one array, in which every item is
padded to the largest. The reference and the kernel get the items without that padding."""

import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from kernmill_runtime.signature import Signature

from ..errors import ProjectError
from .data import Array

if TYPE_CHECKING:
    from .buffers import Buffer
    from .reference import TestCase
    from .solver import Solver, Values

Items = Sequence[Mapping[str, int]]  # for each item, its own values of the ragged sizes
MAX_ITEMS = 33  # in a case, unless the config's shapes have more


def item_limit(signature: Signature, shapes: Sequence[Mapping[str, Any]]) -> list[str]:
    """A guard for the search of cases, since every item takes a buffer of its own."""
    count = signature.lists[0].size_at(0) if signature.lists else None
    return [f"{count} <= {max([MAX_ITEMS, *(s.get(count, 0) for s in shapes)])}"] if count else []


def draw_items(solver: "Solver", values: "Values", seed: int) -> Items:
    """One item has the case's sizes. The others have smaller ones that the variant accepts."""
    signature, rng = solver.signature.given(values), random.Random(seed)
    scope, ragged = solver.scope(values), signature.ragged_sizes
    count = scope[signature.lists[0].name].shape[0]
    items = [{size: scope[size] for size in ragged} for _ in range(count)]
    for item in items[1:]:
        for size, most in [*item.items()]:
            lengths = [rng.randint(1, max(most, 1)), most - (most & -most), most // 2, most - 1]
            least = 0 if size in solver.variant.entry["zeros"] else 1
            rng.shuffle(lengths := [*lengths, least])
            for length in (each for each in lengths if least <= each <= most):
                if not solver.violations(values | item | {size: length}, may_be_empty=True):
                    item[size] = length
                    break
    rng.shuffle(items)
    return items


def _slices(test: "TestCase", name: str) -> Iterator[tuple[Any, ...]]:
    """The index of each item in the padded array."""
    count, *lengths = test.scope[name].shape
    sizes = [size.text for size in test.signature.arguments[name].shape or ()][1:]
    for number in range(count):
        own = test.items[number] if test.items else {}
        yield number, *(slice(own.get(*each)) for each in zip(sizes, lengths, strict=True))


def with_lists(function: Callable[..., Any], test: "TestCase") -> Callable[..., Any]:
    """Makes a reference that takes lists take padded arrays."""

    def call(**arguments: Any) -> Any:
        for name in arguments.keys() & {each.name for each in test.signature.lists}:
            arguments[name] = [arguments[name][index] for index in _slices(test, name)]
        return function(**arguments)

    return call if test.signature.lists else function


def padded_result(items: Any, label: str, name: str, test: "TestCase") -> Array:
    """The list that a reference returns, with zeros for padding."""
    indices = [*_slices(test, name)]
    if not hasattr(items, "__len__") or len(items) != len(indices):
        raise ProjectError(f"{label} must return {len(indices)} arrays for {name} on {test.case}")
    arrays = [np.asarray(each) for each in items]
    padded = np.zeros(test.scope[name].shape, arrays[0].dtype if arrays else np.float64)
    for index, array in zip(indices, arrays, strict=True):
        if array.shape != padded[index].shape:
            raise ProjectError(
                f"{label} returned the shape {array.shape} for {name}[{index[0]}] on {test.case}, "
                f"but the config says {padded[index].shape}"
            )
        padded[index] = array
    return padded


class ListBuffer:
    """The buffers of a list's items. To the checks it looks like one padded tensor."""

    def __init__(
        self, test: "TestCase", name: str, allocate: Callable[[tuple[int, ...], str], "Buffer"]
    ) -> None:
        self._indices, self._shape = [*_slices(test, name)], test.scope[name].shape
        self._is_input = test.signature.arguments[name].role == "input"
        self._padding: Array | None = None
        self.items = [
            allocate(tuple(each.stop for each in axes), f"{name}[{number}]")
            for number, *axes in self._indices
        ]
        self.tensor = [each.tensor for each in self.items]
        self.poison = self.items[0].poison

    def fill(self, content: Array | None) -> None:
        if content is not None:
            self._padding = content if self._is_input else None
            for index, item in zip(self._indices, self.items, strict=True):
                item.fill(content[index])

    @property
    def array(self) -> Array:
        padded = np.zeros(self._shape, self.items[0].array.dtype)
        if self._padding is not None:
            padded[...] = self._padding
        for index, item in zip(self._indices, self.items, strict=True):
            padded[index] = item.array
        return padded

    def out_of_bounds_write(self) -> str | None:
        found = ((number, each.out_of_bounds_write()) for number, each in enumerate(self.items))
        return next((f"{where} item {number} of" for number, where in found if where), None)
