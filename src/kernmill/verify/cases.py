"""The calls that a variant is tried on."""

import functools
import itertools
import math
import random
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from kernmill_runtime.device import Launch
from kernmill_runtime.expressions import Expression, parse
from kernmill_runtime.signature import layout_option

from .rotation import Rotation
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
_IDLE_BLOCKS_FOR_ONE = 64
_HUGE_FLOPS = 1 << 37
_BYTES_OF_A_FORMULA = 128  # for each element: NumPy holds several arrays, each twice in float64
_RESTARTS = 30
_SEED_OF_SHAPES = 1000
_RANDOM_SHAPES = 16

# Sizes to aim for. Neighbours differ, so that a swapped pair of sizes shows.
_PATTERNS = ((1,), (3, 5, 7, 2), (19, 17, 29, 23), (64, 32, 128), (131, 263, 67, 37))
_RAGGED = _PATTERNS[2]
_FOR_OTHER_DATA = (263, 37, 19, 5)
_LONG = 4099
_BATCHES = (1, 3, 2, 1, 2)

# The kinds of data that `data.draw` makes.
NORMAL, WIDE, LARGE, SMALL, SPECIAL = "normal", "wide", "large", "small", "special"
NEGATIVE, POSITIVE, TIED = "negative", "positive", "tied"
PROBING = "probing"  # normal data, with a float scalar at 0 or 1


class Case(NamedTuple):
    number: int
    values: Values
    data: str = NORMAL
    is_huge: bool = False
    is_tuned: bool = False  # a shape that is being tuned, and so has no number among the cases
    # For a shape of the config. Its place among the cases differs from variant to variant, and
    # with one seed they can all share the reference's answer.
    shared_seed: int | None = None

    @property
    def seed(self) -> int:
        return self.number if self.shared_seed is None else self.shared_seed

    def __str__(self) -> str:
        shown = [f"{k}={v:.9g}" if type(v) is float else f"{k}={v}" for k, v in self.values.items()]
        shown += [f"{self.data} values"] * (self.data not in (NORMAL, PROBING))
        if self.is_tuned:
            return f"the shape {', '.join(shown)}"
        return f"case {self.number} ({', '.join([*shown, f'seed {self.seed}'])})"


class CaseOptions(NamedTuple):
    tiles: Sequence[int]
    flops: Expression | None
    on_device: bool
    wants_special: bool = False
    memory: int | None = None  # the bytes that one case may take; None unless `cases=full`
    temporary: Expression | None = None  # the elements of the reference's largest array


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
    def __init__(self, solver: Solver, wishes: CaseOptions) -> None:
        self._solver = solver
        self._signature = solver.signature
        axes = {size.text for tensor in solver.signature.tensors for size in tensor.shape or ()}
        lengths = [scalar.name for scalar in solver.signature.scalars if scalar.name in axes]
        self._all_sizes = [*solver.signature.free_sizes, *lengths]
        # An optional axis only repeats the work, so it leaves the budget to the others.
        self._batch = solver.signature.optional_axis
        self._sizes = [name for name in self._all_sizes if name != self._batch]
        self._batches = itertools.cycle(_BATCHES)
        self._wishes = wishes
        self._budgets = ON_A_DEVICE if wishes.on_device else ON_A_STAND_IN
        self._random = random.Random(0)
        self._turns = itertools.count()
        self._rotation = Rotation(solver.combinations())
        self._layouts = [layout_option(name) for name in solver.signature.transposable]
        self._is_beyond_reach = False  # with some options, a stand-in can run none of its calls
        self.is_too_costly = False  # whether a valid call was found, but past the budget

    def _elements(self, values: Values) -> dict[str, int]:
        scope = self._solver.scope(values)
        return {t.name: math.prod(scope[t.name].shape) for t in self._signature.tensors}

    def _temporary(self, values: Values) -> int:
        wanted = self._wishes.temporary
        return (attempt(wanted, self._solver.scope(values)) if wanted else 0) or 0

    def _blocks(self, launch: Launch) -> float:
        """Those of a persistent kernel, which no smaller call would spare, are mostly idle."""
        texts = self._solver.variant.entry["launches"][launch.number].get("grid", ())
        of_a_call = {*self._signature.sizes, *(tensor.name for tensor in self._signature.tensors)}
        axes = zip(texts, launch.grid, strict=False)
        fixed = math.prod(n for text, n in axes if of_a_call.isdisjoint(parse(text).names))
        return math.prod(launch.grid) / min(fixed, _IDLE_BLOCKS_FOR_ONE)

    def _cost(self, values: Values, budget: Budget) -> float:
        """The share of the budget that a valid call takes."""
        scope = self._solver.scope(values)
        plan = self._solver.plan(scope)
        launches = [] if isinstance(plan, str) else plan.launches
        flops = attempt(self._wishes.flops, scope) if self._wishes.flops else 0
        return max(
            sum(self._elements(values).values()) / budget.elements,
            sum(self._blocks(launch) for launch, _, _ in launches) / budget.blocks,
            (flops or 0) / budget.flops,
            self._temporary(values) / budget.elements,
        )

    def _fits_in_memory(self, values: Values) -> bool:
        needed = memory_needed(self._solver, values) + _BYTES_OF_A_FORMULA * self._temporary(values)
        return needed <= (self._wishes.memory or 0)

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
        sizes = ({self._batch: next(self._batches)} if self._batch else {}) | sizes
        scalars = {k: v for k, v in self._scalars().items() if k not in sizes}
        return sizes | dict(chosen or {}) | scalars

    def _fit(self, aim: Values, budget: Budget) -> Values | None:
        """Halves the largest size until the nearest valid call is cheap enough."""
        while (values := self._solver.repair(aim)) is not None:
            if self._cost(values, budget) <= 1:
                return values
            self.is_too_costly = True
            if all(aim[name] == 1 for name in self._all_sizes):
                break
            largest = max(self._all_sizes, key=aim.__getitem__)
            aim = aim | {largest: aim[largest] // 2 | 1 if aim[largest] > 3 else 1}
        return None

    def _near(
        self,
        pattern: Sequence[int],
        budget: Budget,
        covered: Collection[str] = (),
        chosen: Mapping[str, int] | None = None,
    ) -> list[Values]:
        """Calls of about these sizes, among which each `covered` option has each of its values."""
        aim = self._aim(pattern, chosen)
        return list(self._rotation.share(lambda own: self._fit(aim | own, budget), covered))

    def _long(self, covered: Collection[str]) -> Iterator[Values]:
        long = max([_LONG, *(2 * tile + 3 for tile in self._wishes.tiles)])
        for name in self._all_sizes:
            yield from self._near((2, 3, 4), self._budgets.derived, covered, {name: long})

    def _with_other_data(self, fallback: Values) -> Iterator[tuple[Values, str]]:
        # A keyword may choose another formula, which has extremes of its own.
        keywords = self._signature.keywords
        near = functools.partial(self._near, budget=self._budgets.edge, covered=keywords)
        for kind in (WIDE, LARGE, SMALL, NEGATIVE, TIED, *[SPECIAL] * self._wishes.wants_special):
            calls = near(_FOR_OTHER_DATA) or near(_PATTERNS[1])
            yield from ((values, kind) for values in calls or [fallback])
        # Where nothing cancels, a narrow accumulator soon stops growing.
        yield from ((values, POSITIVE) for values in self._long(()))
        dtypes = self._solver.dtypes
        if all(dtypes[tensor.name].is_float for tensor in self._signature.written):
            floats = [a.name for a in self._signature.scalars if dtypes[a.name].is_float]
            for name, value in itertools.product(floats, (0.0, 1.0)):  # these get fast paths
                for values in self._near(_RAGGED, self._budgets.edge):
                    if not self._solver.faults(values | {name: value}):
                        yield values | {name: value}, PROBING

    def _general(self) -> Iterator[Values]:
        budget = self._budgets.derived
        for pattern in _PATTERNS:
            yield from self._near(pattern, budget, self._layouts)
        yield from self._long(self._layouts)
        for _ in range(_RANDOM_SHAPES if self._wishes.memory else 0):
            drawn = [int(2 ** self._random.uniform(0, 10)) for _ in self._sizes]
            yield from self._near(drawn, budget)

    def _at_an_edge(self, aim: Values, lean: int, budget: Budget) -> list[Values]:
        def make(options: Values) -> Values | None:
            values = self._solver.repair(aim | options, lean)
            return values if values is not None and self._cost(values, budget) <= 1 else None

        return list(self._rotation.share(make, self._layouts))

    def _around_tiles(self) -> Iterator[Values]:
        """All sizes at an edge together where that is cheap, and else one size at a time."""
        is_full, budgets = bool(self._wishes.memory), self._budgets
        edges = [tile * times for tile in self._wishes.tiles for times in (1, 2)[: 1 + is_full]]
        for edge, lean in itertools.product(edges, (-1, 0, 1)):
            together = self._at_an_edge(self._aim((edge + lean,)), lean, budgets.edge)
            yield from together
            for name in () if together and not is_full else self._sizes:
                aim = self._aim((3, 2), {name: edge + lean})
                yield from self._at_an_edge(aim, lean, budgets.derived)

    def _rare(self, options: Values) -> Iterator[Values | None]:
        """For conditions that no small call meets, or that no single change gets closer to."""
        for shape in self._solver.shapes:
            sizes = {name: max(shape.get(name, 1), 1) for name in self._all_sizes}
            aim = self._scalars(True) | dict(shape) | sizes | options
            yield self._fit(aim, self._budgets.configured)
        for _ in range(_RESTARTS):
            pattern = [1 << self._random.randrange(7) for _ in self._sizes]
            yield self._fit(self._aim(pattern) | options, self._budgets.configured)

    def _for_the_rest(self, calls: Sequence[Values]) -> Iterator[Values]:
        """A call for each combination of the dynamic options that none of these does justice to."""
        substantial = [values for values in calls if self._is_substantial(values)]
        for options in self._rotation.combinations:
            if any(options.items() <= values.items() for values in substantial):
                continue
            small = self._fit(
                self._aim(_RAGGED, {self._batch: 2} if self._batch else {}) | options,
                self._budgets.edge,
            )
            if small is not None:
                yield small
            elif not any(options.items() <= values.items() for values in calls):
                yield from itertools.islice((v for v in self._rare(options) if v is not None), 1)

    def _is_substantial(self, values: Values) -> bool:
        """With an axis of length 1, a wrong stride or a wrong index goes unseen."""
        return not self._signature.options or all(values[name] > 1 for name in self._all_sizes)

    def _configured(self) -> Iterator[Values]:
        """With the default options, or the first that the variant takes. A size of zero is
        admitted with any, so there each of their values gets a call."""
        solver = self._solver
        defaults = {a.name: a.default for a in self._signature.scalars if a.default is not None}

        def make(given: Values, options: Values) -> Values | None:
            return None if solver.faults(given | options, may_be_empty=True) else given | options

        for shape in solver.shapes:
            given = self._scalars(True) | defaults | dict(shape)
            named = {name: given[name] for name in self._signature.options if name in given}
            fitting = (c for c in self._rotation.combinations if named.items() <= c.items())
            found = (values for c in fitting if (values := make(given, c)) is not None)
            for values in itertools.islice(found, 1):
                yield values
                if solver.faults(values):
                    everything = self._signature.options
                    yield from self._rotation.share(functools.partial(make, given), everything)

    def _huge(self, options: Values) -> Values | None:
        """A call with a tensor of over 2**31 elements or, failing that, as many bytes."""
        for in_bytes, others, name in itertools.product((False, True), (61, 3), self._all_sizes):
            aim = self._aim((others,), {name: 1 << 12}) | options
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

    def _least_costly(self, options: Values, configured: Sequence[Values]) -> list[Values]:
        """For options with which it takes only large calls."""
        costly = [values for values in configured if options.items() <= values.items()]
        costly = costly or list(filter(None, [self._solver.repair(self._aim((1,)) | options)]))
        calls = sorted(costly, key=lambda values: self._cost(values, ON_A_DEVICE.derived))[:1]
        if self._wishes.on_device or not calls or self._cost(calls[0], _FULL_ON_A_STAND_IN) <= 1:
            return calls
        self._is_beyond_reach = self.is_too_costly = True
        return []

    def find(self) -> Cases:
        wishes = self._wishes
        derived = [*self._general(), *self._around_tiles()]
        derived += self._for_the_rest(derived)
        configured = list(self._configured())
        self.is_too_costly |= bool(configured)
        calls = derived + [values for values in configured if self._can_afford(values)]
        left_out = [values for values in configured if values not in calls]
        if wishes.on_device:  # each in its place runs at the largest size that fits
            calls += filter(None, (self._fit(each, self._budgets.configured) for each in left_out))
        for options in self._rotation.combinations:
            if not any(options.items() <= values.items() for values in calls):
                calls += self._least_costly(options, configured)
        if self._is_beyond_reach:
            return Cases([], [])
        distinct = list({tuple(sorted(values.items())): values for values in calls}.values())
        tried = [(values, NORMAL, False) for values in distinct]
        if tried and self._cost(distinct[0], self._budgets.configured) <= 1:
            tried += [(values, kind, False) for values, kind in self._with_other_data(distinct[0])]
        omitted = []
        if missing := sum(values not in calls for values in left_out):
            remedy = "" if wishes.memory else "; cases=full runs them"
            omitted.append(f"{missing} of the config's shapes did not fit the budget{remedy}")
        if tried and wishes.memory and wishes.on_device and self._sizes:
            if huge := list(self._rotation.share(self._huge, self._layouts)):
                tried += [(values, NORMAL, True) for values in huge]
            else:
                omitted.append("no call with offsets past 2**31 fits its guards and this memory")
        cases = [Case(number, *each) for number, each in enumerate(tried)]
        for case in cases:
            if case.data == NORMAL and case.values not in derived:
                cases[case.number] = case._replace(shared_seed=_SEED_OF_SHAPES)
        return Cases(cases, omitted)
