"""Cases that follow from the grids: calls that run each launch, and one with several blocks along
every axis of each grid at once, which some races need."""

import ast
import copy
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from kernmill_runtime.expressions import parse

from .call_search import CallSearch
from .solver import Solver, Values

_PATTERNS = ((3, 5, 2), (37, 131, 70))
_LENGTHS = (3, 19, 37, 67, 131, 263, 521, 1031, 2053, 4099, 8209, 16411, 32771, 65539)


def _condition(launch: Mapping[str, Any]) -> str | None:
    """The condition, if the grid starts with `blocks if condition else 0`."""
    match [parse(text).tree for text in launch.get("grid", ())]:
        case [ast.IfExp(test=test, orelse=ast.Constant(value=0)), *_]:
            return ast.unparse(test)
    return None


def launch_cases(search: CallSearch, on_device: bool) -> Iterator[Values]:
    """A small and a larger call for each launch that runs only under a condition, as the binaries
    of a Triton variant for particular sizes do."""
    solver, entry = search.solver, search.solver.variant.entry
    for condition in filter(None, map(_condition, entry["launches"])):
        variant = copy.copy(solver.variant)
        variant.entry = {**entry, "guards": [*entry["guards"], condition]}
        if {each["name"] for each in entry["workspace"]}.isdisjoint(parse(condition).names):
            narrowed = Solver(solver.signature, variant, solver.shapes)
            own = CallSearch(narrowed, search.settings, on_device)
            for pattern in _PATTERNS:
                yield from own.calls_near(pattern, own.budgets.derived)


def describe_unrun_launches(solver: Solver, calls: Sequence[Values]) -> list[str]:
    """A note for the launches with a condition that none of the calls meets."""
    launches = solver.variant.entry["launches"]
    unrun = {number for number, each in enumerate(launches) if _condition(each)}
    for values in calls:
        if unrun and not isinstance(plan := solver.plan(solver.scope(values)), str):
            unrun -= {step.launch.number for step in plan.launches}
    return [f"no call was found that runs launch {n + 1} of {len(launches)}" for n in sorted(unrun)]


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
