"""Chooses the layouts in memory for the runs of each case, if a kernel takes views or any rank.

Most runs of the ordinary cases get a random layout, which costs no further run. A few small cases
are added, so that every kind of view is certain to run.
"""

import functools
import itertools
import math
import random
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from kernmill_runtime.expressions import MAX_LEADING_AXES
from kernmill_runtime.ranks import Shape

from ..model.spec import ALL_INPUTS
from ..model.strides import has_strided
from . import budgets
from .action import Verification
from .buffers import RunSetup
from .cases import Case
from .data_kinds import NORMAL
from .solver import Values
from .views import CallRules, ViewFinder, ViewSolver

# The values of `Case.views`.
EVERY_VIEW, BROADCAST = "every", "broadcast"

_RANDOM_CHANGES = {"padded": 0.8, "stepped": 0.3, "permuted": 0.3, "reverse": 0.2}
# Rows alone are padded first, since a kernel may have a path of its own for a last stride of 1.
_EVERY_CHANGE = (
    {"padded": 1},
    {"padded": 1, "stepped": 1},
    {"permuted": 1},
    {"reverse": 1},
    {"padded": 1, "permuted": 1, "reverse": 0.5},
)
_PLAIN_EVERY = 3  # one run in this many is contiguous, or as near to that as the guards allow
_LEADING_LENGTHS = (30, 12, 6)  # each splits into axes that are longer than 1
_LONG_ENOUGH = 17  # for a vector loop and its tail
_MAX_KEPT_LAYOUTS = 4096
_layouts: dict[Hashable, CallRules] = {}


def _random_layout(finder: ViewFinder, seed: int) -> CallRules:
    """It is kept, since a worker's next variant most likely has this case and these guards."""
    if (rules := _layouts.get(key := (seed, finder.state()))) is None:
        if len(_layouts) >= _MAX_KEPT_LAYOUTS:
            _layouts.clear()
        rng = random.Random(seed)
        is_single = all(axes == (1,) for axes in finder.plainest.leading.values())
        count = seed % (MAX_LEADING_AXES + 1) if is_single else rng.choice((1, 2, 3, 3))
        rules = _layouts[key] = finder.varied(rng, count, **_RANDOM_CHANGES)
    return rules


class CaseViews:
    """The layouts of one case. Each follows from the case alone, so a replay repeats it."""

    def __init__(
        self, solver: ViewSolver, case: Case, settings: Verification, maps_lazily: bool = False
    ) -> None:
        """`maps_lazily` says whether memory costs nothing until it is touched."""
        self._solver, self._case, self._maps_lazily = solver, case, maps_lazily
        self._finder = finder = solver.view_finder(case.values)
        self._settings, self._plain = settings, finder.plainest
        # For each input with strides of 0, its array's shape and the axes along which it repeats.
        self.repeats: dict[str, tuple[Shape, list[int]]] = {}
        if case.views == BROADCAST or any(a.broadcast_axes for a in finder.arrays(self._plain)):
            arrays = finder.arrays(self._varied)
            self.repeats = {a.name: (a.shape, a.broadcast_axes) for a in arrays if a.broadcast_axes}

    @functools.cached_property
    def _varied(self) -> CallRules:
        case, finder = self._case, self._finder
        if case.views == BROADCAST:
            rng = random.Random(case.number)
            generated = [name for name, rule in self._settings.data.items() if "generator" in rule]
            generated += self._solver.signature.arguments if ALL_INPUTS in generated else ()
            padded = finder.varied(rng, MAX_LEADING_AXES, padded=case.view_turn % 2)
            return self._usable(finder.broadcast(padded, case.view_turn, generated))
        if case.is_huge or case.views == EVERY_VIEW:
            return self._plain
        return self._usable(_random_layout(finder, case.number))

    def _usable(self, rules: CallRules) -> CallRules:
        """A launch's geometry may have no value for some strides, which refuses them too."""
        if rules.tensors == self._plain.tensors or not self._solver.launch_reads_strides:
            return rules
        scope = self._solver.scope(self._case.values) | self._finder.seen_layouts(rules)
        return self._plain if isinstance(self._solver.plan(scope), str) else rules

    def repeat(self, given: dict[str, Any]) -> None:
        """Makes the inputs' values the same along each axis with a stride of 0."""
        for name, (shape, axes) in self.repeats.items():
            firsts = tuple(slice(1 if axis in axes else None) for axis in range(len(shape)))
            repeated = np.broadcast_to(given[name].reshape(shape)[firsts], shape)
            given[name] = repeated.copy().reshape(given[name].shape)

    def stop_broadcasting(self) -> None:
        """Lays out later runs plainly, with the same repeating values."""
        self._varied = self._plain

    def _every_view(self) -> Iterator[CallRules]:
        finder, rng = self._finder, random.Random(self._case.number)
        counts = itertools.cycle((MAX_LEADING_AXES, 2))
        yield from (finder.varied(rng, next(counts), **changes) for changes in _EVERY_CHANGE)
        if self._maps_lazily:
            rank = max(len(each.order) for each in self._plain.tensors.values())
            yield from (finder.far(self._plain, turn) for turn in range(rank))
            yield finder.far(finder.varied(rng, MAX_LEADING_AXES), -1)

    def lay_out(self, setups: Sequence[RunSetup]) -> list[RunSetup]:
        """Runs with the same placement get the same layout, since they must agree bit for bit."""
        case, finder = self._case, self._finder
        if case.views == EVERY_VIEW:
            views = dict.fromkeys(finder.arrays(self._usable(each)) for each in self._every_view())
            return [setups[0]._replace(arrays=arrays) for arrays in views]
        placements = list(dict.fromkeys(setup.placement for setup in setups))
        laid_out = []
        for setup in setups[:1] if case.views == BROADCAST else setups:
            turn = case.number + placements.index(setup.placement)
            is_plain = turn % _PLAIN_EVERY == 1 and not case.views
            choices = [self._plain] if is_plain else [self._varied, self._plain]
            # An output cannot take the place of an input whose elements share memory.
            shared = (finder.in_place(rules, setup.in_place) for rules in choices)
            if rules := next(filter(None, shared), None):
                laid_out.append(setup._replace(arrays=finder.arrays(rules)))
        return laid_out


def _best_call(solver: ViewSolver, calls: Sequence[Values], costs: budgets.CostModel) -> Values:
    """A small call in which every stride matters, and whose leading axes can be split."""
    signature, budget = solver.signature, budgets.STAND_IN.derived
    leading = {tensor.size_at(0) for tensor in signature.tensors if tensor.has_leading_axes}

    def merit(values: Values) -> tuple[float, ...]:
        lengths = [values[name] for name in signature.free_sizes if name not in leading]
        cost = costs.share(values, budget)
        longer_than_one = sum(length > 1 for length in lengths)
        return cost <= 1, longer_than_one, math.prod(min(n, _LONG_ENOUGH) for n in lengths), -cost

    ranked = sorted(calls, key=merit, reverse=True)
    limit = max(costs.share(ranked[0], budget), 1)
    for length, values in itertools.product(_LEADING_LENGTHS if leading else (), ranked[:8]):
        goal = values | dict.fromkeys(leading.intersection(values), length)
        if (near := solver.nearest_valid(goal)) and costs.share(near, budget) <= limit:
            return near
    return ranked[0]


def view_cases(solver: ViewSolver, cases: Sequence[Case], settings: Verification) -> list[Case]:
    """The cases to add to `cases`. Each transposed layout gets its own."""
    signature = solver.signature
    if not has_strided(signature):
        return []
    groups: dict[tuple[Any, ...], list[Values]] = {}
    for case in cases:
        is_ordinary = case.data == NORMAL and not (case.is_huge or case.scalar or case.outlier)
        if is_ordinary and solver.accepts(case.values):
            given = signature.given(case.values).tensors
            key = tuple(tensor.is_transposed for tensor in given if tensor.is_strided)
            groups.setdefault(key, []).append(case.values)
    added: list[Case] = []
    costs = budgets.CostModel(solver, settings)
    calls = [_best_call(solver, each, costs) for each in groups.values()]
    for values in calls:
        added.append(Case(len(cases) + len(added), values, runs_once=True, views=EVERY_VIEW))
    inputs = [t for t in signature.tensors if t.is_strided and t.role == "input"]
    ranks = (t.fixed_rank + MAX_LEADING_AXES * t.has_leading_axes for t in inputs)
    seen = [CaseViews(solver, case, settings).repeats for case in added]
    for turn, values in zip(range(max(ranks, default=0)), itertools.cycle(calls)):
        number = len(cases) + len(added)
        case = Case(number, values, runs_once=True, views=BROADCAST, view_turn=turn)
        if (repeats := CaseViews(solver, case, settings).repeats) not in seen:
            seen.append(repeats)
            added.append(case)
    return added
