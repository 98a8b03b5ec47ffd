"""Cases that follow from the grids: calls that run each launch, and one with several blocks along
every axis of each grid at once, which some races need."""

import ast
import copy
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from kernmill_runtime.expressions import parse

from ..model.strides import layout_reads
from .action import Verification
from .call_search import CallSearch
from .solver import Solver, Values
from .views import ViewSolver

_PATTERNS = ((3, 5, 2), (37, 131, 70))
_LENGTHS = (3, 19, 37, 67, 131, 263, 521, 1031, 2053, 4099, 8209, 16411, 32771, 65539)


def _condition(launch: Mapping[str, Any]) -> str | None:
    """The condition, if the grid starts with `blocks if condition else 0`."""
    match [parse(text).tree for text in launch.get("grid", ())]:
        case [ast.IfExp(test=test, orelse=ast.Constant(value=0)), *_]:
            return ast.unparse(test)
    return None


def _conditions(solver: Solver) -> dict[int, str]:
    """Each launch's condition, unless it names a workspace, which a guard cannot."""
    entry = solver.variant.entry
    workspaces = {each["name"] for each in entry["workspace"]}
    found = enumerate(map(_condition, entry["launches"]))
    return {n: text for n, text in found if text and workspaces.isdisjoint(parse(text).names)}


def solver_for_launch(solver: Solver, number: int, kind: type[Solver]) -> Solver:
    """It accepts only the calls that run this launch."""
    variant, entry = copy.copy(solver.variant), solver.variant.entry
    variant.entry = {**entry, "guards": [*entry["guards"], _conditions(solver)[number]]}
    return kind(solver.signature, variant, solver.shapes)


def _calls(solver: Solver, settings: Verification, on_device: bool) -> Iterator[Values]:
    search = CallSearch(solver, settings, on_device)
    for pattern in _PATTERNS:
        yield from search.calls_near(pattern, search.budgets.derived)


def launch_cases(search: CallSearch, on_device: bool) -> Iterator[Values]:
    """A small and a larger call for each launch that runs only under a condition, as the binaries
    of a Triton variant for particular sizes do."""
    for number in _conditions(search.solver):
        narrowed = solver_for_launch(search.solver, number, Solver)
        yield from _calls(narrowed, search.settings, on_device)


def launch_view_cases(
    solver: ViewSolver, settings: Verification, on_device: bool
) -> Iterator[tuple[int, Values]]:
    """Likewise for each launch whose condition reads strides, with its number. Other cases choose
    their strides at random, and so may never run it."""
    for number, condition in _conditions(solver).items():
        if layout_reads([condition], solver.signature):
            narrowed = solver_for_launch(solver, number, ViewSolver)
            yield from ((number, each) for each in _calls(narrowed, settings, on_device))


def describe_unrun_launches(solver: Solver, have_run: Collection[int]) -> list[str]:
    """A note for each launch with a condition that no case has run."""
    launches = solver.variant.entry["launches"]
    unrun = (n for n, each in enumerate(launches) if _condition(each) and n not in have_run)
    return [f"no call was found that runs launch {n + 1} of {len(launches)}" for n in unrun]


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
