"""The verification cases: the sizes, scalars and options that each variant is called with.

To add a shape, add a pattern to `_PATTERNS`. To add a family of cases, write a `_..._cases` method
and list it in `CaseFinder.find`. To add a kind of input values, name it below, draw it in data.py,
and list it in `_extreme_data_cases`.
"""

import functools
import itertools
import math
import random
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from kernmill_runtime.signature import layout_option

from . import budgets
from .action import Verification
from .budgets import Budget, CostModel
from .option_coverage import OptionCoverage
from .solver import Solver, Values

_RESTARTS = 30
_CONFIGURED_SEED = 1000
_RANDOM_SHAPES = 16

# Each pattern is repeated over the sizes. Neighbours differ, to reveal swapped sizes.
_PATTERNS = ((1,), (3, 5, 7, 2), (19, 17, 29, 23), (64, 32, 128), (131, 263, 67, 37))
_RAGGED = _PATTERNS[2]
_EXTREME_DATA_SIZES = (263, 37, 19, 5)
_LONG_AXIS = 4099
_BATCHES = (1, 3, 2, 1, 2)

# The kinds of data that `data.draw` makes.
NORMAL, WIDE, LARGE, SMALL, SPECIAL = "normal", "wide", "large", "small", "special"
NEGATIVE, POSITIVE, TIED = "negative", "positive", "tied"
SCALAR_EDGE = "probing"  # normal data, with a float scalar at 0 or 1


class Case(NamedTuple):
    number: int
    values: Values
    data: str = NORMAL
    is_huge: bool = False
    is_tuned: bool = False  # a shape that is being tuned, and so has no number among the cases
    # Set for a shape of the config, whose number differs between variants. With one seed, all
    # variants can share the reference's results.
    shared_seed: int | None = None

    @property
    def seed(self) -> int:
        return self.number if self.shared_seed is None else self.shared_seed

    def __str__(self) -> str:
        shown = [f"{k}={v:.9g}" if type(v) is float else f"{k}={v}" for k, v in self.values.items()]
        if self.data not in (NORMAL, SCALAR_EDGE):
            shown.append(f"{self.data} values")
        if self.is_tuned:
            return f"the shape {', '.join(shown)}"
        return f"case {self.number} ({', '.join([*shown, f'seed {self.seed}'])})"


class Cases(NamedTuple):
    cases: list[Case]
    omitted: list[str]  # notes on the cases that exceeded the budget
    is_too_costly: bool = False  # whether a valid call was found that exceeds the budget


class CaseFinder:
    def __init__(self, solver: Solver, settings: Verification, on_device: bool) -> None:
        self._solver = solver
        self._signature = solver.signature
        axes = {size.text for tensor in solver.signature.tensors for size in tensor.shape or ()}
        lengths = [scalar.name for scalar in solver.signature.scalars if scalar.name in axes]
        self._all_sizes = [*solver.signature.free_sizes, *lengths]
        # An optional axis only repeats the work, so it leaves the budget to the others.
        self._batch = solver.signature.batch_axis
        self._sizes = [name for name in self._all_sizes if name != self._batch]
        self._batches = itertools.cycle(_BATCHES)
        self._settings = settings
        self._on_device = on_device
        self._tiles = sorted(set(settings.tiles.values()))
        self._budgets = budgets.DEVICE if on_device else budgets.STAND_IN
        self._costs = CostModel(solver, settings)
        self._random = random.Random(0)
        self._scalar_draws = itertools.count()
        self._coverage = OptionCoverage(solver.combinations())
        self._layouts = [layout_option(name) for name in solver.signature.transposable]
        self._is_unrunnable = False  # for some options, every call is too large for a stand-in
        self._is_too_costly = False

    def _scalars(self, use_known: bool | None = None) -> Values:
        """Every second case uses the configured values and defaults. The others get a random
        value for each scalar, which reveals one that is ignored or confused with another."""
        draw, rng = next(self._scalar_draws), self._random
        scalars: Values = {}
        for scalar in self._signature.scalars:
            name, dtype = scalar.name, self._solver.dtypes[scalar.name]
            known = [shape[name] for shape in self._solver.shapes if name in shape]
            known += [] if scalar.default is None else [scalar.default]
            if known and (draw % 2 == 0 if use_known is None else use_known):
                scalars[name] = known[draw // 2 % len(known)]
            elif dtype.is_float:
                base = (known and known[0]) or (rng.choice((1, 1, 1, -1)) if not known else 1)
                base = base if math.isfinite(base) else 1  # a fraction of infinity is infinite
                scalars[name] = dtype.convert(base * rng.uniform(0.25, 0.9))
            elif dtype.kind == "bool":
                scalars[name] = rng.randrange(2)
            else:
                base = int(known[0]) if known else 1
                scalars[name] = min(base + rng.randrange(3), dtype.bounds[1])
        return scalars

    def _goal(self, pattern: Sequence[int], chosen: Mapping[str, int] | None = None) -> Values:
        """The call to aim for, which need not meet the guards yet."""
        sizes = {name: pattern[index % len(pattern)] for index, name in enumerate(self._sizes)}
        sizes = ({self._batch: next(self._batches)} if self._batch else {}) | sizes
        scalars = {k: v for k, v in self._scalars().items() if k not in sizes}
        return sizes | dict(chosen or {}) | scalars

    def _fit_budget(self, goal: Values, budget: Budget) -> Values | None:
        """Halves the largest size until the nearest valid call is cheap enough."""
        while (values := self._solver.nearest_valid(goal)) is not None:
            if self._costs.fits(values, budget):
                return values
            self._is_too_costly = True
            if all(goal[name] == 1 for name in self._all_sizes):
                break
            largest = max(self._all_sizes, key=goal.__getitem__)
            goal = goal | {largest: goal[largest] // 2 | 1 if goal[largest] > 3 else 1}
        return None

    def _calls_near(
        self,
        pattern: Sequence[int],
        budget: Budget,
        covered: Collection[str] = (),
        chosen: Mapping[str, int] | None = None,
    ) -> list[Values]:
        """Valid calls of about these sizes, which use every value of each `covered` option."""
        goal = self._goal(pattern, chosen)
        return list(self._coverage.calls(lambda own: self._fit_budget(goal | own, budget), covered))

    def _long_axis_cases(self, covered: Collection[str]) -> Iterator[Values]:
        long = max([_LONG_AXIS, *(2 * tile + 3 for tile in self._tiles)])
        for name in self._all_sizes:
            yield from self._calls_near((2, 3, 4), self._budgets.derived, covered, {name: long})

    def _extreme_data_cases(self, fallback: Values) -> Iterator[tuple[Values, str]]:
        # A keyword option may select another formula, which overflows on other values.
        keywords = self._signature.keywords
        near = functools.partial(self._calls_near, budget=self._budgets.edge, covered=keywords)
        rules = self._settings.data.values()
        special = [SPECIAL] if any("special" in rule for rule in rules) else []
        for kind in (WIDE, LARGE, SMALL, NEGATIVE, TIED, *special):
            calls = near(_EXTREME_DATA_SIZES) or near(_PATTERNS[1])
            yield from ((values, kind) for values in calls or [fallback])
        # A long sum of positive terms reveals an accumulator that is too narrow.
        yield from ((values, POSITIVE) for values in self._long_axis_cases(()))
        dtypes = self._solver.dtypes
        if all(dtypes[tensor.name].is_float for tensor in self._signature.written):
            floats = [a.name for a in self._signature.scalars if dtypes[a.name].is_float]
            for name, value in itertools.product(floats, (0.0, 1.0)):  # kernels special-case these
                for values in self._calls_near(_RAGGED, self._budgets.edge):
                    if not self._solver.violations(values | {name: value}):
                        yield values | {name: value}, SCALAR_EDGE

    def _shape_cases(self) -> Iterator[Values]:
        budget = self._budgets.derived
        for pattern in _PATTERNS:
            yield from self._calls_near(pattern, budget, self._layouts)
        yield from self._long_axis_cases(self._layouts)
        for _ in range(_RANDOM_SHAPES if self._settings.memory else 0):
            drawn = [int(2 ** self._random.uniform(0, 10)) for _ in self._sizes]
            yield from self._calls_near(drawn, budget)

    def _calls_at_edge(self, goal: Values, sign: int, budget: Budget) -> list[Values]:
        def make(options: Values) -> Values | None:
            values = self._solver.nearest_valid(goal | options, sign)
            return values if values is not None and self._costs.fits(values, budget) else None

        return list(self._coverage.calls(make, self._layouts))

    def _tile_edge_cases(self) -> Iterator[Values]:
        """Sizes at and next to each tile size: all at once if that is cheap, else one by one."""
        is_full = bool(self._settings.memory)
        multiples = (1, 2) if is_full else (1,)
        edges = [tile * times for tile in self._tiles for times in multiples]
        for edge, sign in itertools.product(edges, (-1, 0, 1)):
            together = self._calls_at_edge(self._goal((edge + sign,)), sign, self._budgets.edge)
            yield from together
            for name in () if together and not is_full else self._sizes:
                goal = self._goal((3, 2), {name: edge + sign})
                yield from self._calls_at_edge(goal, sign, self._budgets.derived)

    def _random_restarts(self, options: Values) -> Iterator[Values | None]:
        """Other starting points, for guards that the solver cannot meet from a small call."""
        for shape in self._solver.shapes:
            sizes = {name: max(shape.get(name, 1), 1) for name in self._all_sizes}
            goal = self._scalars(True) | dict(shape) | sizes | options
            yield self._fit_budget(goal, self._budgets.configured)
        for _ in range(_RESTARTS):
            pattern = [1 << self._random.randrange(7) for _ in self._sizes]
            yield self._fit_budget(self._goal(pattern) | options, self._budgets.configured)

    def _remaining_option_cases(self, calls: Sequence[Values]) -> Iterator[Values]:
        """A call for each combination of the dynamic options that `calls` do not cover."""
        covering = calls
        if self._signature.options:  # an axis of length 1 would hide a wrong stride or index
            covering = [each for each in calls if all(each[name] > 1 for name in self._all_sizes)]
        for options in self._coverage.combinations:
            if any(options.items() <= values.items() for values in covering):
                continue
            goal = self._goal(_RAGGED, {self._batch: 2} if self._batch else {}) | options
            if (small := self._fit_budget(goal, self._budgets.edge)) is not None:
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
            given = self._scalars(True) | defaults | dict(shape)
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
            goal = self._goal((others,), {name: 1 << 12}) | options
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

    def _cheapest_case(self, options: Values, configured: Sequence[Values]) -> list[Values]:
        """The cheapest call with these options, for a variant that accepts only large calls."""
        costly = [values for values in configured if options.items() <= values.items()]
        if not costly and (smallest := self._solver.nearest_valid(self._goal((1,)) | options)):
            costly = [smallest]
        if not costly:
            return []
        cheapest = min(costly, key=lambda values: self._costs.share(values, budgets.DEVICE.derived))
        if self._on_device or self._costs.fits(cheapest, budgets.FULL_STAND_IN):
            return [cheapest]
        self._is_unrunnable = True
        return []

    def find(self) -> Cases:
        memory, on_device = self._settings.memory, self._on_device
        derived = [*self._shape_cases(), *self._tile_edge_cases()]
        derived += self._remaining_option_cases(derived)
        configured = list(self._configured_cases())
        self._is_too_costly |= bool(configured)
        calls = derived + [values for values in configured if self._can_afford(values)]
        over_budget = [values for values in configured if values not in calls]
        if on_device:  # replace each with the largest similar shape that fits
            shrunk = (self._fit_budget(each, self._budgets.configured) for each in over_budget)
            calls += filter(None, shrunk)
        for options in self._coverage.combinations:
            if not any(options.items() <= values.items() for values in calls):
                calls += self._cheapest_case(options, configured)
        if self._is_unrunnable:
            return Cases([], [], is_too_costly=True)
        distinct = list({tuple(sorted(values.items())): values for values in calls}.values())
        found = [(values, NORMAL, False) for values in distinct]
        if found and self._costs.fits(distinct[0], self._budgets.configured):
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
        for case in cases:
            if case.data == NORMAL and case.values not in derived:
                cases[case.number] = case._replace(shared_seed=_CONFIGURED_SEED)
        return Cases(cases, omitted, self._is_too_costly)
