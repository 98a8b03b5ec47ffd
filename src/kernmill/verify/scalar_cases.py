"""Cases that give one scalar an unusual value: zero, negative, large, tiny, or at a limit."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kernmill_runtime.dtypes import DType

from .call_search import CallSearch
from .solver import Values

_SIZES = (19, 17, 13, 5, 3, 2, 3, 2)
_FLOATS = (0.0, 1.0, -0.625, 3.75, 1e-6, -1.0, 2.0, -2.25, 41.5, 0.5, -1e-6, 1000.0)
_TINY = 2e-6
_SMALL_INTEGERS = (0, -1, 1, -7, 2, 3, 4, 8)
# A scalar may count iterations or bytes, so the values grow in steps, and stop once a case is slow.
# The largest leave room in their types for a product with a size.
_LARGE_INTEGERS = (37, 1031, 33013, 2**20 + 7, 2**25 + 1, 2**32 + 5, 2**54 + 1)


class ScalarCase(NamedTuple):
    values: Values
    name: str
    excluded_by: str


def _edges(search: CallSearch, base: Values, name: str, dtype: DType) -> Iterator[float]:
    """The valid values whose neighbours the conditions refuse."""

    def is_valid(value: float) -> bool:
        return search.solver.accepts(base | {name: value})

    for limit in search.solver.limits(base, name):
        step = max(abs(limit), 1 / 16) * max(2**-10, 2 * dtype.epsilon) if dtype.is_float else 1
        limit = limit if dtype.is_float else math.floor(limit)
        for value in (limit, limit - step, limit + step):
            if is_valid(value) and not (is_valid(value - step) and is_valid(value + step)):
                yield value


def _near_sizes(search: CallSearch, base: Values, name: str) -> dict[float, str]:
    """Values at and past each size, with the condition that excludes each."""
    found: dict[float, str] = {}
    for size in search.sizes:
        length = base[size]
        found |= {length: f"{name} < {size}", length + 1: f"{name} <= {size}", length - 1: ""}
        found |= {-length: f"{name} > -{size}", -length - 3: f"{name} >= -{size}"}
    return found


def _values(search: CallSearch, base: Values, name: str) -> list[float]:
    """The values to try for one scalar. Those most likely to expose a fault come first."""
    dtype = search.solver.dtypes[name]
    if dtype.kind == "bool":
        return [0, 1]
    edges = list(_edges(search, base, name, dtype))
    thresholds = search.settings.source.thresholds
    limits = [each.value for each in thresholds if name in each.names]
    # A helper function may have another name for the scalar.
    limits += [each.value for each in thresholds if each.is_compared and not each.names][:4]
    if dtype.is_float:
        near = [limit * factor for limit in limits for factor in (1.0625, 1, 0.9375)]
        chosen = (*_FLOATS[:5], *edges, *near, *_FLOATS[5:])
        return [dtype.convert(value) for value in chosen if abs(value) < 2.0**-dtype.least_exponent]
    least, greatest = dtype.bounds
    near = [int(limit) + step for limit in limits for step in (1, 0, -1)]
    large = [sign * value for value in _LARGE_INTEGERS for sign in (1, -1)]
    large += [greatest // 2 + 5] if least == 0 else [least, greatest] if dtype.size < 4 else []
    if name in search.solver.shaping:  # a stride or a padding far above the sizes means nothing
        large, near = [], [value for value in near if abs(value) < _LARGE_INTEGERS[1]]
    chosen = (*_SMALL_INTEGERS[:4], *edges, *near, *_near_sizes(search, base, name), *large)
    return [value for value in (*chosen, *_SMALL_INTEGERS[4:]) if least <= value <= greatest]


def _valid_calls(search: CallSearch, base: Values, name: str) -> Iterator[Values]:
    for value in dict.fromkeys(_values(search, base, name)):
        values: Values | None = base | {name: value}
        if not search.solver.accepts(base | {name: value}):
            # Other values may make room for it, as for k <= n. With shapes, that search is slow.
            can_move = name not in search.solver.shaping
            values = (
                search.solver.nearest_valid(base | {name: value}, fixed=[name])
                if can_move
                else None
            )
        if values and value != base[name] and search.can_afford(values, search.budgets.edge):
            yield values


def _ordered_by_distance(
    search: CallSearch, base: Values, name: str, calls: Sequence[Values]
) -> Iterator[ScalarCase]:
    """Orders the calls on each side of the usual value, nearest first. The last value that passed
    is then the limit that a failure's message suggests for `requires`."""
    conditions = {} if search.solver.dtypes[name].is_float else _near_sizes(search, base, name)
    scalars = [each for each in search.signature.scalars if each.name not in search.solver.shaping]
    others = [each.name for each in scalars if each.name != name]
    usual = base[name] if math.isfinite(base[name]) else 1.5
    for sign, bound in ((-1, ">"), (1, "<")):
        previous = usual
        side = [values for values in calls if sign * (values[name] - usual) > 0]
        for values in sorted(side, key=lambda values: sign * values[name]):
            value = values[name]
            limit = f"{previous:.9g}" if type(previous) is float else previous
            condition = f"{bound} 0" if value == 0 else f"{bound}= {limit}"
            for other in others:  # such as a lower limit that has just passed the upper one
                if (
                    value
                    and sign * previous <= sign * base[other] < sign * value
                    and base[other] != usual
                ):
                    condition = f"{bound}= {other}"
            yield ScalarCase(values, name, conditions.get(value) or f"{name} {condition}")
            # A tiny value may pass only by the tolerance, so the limit stays at zero.
            previous = previous if previous == 0 and abs(value) <= _TINY else value


def _without_neutral_scalars(search: CallSearch, base: Values, name: str) -> Values:
    """A default of 0 or 1 hides what the kernel does with that scalar, as in a shortcut for
    `alpha == 0` that forgets `beta`. So all such scalars but `name` get another valid value."""
    for other in (each.name for each in search.signature.scalars if each.name != name):
        dtype = search.solver.dtypes[other]
        if base[other] in (0, 1) and dtype.kind != "bool" and other not in search.solver.shaping:
            moved = base | {other: 0.75 if dtype.is_float else base[other] + 1}
            base = moved if search.solver.accepts(moved) else base
    return base


def scalar_cases(search: CallSearch, limit: int) -> Iterator[ScalarCase]:
    """About `limit` cases, shared evenly by the scalars and the keyword options."""
    names = [each.name for each in search.signature.scalars if each.name not in search.all_sizes]
    if not names:
        return
    goal = search.goal(_SIZES)
    goal |= {name: value for name, value in search.scalars(True).items() if name in names}
    budget, keywords = search.budgets.edge, search.signature.keywords
    bases = list(search.coverage.calls(lambda own: search.fit_budget(goal | own, budget), keywords))
    # Each scalar meets each value of each option. With few cases, each meets only one.
    pairs = [(base, name) for base in bases for name in names]
    if len(pairs) * len(_FLOATS) > limit:
        pairs = list(zip(itertools.cycle(bases), names))
    for base, name in pairs:
        calls = itertools.islice(_valid_calls(search, base, name), max(limit // len(pairs), 2))
        yield from _ordered_by_distance(search, base, name, list(calls))
        if (moved := _without_neutral_scalars(search, base, name)) != base:
            zero = itertools.islice(_valid_calls(search, moved, name), 1)
            yield from _ordered_by_distance(
                search, moved, name, [each for each in zero if not each[name]]
            )
