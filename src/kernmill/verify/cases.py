"""The verification cases: the sizes, scalars and options that each variant is called with.

To add a shape, add a pattern to `_PATTERNS`. To add a family of cases, write a `_..._cases` method
and list it in `CaseFinder.find`. The kinds of input values are in data_kinds.py.
"""

import functools
import itertools
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from kernmill_runtime.signature import layout_option

from . import budgets
from .action import Verification
from .budgets import Budget
from .call_search import CallSearch
from .data_kinds import (
    LONG_AXIS,
    NORMAL,
    PADDING,
    RANDOM_KINDS,
    SCALAR_EDGE,
    SIGNS,
    DataRequest,
    data_requests,
    has_indices,
    has_long_narrow_sum,
)
from .grid_cases import grid_cases, launch_cases
from .mixed_cases import mixed_cases
from .scalar_cases import scalar_cases
from .solver import Solver, Values
from .threshold_cases import threshold_cases

POOLED_RESULTS = 96  # of one output, which are enough to show a bias
_MAX_POOLED_ELEMENTS = 16
_RESTARTS = 30
_SHARED_SEED = 1000
_RANDOM_SHAPES = 16
_MANY_BRANCHES = 32

# Each pattern is repeated over the sizes. Neighbours differ, to reveal swapped sizes.
_PATTERNS = ((1,), (3, 5, 7, 2), (19, 17, 29, 23), (64, 32, 128), (131, 263, 67, 37))
_RAGGED = _PATTERNS[2]


class Case(NamedTuple):
    number: int
    values: Values
    data: str = NORMAL
    is_huge: bool = False
    is_tuned: bool = False  # a shape that is being tuned, and so has no number among the cases
    # Set for a shape of the config, whose number differs between variants. With one seed, all
    # variants can share the reference's results.
    shared_seed: int | None = None
    runs_once: bool = False  # in one memory layout, since other cases cover the rest
    excluded_by: str = ""  # for an unusual scalar, a condition that rules it out
    scalar: str = ""  # the name of that scalar
    outlier: tuple[str, int, str] | None = None  # an input, a flat index, and how that is changed
    is_probe: bool = False  # aimed at a limit of the source, where the kernel may throw
    views: str = ""  # for a case of view_cases.py, which views it runs
    is_pooled: bool = False  # one of many equal calls whose results are checked for bias together
    view_turn: int = 0  # chooses the axes that are broadcast
    is_mixed: bool = False  # from mixed_cases.py; its seed chooses the threads and the guard page
    launch: int | None = None  # the launch whose condition its strides must meet

    @property
    def seed(self) -> int:
        return self.number if self.shared_seed is None else self.shared_seed

    def __str__(self) -> str:
        shown = [f"{k}={v:.9g}" if type(v) is float else f"{k}={v}" for k, v in self.values.items()]
        if self.data not in (NORMAL, SCALAR_EDGE):
            shown.append(f"{self.data} values")
        if self.outlier:
            shown.append("element {1} of {0} {2}".format(*self.outlier))
        if self.is_tuned:
            return f"the shape {', '.join(shown)}"
        text = f"case {self.number} ({', '.join([*shown, f'seed {self.seed}'])})"
        if self.excluded_by:
            return f"{text}, which `requires: {self.excluded_by}` would exclude"
        return text


class Cases(NamedTuple):
    cases: list[Case]
    omitted: list[str]  # notes on the cases that exceeded the budget
    is_too_costly: bool = False  # whether a valid call was found that exceeds the budget


class CaseFinder:
    def __init__(self, solver: Solver, settings: Verification, on_device: bool) -> None:
        self._search = search = CallSearch(solver, settings, on_device)
        self._solver = solver
        self._signature = solver.signature
        self._all_sizes, self._sizes, self._batch = search.all_sizes, search.sizes, search.batch
        self._budgets, self._costs, self._coverage = search.budgets, search.costs, search.coverage
        self._settings = settings
        self._on_device = on_device
        self._tiles = sorted(set(settings.tiles.values()))
        self._layouts = [layout_option(name) for name in solver.signature.transposable]
        self._is_unrunnable = False  # for some options, every call is too large for a stand-in

    def _long_axis_cases(self, covered: Collection[str]) -> Iterator[Values]:
        long = max([LONG_AXIS, *(2 * tile + 3 for tile in self._tiles)])
        for name in self._all_sizes:
            yield from self._search.calls_near(
                (2, 3, 4), self._budgets.derived, covered, {name: long}
            )

    def _calls_for(self, request: DataRequest, fallback: Values) -> list[Values]:
        near, budgets = self._search.calls_near, self._budgets
        if request.long_size:
            long = max([request.length, *(2 * tile + 3 for tile in self._tiles)])
            budget = budgets.configured if request.length > LONG_AXIS else budgets.derived
            return near((2, 3, 4), budget, (), {request.long_size: long})
        covered = self._signature.keywords if request.covers_keywords else ()
        calls = near(request.sizes, budgets.edge, covered)
        return calls or near(_PATTERNS[1], budgets.edge, covered) or [fallback]

    def _extreme_data_cases(self, fallback: Values) -> Iterator[tuple[Values, str]]:
        solver = self._solver
        units = {a.name: 1.0 for a in self._signature.scalars if solver.dtypes[a.name].is_float}
        rules = self._settings.data
        for request in data_requests(self._signature, solver.dtypes, rules, self._all_sizes):
            for values in self._calls_for(request, fallback):
                is_unit = request.has_unit_scalars and not solver.violations(values | units)
                yield values | units if is_unit else values, request.kind

    def _shape_cases(self) -> Iterator[Values]:
        budget = self._budgets.derived
        for pattern in _PATTERNS:
            yield from self._search.calls_near(pattern, budget, self._layouts)
        yield from self._long_axis_cases(self._layouts)
        for _ in range(_RANDOM_SHAPES if self._settings.memory else 0):
            drawn = [int(2 ** self._search.random.uniform(0, 10)) for _ in self._sizes]
            yield from self._search.calls_near(drawn, budget)

    def _calls_at_edge(self, goal: Values, sign: int, budget: Budget) -> list[Values]:
        def make(options: Values) -> Values | None:
            return self._search.nearest(goal | options, budget, sign)

        return list(self._coverage.calls(make, self._layouts))

    def _tile_edge_cases(self) -> Iterator[Values]:
        """Sizes at and next to each tile size: all at once if that is cheap, else one by one."""
        is_full = bool(self._settings.memory)
        multiples = (1, 2) if is_full else (1,)
        edges = [tile * times for tile in self._tiles for times in multiples]
        for edge, sign in itertools.product(edges, (-1, 0, 1)):
            together = self._calls_at_edge(
                self._search.goal((edge + sign,)), sign, self._budgets.edge
            )
            yield from together
            for name in () if together and not is_full else self._sizes:
                goal = self._search.goal((3, 2), {name: edge + sign})
                yield from self._calls_at_edge(goal, sign, self._budgets.derived)

    def _random_restarts(self, options: Values) -> Iterator[Values | None]:
        """Other starting points, for guards that the solver cannot meet from a small call."""
        for shape in self._solver.shapes:
            sizes = {name: max(shape.get(name, 1), 1) for name in self._all_sizes}
            goal = self._search.scalars(True) | dict(shape) | sizes | options
            yield self._search.fit_budget(goal, self._budgets.configured)
        for _ in range(_RESTARTS):
            pattern = [1 << self._search.random.randrange(7) for _ in self._sizes]
            yield self._search.fit_budget(
                self._search.goal(pattern) | options, self._budgets.configured
            )

    def _remaining_option_cases(self, calls: Sequence[Values]) -> Iterator[Values]:
        """A call for each combination of the dynamic options that `calls` do not cover."""
        covering = calls
        if self._signature.options:  # an axis of length 1 would hide a wrong stride or index
            covering = [each for each in calls if all(each[name] > 1 for name in self._all_sizes)]
        for options in self._coverage.combinations:
            if any(options.items() <= values.items() for values in covering):
                continue
            goal = self._search.goal(_RAGGED, {self._batch: 2} if self._batch else {}) | options
            if (small := self._search.fit_budget(goal, self._budgets.edge)) is not None:
                yield small
            elif not any(options.items() <= values.items() for values in calls):
                found = (each for each in self._random_restarts(options) if each is not None)
                yield from itertools.islice(found, 1)

    def _configured_cases(self) -> Iterator[Values]:
        """The config's shapes, with the first options that the variant accepts. A shape with a
        size of zero is allowed with any options, so it runs with each of their values."""
        solver = self._solver
        defaults = {a.name: a.default for a in self._signature.scalars if a.default is not None}

        def make(given: Values, options: Values) -> Values | None:
            values = given | options
            return None if solver.violations(values, may_be_empty=True) else values

        for shape in solver.shapes:
            given = self._search.scalars(True) | defaults | dict(shape)
            named = {name: given[name] for name in self._signature.options if name in given}
            fitting = (c for c in self._coverage.combinations if named.items() <= c.items())
            found = (values for c in fitting if (values := make(given, c)) is not None)
            for values in itertools.islice(found, 1):
                yield values
                if solver.violations(values):
                    everything = self._signature.options
                    yield from self._coverage.calls(functools.partial(make, given), everything)

    def _huge_case(self, options: Values) -> Values | None:
        """A call with a tensor of over 2**31 elements or, failing that, as many bytes."""
        for in_bytes, others, name in itertools.product((False, True), (61, 3), self._all_sizes):
            goal = self._search.goal((others,), {name: 1 << 12}) | options
            if (small := self._solver.nearest_valid(goal)) is None:
                continue
            units = {n: self._solver.dtypes[n].size if in_bytes else 1 for n in self._solver.dtypes}

            def span(values: Values, units: Mapping[str, int] = units) -> int:
                return max(count * units[n] for n, count in self._solver.elements(values).items())

            length = math.ceil(small[name] * 1.01 * 2**31 / max(span(small), 1)) | 1
            values = self._solver.nearest_valid(small | {name: length}, sign=1)
            if values is None or span(values) <= 2**31 or not self._costs.fits_in_memory(values):
                continue
            if self._costs.fits(values, budgets.HUGE):
                return values
        return None

    def _can_afford(self, configured: Values) -> bool:
        if not self._settings.memory:
            return self._costs.fits(configured, self._budgets.configured)
        if self._on_device:
            return self._costs.fits_in_memory(configured)
        return self._costs.fits(configured, budgets.FULL_STAND_IN)

    def _cheapest_cases(self, options: Values, configured: Sequence[Values]) -> list[Values]:
        """The cheapest call with these options and two with tails, for a variant whose calls all
        exceed the budgets."""
        search = self._search
        valid = [values for values in configured if options.items() <= values.items()]
        valid += filter(None, [search.smallest(search.goal((1,)) | options)])
        if not valid:
            return []
        cheapest = min(valid, key=lambda values: self._costs.share(values, budgets.DEVICE.derived))
        calls = [cheapest, *(search.spread(search.goal(each), cheapest) for each in _PATTERNS[1:3])]
        if not self._on_device:
            calls = [values for values in calls if self._costs.fits(values, budgets.FULL_STAND_IN)]
            self._is_unrunnable |= not calls
        return calls

    def _probing_cases(self, earlier: Sequence[Values], first: int) -> Iterator[Case]:
        """Those for the source's thresholds and the scalars. They are many, so each runs once."""
        allowance = budgets.allowance(self._settings, self._on_device)
        numbers = itertools.count(first)
        probe = functools.partial(Case, shared_seed=_SHARED_SEED, runs_once=True, is_probe=True)
        for values in threshold_cases(self._search, earlier, allowance):
            yield probe(next(numbers), values)
            if has_long_narrow_sum(self._signature, self._solver.dtypes, values):
                yield probe(next(numbers), values, SIGNS)
        for values, name, condition in scalar_cases(self._search, allowance.cases):
            unusual = functools.partial(probe, values=values, excluded_by=condition, scalar=name)
            yield unusual(next(numbers), data=SCALAR_EDGE)
            dtypes, rules = self._solver.dtypes, self._settings.data
            if dtypes[name].is_integer and values[name] == 0 and has_indices(dtypes, rules):
                yield unusual(next(numbers), data=PADDING)  # the scalar may be the index to ignore

    def _pooled_cases(self, earlier: Sequence[Values], first: int) -> Iterator[Case]:
        """Repeats a small call with other data, if a narrow output is too small to show a bias."""
        solver, counts = self._solver, []
        for tensor in self._signature.written:
            if (dtype := solver.dtypes[tensor.name]).is_float and dtype.size < 4:
                counts.append(max(solver.elements(each).get(tensor.name, 0) for each in earlier))
        if not 0 < (fewest := min(counts, default=0)) <= _MAX_POOLED_ELEMENTS:
            return
        for values in self._search.calls_near(_RAGGED, self._budgets.edge):
            if self._costs.fits(values, self._budgets.edge):
                for number in range(first, first + math.ceil(POOLED_RESULTS / fewest)):
                    yield Case(number, values, runs_once=True, is_pooled=True)

    def _mixed_cases(
        self, derived: Sequence[Values], configured: Sequence[Values], first: int
    ) -> Iterator[Case]:
        mixed = functools.partial(Case, runs_once=True, is_probe=True, is_mixed=True)
        for turn, (values, kind) in enumerate(mixed_cases(self._search, derived, configured)):
            yield mixed(first + turn, values, kind, shared_seed=_SHARED_SEED + turn)

    def find(self) -> Cases:
        memory, on_device = self._settings.memory, self._on_device
        shapes = list(self._shape_cases())
        derived = [*shapes, *self._tile_edge_cases()]
        derived += self._remaining_option_cases(derived)
        derived += launch_cases(self._search, on_device)
        if not on_device:  # a stand-in checks every access, so it finds the races of a small call
            derived += grid_cases(self._search, derived)
        configured = list(self._configured_cases())
        self._search.is_too_costly |= bool(configured)
        calls = derived + [values for values in configured if self._can_afford(values)]
        over_budget = [values for values in configured if values not in calls]
        if on_device:  # replace each with the largest similar shape that fits
            shrunk = (
                self._search.fit_budget(each, self._budgets.configured) for each in over_budget
            )
            calls += filter(None, shrunk)
        for options in self._coverage.combinations:
            if not any(options.items() <= values.items() for values in calls):
                calls += self._cheapest_cases(options, configured)
        if self._is_unrunnable:
            return Cases([], [], is_too_costly=True)
        distinct = list({tuple(sorted(values.items())): values for values in calls}.values())
        found = [(values, NORMAL, False) for values in distinct]
        if found and self._costs.fits(distinct[0], self._budgets.smallest):
            found += ((each, kind, False) for each, kind in self._extreme_data_cases(distinct[0]))
        omitted = []
        if missing := sum(values not in calls for values in over_budget):
            remedy = "" if memory else "; cases=full runs them"
            omitted.append(f"{missing} of the config's shapes did not fit the budget{remedy}")
        if found and memory and on_device and self._sizes:
            if huge := list(self._coverage.calls(self._huge_case, self._layouts)):
                found += [(values, NORMAL, True) for values in huge]
            else:
                omitted.append("no call with offsets past 2**31 fits its guards and this memory")
        cases = [Case(number, *each) for number, each in enumerate(found)]
        # The time of further runs is better spent on the many mixed cases that such a source gets.
        has_many_branches = (
            on_device and not memory and self._settings.source.branches >= _MANY_BRANCHES
        )
        for case in cases:
            if case.data == NORMAL and case.values not in derived:
                cases[case.number] = case._replace(shared_seed=_SHARED_SEED)
            elif case.data not in RANDOM_KINDS or (has_many_branches and case.values not in shapes):
                cases[case.number] = case._replace(runs_once=True)
        if found and self._costs.fits(distinct[0], self._budgets.smallest):
            cases += self._probing_cases(distinct, len(cases))
            cases += self._mixed_cases(derived, configured, len(cases)) if on_device else ()
            cases += self._pooled_cases(distinct, len(cases))
        return Cases(cases, omitted, self._search.is_too_costly)
