"""Turns the sizes that a case aims for into a call that the variant accepts and can afford."""

import itertools
import math
import random
from collections.abc import Collection, Mapping, Sequence

from . import budgets
from .action import Verification
from .budgets import Budget, CostModel
from .option_coverage import OptionCoverage
from .solver import Solver, Values

_BATCHES = (1, 3, 2, 1, 2)
_MULTIPLES = 5  # how many of the valid values are used where a size must be a multiple
_ROOM_ABOVE_SMALLEST = 3  # a case may cost this many times the smallest valid call
_MAX_POWER = 24


class CallSearch:
    def __init__(self, solver: Solver, settings: Verification, on_device: bool) -> None:
        self.solver = solver
        self.settings = settings
        self.signature = signature = solver.signature
        axes = {size.text for tensor in signature.tensors for size in tensor.shape or ()}
        lengths = [scalar.name for scalar in signature.scalars if scalar.name in axes]
        self.all_sizes = [*signature.free_sizes, *lengths]
        # An optional axis only repeats the work, so it leaves the budget to the others.
        self.batch = signature.batch_axis
        self.sizes = [name for name in self.all_sizes if name != self.batch]
        self.budgets = budgets.DEVICE if on_device else budgets.STAND_IN
        self.costs = CostModel(solver, settings)
        self.random = random.Random(0)
        self.coverage = OptionCoverage(solver.combinations())
        self.is_too_costly = False  # whether a valid call was found that exceeds its budget
        self._batches = itertools.cycle(_BATCHES)
        self._scalar_draws = itertools.count()
        self._smallest: dict[tuple[object, ...], Values | None] = {}

    def scalars(self, use_known: bool | None = None) -> Values:
        """Every second case uses the configured values and defaults. The others get a random
        value for each scalar, which reveals one that is ignored or confused with another."""
        draw, rng = next(self._scalar_draws), self.random
        scalars: Values = {}
        for scalar in self.signature.scalars:
            name, dtype = scalar.name, self.solver.dtypes[scalar.name]
            known = [shape[name] for shape in self.solver.shapes if name in shape]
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

    def goal(self, pattern: Sequence[int], chosen: Mapping[str, int] | None = None) -> Values:
        """The call to aim for, which need not meet the guards yet."""
        sizes = {name: pattern[index % len(pattern)] for index, name in enumerate(self.sizes)}
        sizes = ({self.batch: next(self._batches)} if self.batch else {}) | sizes
        scalars = {k: v for k, v in self.scalars().items() if k not in sizes}
        return sizes | dict(chosen or {}) | scalars

    def smallest(self, call: Values) -> Values | None:
        """About the cheapest valid call with the options of `call`. It prefers equal sizes, which
        meet a bound on a product, or an equality and a bound together."""
        options = {name: call[name] for name in self.signature.options}
        if (key := tuple(options.values())) not in self._smallest:
            start = call | dict.fromkeys(self.all_sizes, 1)
            equal = [start | dict.fromkeys(self.sizes, 1 << power) for power in range(_MAX_POWER)]
            near = (self.solver.nearest_valid(each) for each in equal[::3])
            found = [next(filter(self.solver.accepts, equal), None), next(filter(None, near), None)]
            shares = [self.costs.share(v, self.budgets.derived) if v else math.inf for v in found]
            self._smallest[key] = found[0] if shares[0] <= 2 * shares[1] else found[1]
        return self._smallest[key]

    def can_afford(self, values: Values, budget: Budget) -> bool:
        """The budget grows for a variant that accepts only large calls."""
        if (share := self.costs.share(values, budget)) <= 1:
            return True
        smallest = self.smallest(values)
        if not smallest or not self.costs.fits(smallest, self.budgets.smallest):
            return False
        return share <= _ROOM_ABOVE_SMALLEST * self.costs.share(smallest, budget)

    def _raised_sizes(self, goal: Values, values: Values) -> list[str]:
        return [name for name in self.all_sizes if values[name] > 2 * goal[name]]

    def spread(self, goal: Values, values: Values, halvings: int = 0) -> Values:
        """Counts the goal's sizes from the least that the guards allow, so that different goals
        stay different calls. With n >= 8192, a goal of 19 becomes 8211. With n % 256 == 0, it
        becomes one of the first few multiples. `halvings` shorten the distances."""
        for name in self._raised_sizes(goal, values):
            if goal[name] == 1:
                continue
            least, multiple = values[name], goal[name] % _MULTIPLES
            if step := self.solver.step_up(values, name):
                steps = goal[name] if step == 1 else multiple
                moved = (
                    values | {name: least + step * (steps >> shift)}
                    for shift in range(halvings, 32)
                )
                values = next(filter(self.solver.accepts, moved), values)
            else:  # a condition such as m == 2 * n may tie it to other sizes
                goals = (values | {name: least + more} for more in (goal[name], 64 * multiple))
                found = (self.solver.nearest_valid(each, 1, [name]) for each in goals)
                values = next(filter(None, found), values)
        return values

    def nearest(self, goal: Values, budget: Budget, sign: int = 0) -> Values | None:
        """An affordable, valid call near `goal`. For `sign`, see `Solver.nearest_valid`."""
        values = self.solver.nearest_valid(goal, sign)
        if values is None or not self.can_afford(values, budget):
            # The search changes one size at a time, which may not suit a bound on several.
            self.is_too_costly |= values is not None
            smallest = self.smallest(goal)
            if (
                not smallest
                or not self._raised_sizes(goal, smallest)
                or (values and not self._raised_sizes(goal, values))
            ):
                return None
            values = smallest | {name: max(goal[name], smallest[name]) for name in self.all_sizes}
            values = values if self.solver.accepts(values) else smallest
        spread = (self.spread(goal, values, halvings) for halvings in (0, 1, 2))
        for each in itertools.chain(spread if self._raised_sizes(goal, values) else (), [values]):
            if self.can_afford(each, budget):
                return each
        self.is_too_costly = True
        return None

    def fit_budget(self, goal: Values, budget: Budget) -> Values | None:
        """Halves the largest size until the nearest valid call is cheap enough."""
        while (values := self.nearest(goal, budget)) is None:
            is_smallest = all(goal[name] == 1 for name in self.all_sizes)
            if is_smallest or self.solver.nearest_valid(goal) is None:
                break
            largest = max(self.all_sizes, key=goal.__getitem__)
            goal = goal | {largest: goal[largest] // 2 | 1 if goal[largest] > 3 else 1}
        return values

    def calls_near(
        self,
        pattern: Sequence[int],
        budget: Budget,
        covered: Collection[str] = (),
        chosen: Mapping[str, int] | None = None,
    ) -> list[Values]:
        """Valid calls of about these sizes, which use every value of each `covered` option."""
        goal = self.goal(pattern, chosen)
        return list(self.coverage.calls(lambda own: self.fit_budget(goal | own, budget), covered))
