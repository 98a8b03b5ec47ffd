"""Cases whose sizes meet or cross the constants in a variant's source."""

import functools
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence

from ..model.source import Threshold
from .budgets import Allowance
from .call_search import CallSearch
from .solver import Values

_TAILS = (5, 3, 7, 1)
_SHORT = (3, 2)  # for the sizes that a case is not about
_LONG = 300  # two such sizes have more elements than 16 bits count
_MAX_TOGETHER = 1 << 14  # up to this product, all sizes meet a threshold in one case
_MAX_PRODUCT = 1 << 28  # of all sizes, which is the work of a kernel like a matmul
_PAIRED = 4  # how many of the thresholds are combined with each other
_TRIES_PER_CASE = 24  # limits the search where the guards refuse most sizes

Choices = Sequence[Mapping[str, int]]  # alternative sizes for one case, the best first


def _above(names: Sequence[str], limit: float) -> dict[str, int]:
    return {name: int(limit) + tail for name, tail in zip(names, itertools.cycle(_TAILS))}


def _crossings(threshold: Threshold, names: Sequence[str]) -> Iterator[Choices]:
    """A product of the sizes above the threshold, then each size above it and at it."""
    value = int(threshold.value)
    if value ** len(names) <= _MAX_TOGETHER:
        yield from ([_above(names, value)], [dict.fromkeys(names, value)])
        return
    # A comparison may count bytes, so fewer elements are tried if that many cost too much.
    limits = [value // size for size in ((1, 2, 4, 8) if threshold.is_compared else (1,))]
    if threshold.is_compared and value > _LONG:
        for count in sorted({len(names), 2} - {1}, reverse=True):
            for some in itertools.combinations(names, count):
                yield [_above(some, limit ** (1 / count)) for limit in limits]
    yield from ([_above([name], limit) for limit in limits] for name in names)
    yield from ([{name: value}] for name in names)


def _long_together(sizes: Sequence[str], values: Sequence[int]) -> Iterator[Choices]:
    """Two sizes, and then all, above the largest thresholds that fit."""
    limits = sorted({_LONG, *(value for value in values if value >= 16)}, reverse=True)
    for pair in itertools.combinations(sizes, 2):
        yield [_above(pair, limit) for limit in limits]
    if len(sizes) > 2:
        yield [_above(sizes, limit) for limit in limits if limit ** len(sizes) <= _MAX_PRODUCT]


def _combined(sizes: Sequence[str], values: Sequence[int]) -> Iterator[Choices]:
    """Two thresholds on two sizes, and their product on one, as for an array of partial sums."""
    for first, second in itertools.permutations(values, 2):
        for one, other in itertools.combinations(sizes, 2):
            yield [{one: first + 5, other: second + 3}]
    for first, second in itertools.combinations_with_replacement(values, 2):
        if first * second > 4096 and (first != second or len(values) == 1):
            yield from ([_above([name], first * second)] for name in sizes if first + second < 4096)
    for first, second in itertools.product(values, repeat=2):
        for one, other in itertools.permutations(sizes, 2):
            yield from ([{one: first, other: second + tail}] for tail in (3, 0))


def _choices(search: CallSearch) -> Iterator[Choices]:
    """The sizes most likely to expose a fault come first, as the allowance may end the list."""
    sizes = search.sizes
    scalars = {each.name for each in search.signature.scalars}.difference(sizes)
    thresholds = [
        each
        for each in search.settings.source.thresholds
        if 2 <= each.value < 1 << 30 and each.value % 1 == 0
        if not each.names or not scalars.issuperset(each.names)
    ]
    values = [int(each.value) for each in thresholds]
    for each in thresholds:
        if each.is_compared and (named := [n for n in search.all_sizes if n in each.names]):
            yield from _crossings(each, named)
    # A write just past a fixed buffer may do no visible harm.
    buffers = [int(each.value) for each in thresholds if not each.is_compared and each.value > 2048]
    yield from ([{name: 2 * length + 3} for length in sorted(buffers)[::-1]] for name in sizes)
    yield from _long_together(sizes, [value for value in values if value < 1 << 11])
    for each in thresholds if sizes else ():
        yield from _crossings(each, sizes)
    yield from _combined(sizes, [value for value in values if value >= 8][:_PAIRED])
    for value, name in itertools.product(values, sizes):
        yield from ([{name: length}] for length in (value + 1, value - 1, 2 * value + 3))


def threshold_cases(
    search: CallSearch, earlier: Sequence[Values], allowance: Allowance
) -> Iterator[Values]:
    """Leaves out the sizes of the `earlier` calls."""

    def sizes_of(values: Values) -> tuple[int, ...]:
        return tuple(values[name] for name in search.sizes)

    seen, spent, count = set(map(sizes_of, earlier)), 0.0, 0
    scalars = search.scalars(use_known=True)
    goal = search.goal(_SHORT) | {n: v for n, v in scalars.items() if n not in search.all_sizes}
    last_try = search.solver.calls_tried + _TRIES_PER_CASE * allowance.cases

    def make(choices: Choices, options: Values) -> Values | None:
        budget = allowance.budget.times(1 - spent)
        start = search.fit_budget(goal | options, search.budgets.edge) or goal | options
        for chosen in (each for each in choices if math.prod(each.values()) <= budget.flops):
            if values := search.nearest(start | dict(chosen), budget, sign=1):
                return values
        return None

    for choices in itertools.islice(_choices(search), _TRIES_PER_CASE * allowance.cases // 4):
        values = search.coverage.call(functools.partial(make, choices))
        if values is not None and sizes_of(values) not in seen:
            seen.add(sizes_of(values))
            yield values
            count += 1
            spent += search.costs.share(values, allowance.budget)
        if count == allowance.cases or spent >= 1 or search.solver.calls_tried > last_try:
            return
