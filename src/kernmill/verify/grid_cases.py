"""A case with several blocks along every axis of each grid at once, which some races need."""

from collections.abc import Iterator, Sequence

from .call_search import CallSearch
from .solver import Values

_LENGTHS = (3, 19, 37, 67, 131, 263, 521, 1031, 2053, 4099, 8209, 16411, 32771, 65539)


def grid_cases(search: CallSearch, calls: Sequence[Values]) -> Iterator[Values]:
    """Lengthens one size after another, unless one of `calls` has as many such axes."""
    solver = search.solver
    axes = sum(len(launch.get("grid", ())) for launch in solver.variant.entry["launches"])

    def long_axes(values: Values) -> int:
        plan = solver.plan(solver.scope(values))
        launches = [] if isinstance(plan, str) else [launch for launch, _, _ in plan.launches]
        return sum(
            n > least for each in launches for n, least in zip(each.grid, each.cluster, strict=True)
        )

    if not calls or not axes or (best := max(map(long_axes, calls))) == axes:
        return
    values = calls[:2][-1]
    for name in search.all_sizes:
        for length in (each for each in _LENGTHS if each > values[name]):
            longer = search.nearest(values | {name: length}, search.budgets.configured)
            if longer is None:
                break
            if long_axes(longer) > long_axes(values):
                values = longer
                break
    if long_axes(values) > best:
        yield values
