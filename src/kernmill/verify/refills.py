"""Repeats a case at the same addresses with other values, which exposes state between calls.

A kernel may cache its weights by their address, their size or a hash of a few elements, or skip a
call that looks like the last one. Each refill changes some arguments of the run before it.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from kernmill_runtime.dtypes import DType
from kernmill_runtime.signature import Signature

from ..model.spec import ALL_INPUTS, DataRule
from . import budgets
from .cases import Case
from .data import Array
from .data_kinds import NORMAL
from .solver import Solver

_MIN_ELEMENTS = 256  # so that a hash of a few elements leaves most of them out


class Refill(NamedTuple):
    names: tuple[str, ...]  # the tensors that get other values
    is_one_element: bool = False

    def __str__(self) -> str:
        part = "one element of " if self.is_one_element else ""
        return part + " and ".join(self.names)


def apply_refills(
    refills: Sequence[Refill], given: dict[str, Array], other: Mapping[str, Array]
) -> None:
    """`other` is another draw of the same tensors."""
    for refill in refills:
        for name in refill.names:
            if not refill.is_one_element:
                given[name] = other[name]
            elif (differing := np.flatnonzero(given[name] != other[name])).size:
                # An odd place that is far from the ends and the middle, where a hash would look.
                place = differing[min(differing.size * 5 // 13 | 1, differing.size - 1)]
                given[name] = given[name].copy()
                given[name].flat[place] = other[name].flat[place]


def independent_inputs(signature: Signature, rules: Mapping[str, DataRule]) -> list[str]:
    """The inputs and updates whose elements are drawn one by one, and so can be changed alone."""
    given = [tensor.name for tensor in signature.tensors if tensor.role != "output"]
    return [name for name in given if "generator" not in rules.get(name, rules.get(ALL_INPUTS, {}))]


def refills_for(
    signature: Signature, rules: Mapping[str, DataRule], is_thorough: bool
) -> Iterator[Refill]:
    given = tuple(tensor.name for tensor in signature.tensors if tensor.role != "output")
    alone = independent_inputs(signature, rules) if is_thorough else []
    for name in alone:
        yield Refill((name,), is_one_element=True)
        yield Refill((name,))
    if rest := tuple(name for name in given if name not in alone):
        yield Refill(rest)


def other_scalar(dtype: DType, value: float) -> float:
    if dtype.is_float:
        return dtype.convert(value * 0.75)
    return value + 1 if value < dtype.bounds[1] else value - 1


def refilled_cases(solver: Solver, cases: Sequence[Case]) -> dict[int, bool]:
    """For the number of each case to refill, whether to change its arguments one at a time.

    That is done on one small case. All at once they change on a large case, since a kernel may
    cache only large operands, and on a small case for each value of each option.
    """
    ordinary = (case for case in cases if case.data == NORMAL and not case.is_mixed)
    counts = {case.number: solver.elements(case.values).values() for case in ordinary}
    sizes = {number: sum(each) for number, each in counts.items() if all(each)}

    def preference(number: int) -> tuple[int, int]:
        return -min(*counts[number], _MIN_ELEMENTS), sizes[number]

    ordered = sorted(sizes, key=preference)
    affordable = [n for n in ordered if sizes[n] <= budgets.DEVICE.derived.elements]
    ordered = affordable or sorted(sizes, key=sizes.__getitem__)[:1]
    if not ordered:
        return {}
    chosen = {max(ordered, key=sizes.__getitem__): False, ordered[0]: bool(affordable)}
    values = {case.number: case.values for case in cases}
    for number in ordered:
        for option in solver.signature.options:
            if all(values[each].get(option) != values[number].get(option) for each in chosen):
                chosen[number] = False
    return chosen


def shifted(given: Mapping[str, Array], names: Sequence[str]) -> dict[str, Array]:
    """Other values with the same distribution, which cost much less than another draw."""
    return {name: np.roll(each, 1) if name in names else each for name, each in given.items()}
