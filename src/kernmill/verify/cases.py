"""The calls that a variant is tried on."""

import itertools
import math
import random
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from kernmill_runtime.expressions import Expression

from .solver import Solver, Values, attempt


class Budget(NamedTuple):
    """The most that one case may cost."""

    elements: float
    flops: float
    blocks: float


class Budgets(NamedTuple):
    edge: Budget  # for the many cases around tile sizes
    derived: Budget
    configured: Budget


_ANY = math.inf
ON_A_DEVICE = Budgets(
    Budget(1 << 16, 1 << 26, _ANY), Budget(1 << 18, 1 << 30, _ANY), Budget(1 << 22, 1 << 32, _ANY)
)
ON_A_STAND_IN = Budgets(
    Budget(1 << 16, 1 << 24, 16), Budget(1 << 17, 1 << 26, 24), Budget(1 << 18, 1 << 27, 128)
)
_FULL_ON_A_STAND_IN = Budget(1 << 22, 1 << 32, 4096)
_HUGE_FLOPS = 1 << 37
_RESTARTS = 30
_RANDOM_SHAPES = 16

# Sizes to aim for. Neighbours differ, so that a swapped pair of sizes shows.
_PATTERNS = ((1,), (3, 5, 7, 2), (19, 17, 29, 23), (64, 32, 128), (131, 263, 67, 37))
_FOR_OTHER_DATA = (263, 37, 19, 5)
_LONG = 4099

# The kinds of data that `data.draw` makes.
NORMAL, WIDE, LARGE, SMALL, SPECIAL = "normal", "wide", "large", "small", "special"
NEGATIVE, POSITIVE, TIED = "negative", "positive", "tied"
PROBING = "probing"  # normal data, with a float scalar at 0 or 1


class Case(NamedTuple):
    number: int  # also the seed
    values: Values
    data: str = NORMAL
    is_huge: bool = False
    is_tuned: bool = False  # a shape that is being tuned, and so has no number among the cases

    def __str__(self) -> str:
        shown = [f"{k}={v:.9g}" if type(v) is float else f"{k}={v}" for k, v in self.values.items()]
        shown += [f"{self.data} values"] * (self.data not in (NORMAL, PROBING))
        if self.is_tuned:
            return f"the shape {', '.join(shown)}"
        return f"case {self.number} ({', '.join([*shown, f'seed {self.number}'])})"


class Wishes(NamedTuple):
    tiles: Sequence[int]
    flops: Expression | None
    on_device: bool
    wants_special: bool = False
    memory: int | None = None  # the bytes that one case may take; None unless `cases=full`


class Cases(NamedTuple):
    cases: list[Case]
    omitted: list[str]  # what was wanted, and could not be afforded


def memory_needed(solver: Solver, values: Values) -> int:
    """Each tensor exists as itself, as the reference's copy, and in its temporaries."""
    scope, needed = solver.scope(values), 0
    for name, *_ in solver.signature.tensors:
        dtype = solver.dtypes[name]
        each = 2 * dtype.size + (16 if dtype.is_float else dtype.size)
        needed += math.prod(scope[name].shape) * each
    return needed


class CaseFinder:
    def __init__(self, solver: Solver, wishes: Wishes) -> None:
        self._solver = solver
        self._signature = solver.signature
        axes = {size.text for tensor in solver.signature.tensors for size in tensor.shape or ()}
        lengths = [scalar.name for scalar in solver.signature.scalars if scalar.name in axes]
        self._sizes = [*solver.signature.free_sizes, *lengths]
        self._wishes = wishes
        self._budgets = ON_A_DEVICE if wishes.on_device else ON_A_STAND_IN
        self._random = random.Random(0)
        self._turns = itertools.count()
        self.is_too_costly = False  # whether a valid call was found, but past the budget

    def _elements(self, values: Values) -> dict[str, int]:
        scope = self._solver.scope(values)
        return {t.name: math.prod(scope[t.name].shape) for t in self._signature.tensors}

    def _cost(self, values: Values, budget: Budget) -> float:
        """The share of the budget that a valid call takes."""
        scope = self._solver.scope(values)
        plan = self._solver.plan(scope)
        launches = [] if isinstance(plan, str) else plan.launches
        flops = attempt(self._wishes.flops, scope) if self._wishes.flops else 0
        return max(
            sum(self._elements(values).values()) / budget.elements,
            sum(math.prod(launch.grid) for launch, _, _ in launches) / budget.blocks,
            (flops or 0) / budget.flops,
        )

    def _fits_in_memory(self, values: Values) -> bool:
        return memory_needed(self._solver, values) <= (self._wishes.memory or 0)

    def _scalars(self, usual: bool | None = None) -> Values:
        """Configured values and defaults in every other case. In the rest each scalar goes its
        own way, so that one that is ignored or mistaken for another shows."""
        turn, rng = next(self._turns), self._random
        scalars: Values = {}
        for scalar in self._signature.scalars:
            name, dtype = scalar.name, self._solver.dtypes[scalar.name]
            known = [shape[name] for shape in self._solver.shapes if name in shape]
            known += [] if scalar.default is None else [scalar.default]
            if known and (turn % 2 == 0 if usual is None else usual):
                scalars[name] = known[turn // 2 % len(known)]
            elif dtype.is_float:
                base = (known and known[0]) or (rng.choice((1, 1, 1, -1)) if not known else 1)
                base = base if math.isfinite(base) else 1  # any share of infinity is infinite
                scalars[name] = dtype.convert(base * rng.uniform(0.25, 0.9))
            elif dtype.kind == "bool":
                scalars[name] = rng.randrange(2)
            else:
                base = int(known[0]) if known else 1
                scalars[name] = min(base + rng.randrange(3), dtype.bounds[1])
        return scalars

    def _aim(self, pattern: Sequence[int], chosen: Mapping[str, int] | None = None) -> Values:
        sizes = {name: pattern[index % len(pattern)] for index, name in enumerate(self._sizes)}
        scalars = {k: v for k, v in self._scalars().items() if k not in sizes}
        return sizes | dict(chosen or {}) | scalars

    def _fit(self, aim: Values, budget: Budget) -> Values | None:
        """Halves the largest size until the nearest valid call is cheap enough."""
        while (values := self._solver.repair(aim)) is not None:
            if self._cost(values, budget) <= 1:
                return values
            self.is_too_costly = True
            if all(aim[name] == 1 for name in self._sizes):
                break
            largest = max(self._sizes, key=aim.__getitem__)
            aim = aim | {largest: aim[largest] // 2 | 1 if aim[largest] > 3 else 1}
        return None

    def _long(self) -> Iterator[Values | None]:
        long = max([_LONG, *(2 * tile + 3 for tile in self._wishes.tiles)])
        for name in self._sizes:
            yield self._fit(self._aim((2, 3, 4), {name: long}), self._budgets.derived)

    def _with_other_data(self, fallback: Values) -> Iterator[tuple[Values, str]]:
        for kind in (WIDE, LARGE, SMALL, NEGATIVE, TIED, *[SPECIAL] * self._wishes.wants_special):
            yield self._fit(self._aim(_FOR_OTHER_DATA), self._budgets.edge) or fallback, kind
        # Where nothing cancels, a narrow accumulator soon stops growing.
        yield from ((values, POSITIVE) for values in self._long() if values)
        dtypes = self._solver.dtypes
        if all(dtypes[tensor.name].is_float for tensor in self._signature.written):
            floats = [a.name for a in self._signature.scalars if dtypes[a.name].is_float]
            for name, value in itertools.product(floats, (0.0, 1.0)):  # these get fast paths
                values = self._fit(self._aim(_PATTERNS[2]), self._budgets.edge)
                if values and not self._solver.faults(values | {name: value}):
                    yield values | {name: value}, PROBING

    def _general(self) -> Iterator[Values | None]:
        budget = self._budgets.derived
        for pattern in _PATTERNS:
            yield self._fit(self._aim(pattern), budget)
        yield from self._long()
        for _ in range(_RANDOM_SHAPES if self._wishes.memory else 0):
            drawn = [int(2 ** self._random.uniform(0, 10)) for _ in self._sizes]
            yield self._fit(self._aim(drawn), budget)

    def _around_tiles(self) -> Iterator[Values | None]:
        """All sizes at an edge together where that is cheap, and else one size at a time."""
        is_full = bool(self._wishes.memory)
        edges = [tile * times for tile in self._wishes.tiles for times in (1, 2)[: 1 + is_full]]
        for edge, lean in itertools.product(edges, (-1, 0, 1)):
            together = self._solver.repair(self._aim((edge + lean,)), lean)
            if together is not None and self._cost(together, self._budgets.edge) <= 1:
                yield together
                if not is_full:
                    continue
            for name in self._sizes:
                values = self._solver.repair(self._aim((3, 2), {name: edge + lean}), lean)
                if values is not None and self._cost(values, self._budgets.derived) <= 1:
                    yield values

    def _rare(self) -> Iterator[Values | None]:
        """For conditions that no small call meets, or that no single change gets closer to."""
        for shape in self._solver.shapes:
            sizes = {name: max(shape.get(name, 1), 1) for name in self._sizes}
            yield self._fit(self._scalars(True) | dict(shape) | sizes, self._budgets.configured)
        for _ in range(_RESTARTS):
            pattern = [1 << self._random.randrange(7) for _ in self._sizes]
            yield self._fit(self._aim(pattern), self._budgets.configured)

    def _huge(self) -> Values | None:
        """A call with a tensor of over 2**31 elements or, failing that, as many bytes."""
        for in_bytes, others, name in itertools.product((False, True), (61, 3), self._sizes):
            aim = self._aim((others,), {name: 1 << 12})
            if (small := self._solver.repair(aim)) is None:
                continue
            units = {n: self._solver.dtypes[n].size if in_bytes else 1 for n in self._solver.dtypes}

            def span(values: Values, units: Mapping[str, int] = units) -> int:
                return max(count * units[n] for n, count in self._elements(values).items())

            length = math.ceil(small[name] * 1.01 * 2**31 / max(span(small), 1)) | 1
            values = self._solver.repair(small | {name: length}, lean=1)
            if values is None or span(values) <= 2**31 or not self._fits_in_memory(values):
                continue
            if self._cost(values, Budget(_ANY, _HUGE_FLOPS, _ANY)) <= 1:
                return values
        return None

    def _can_afford(self, configured: Values) -> bool:
        if not self._wishes.memory:
            return self._cost(configured, self._budgets.configured) <= 1
        if self._wishes.on_device:
            return self._fits_in_memory(configured)
        return self._cost(configured, _FULL_ON_A_STAND_IN) <= 1

    def find(self) -> Cases:
        solver, wishes = self._solver, self._wishes
        derived = [each for each in (*self._general(), *self._around_tiles()) if each is not None]
        if not derived:
            derived = list(itertools.islice((v for v in self._rare() if v is not None), 1))
        defaults = {a.name: a.default for a in self._signature.scalars if a.default is not None}
        given = [self._scalars(True) | defaults | dict(shape) for shape in solver.shapes]
        configured = [values for values in given if not solver.faults(values, may_be_empty=True)]
        self.is_too_costly |= bool(configured)
        calls = derived + [values for values in configured if self._can_afford(values)]
        left_out = [values for values in configured if values not in calls]
        if wishes.on_device:  # each in its place runs at the largest size that fits
            calls += filter(None, (self._fit(each, self._budgets.configured) for each in left_out))
        if not calls:  # it takes only large calls, so it gets the smallest
            costly = configured or filter(None, [solver.repair(self._aim((1,)))])
            calls = sorted(costly, key=lambda values: self._cost(values, ON_A_DEVICE.derived))[:1]
            if not wishes.on_device:
                calls = [each for each in calls if self._cost(each, _FULL_ON_A_STAND_IN) <= 1]
        distinct = list({tuple(sorted(values.items())): values for values in calls}.values())
        tried = [(values, NORMAL, False) for values in distinct]
        if tried and self._cost(distinct[0], self._budgets.configured) <= 1:
            tried += [(values, kind, False) for values, kind in self._with_other_data(distinct[0])]
        omitted = []
        if missing := sum(values not in calls for values in left_out):
            remedy = "" if wishes.memory else "; cases=full runs them"
            omitted.append(f"{missing} of the config's shapes did not fit the budget{remedy}")
        if tried and wishes.memory and wishes.on_device and self._sizes:
            if (huge := self._huge()) is not None:
                tried.append((huge, NORMAL, True))
            else:
                omitted.append("no call with offsets past 2**31 fits its guards and this memory")
        return Cases([Case(number, *each) for number, each in enumerate(tried)], omitted)
