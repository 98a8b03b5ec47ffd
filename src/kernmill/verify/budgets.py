"""Limits on the cost of a verification case, and estimates of what a call costs."""

import math
from typing import NamedTuple

from kernmill_runtime.device import Launch
from kernmill_runtime.expressions import parse

from .action import Verification
from .solver import Solver, Values, try_evaluate


class Budget(NamedTuple):
    elements: float
    flops: float
    blocks: float = math.inf

    def times(self, factor: float) -> "Budget":
        return Budget(*(limit * factor for limit in self))


class Allowance(NamedTuple):
    """Limits the cases for a source's thresholds and for the scalars."""

    cases: int  # of each of the two families
    budget: Budget  # for all the threshold cases together


class Budgets(NamedTuple):
    edge: Budget  # for the many cases around tile sizes
    derived: Budget  # for other generated shapes
    configured: Budget  # for the config's shapes
    smallest: Budget  # a variant whose smallest call exceeds this gets only three cases


DEVICE = Budgets(
    Budget(2**16, 2**26), Budget(2**18, 2**30), Budget(2**22, 2**32), Budget(2**24, 2**33)
)
STAND_IN = Budgets(
    Budget(2**16, 2**24, 16),
    Budget(2**17, 2**26, 24),
    Budget(2**18, 2**27, 128),
    Budget(2**20, 2**27, 128),
)
FULL_STAND_IN = Budget(2**22, 2**32, 4096)  # for the config's shapes, with `cases=full`
HUGE = Budget(math.inf, 2**37)  # for the case with offsets past 2**31
_MAX_MIXED_CASES = 96
_IDLE_BLOCKS_PER_BLOCK = 64  # this many idle blocks cost as much as a working one
_FORMULA_BYTES = 128  # for each element: NumPy holds several arrays, each twice in float64


def allowance(settings: Verification, on_device: bool) -> Allowance:
    """A large source has many constants, and usually shapes in its config for the main ones."""
    if settings.memory:
        return Allowance(400, Budget(2**27, 2**36)) if on_device else Allowance(64, FULL_STAND_IN)
    if settings.source.is_small and on_device:
        return Allowance(96, Budget(5 * 2**22, 2**32))
    if settings.source.is_small:
        return Allowance(20, Budget(2**22, 2**28, 1500))
    return (
        Allowance(16, Budget(2**19, 2**28)) if on_device else Allowance(4, Budget(2**16, 2**24, 64))
    )


def mixed_case_count(settings: Verification) -> int:
    """One for each branch or loop in a CPU's source, which chooses its path at run time."""
    branches = settings.source.branches
    return 4 * branches if settings.memory else min(branches, _MAX_MIXED_CASES)


def memory_needed(solver: Solver, values: Values) -> int:
    """The bytes for each tensor, for the reference's copy of it, and for its temporaries."""
    needed = 0
    for name, count in solver.elements(values).items():
        dtype = solver.dtypes[name]
        needed += count * (2 * dtype.size + (16 if dtype.is_float else dtype.size))
    return needed


class CostModel:
    def __init__(self, solver: Solver, settings: Verification) -> None:
        self.solver = solver
        self.settings = settings
        self._known: dict[tuple[object, ...], Budget] = {}

    def _evaluate(self, text: str | None, scope: Values) -> float:
        return (try_evaluate(parse(text), scope) if text else 0) or 0

    def _blocks(self, launch: Launch) -> float:
        """Discounts a persistent kernel's fixed grid, whose blocks a small call leaves idle."""
        signature = self.solver.signature
        texts = self.solver.variant.entry["launches"][launch.number].get("grid", ())
        call_names = {*signature.sizes, *(tensor.name for tensor in signature.tensors)}
        axes = zip(texts, launch.grid, strict=False)
        fixed = math.prod(n for text, n in axes if call_names.isdisjoint(parse(text).names))
        return math.prod(launch.grid) / min(fixed, _IDLE_BLOCKS_PER_BLOCK)

    def _cost(self, values: Values, counts_blocks: bool) -> Budget:
        scope = self.solver.scope(values)
        plan = self.solver.plan(scope) if counts_blocks else ""
        launches = [] if isinstance(plan, str) else plan.launches
        elements = sum(math.prod(scope[name].shape) for name, *_ in self.solver.signature.tensors)
        return Budget(
            max(elements, self._evaluate(self.settings.temporary, scope)),
            self._evaluate(self.settings.flops, scope),
            sum(self._blocks(launch) for launch, _, _ in launches),
        )

    def share(self, values: Values, budget: Budget) -> float:
        """The fraction of the budget that a valid call takes."""
        counts_blocks = math.isfinite(budget.blocks)  # which takes a plan, and so is slow
        if (key := (counts_blocks, *values.items())) not in self._known:
            self._known[key] = self._cost(values, counts_blocks)
        return max(cost / limit for cost, limit in zip(self._known[key], budget, strict=True))

    def fits(self, values: Values, budget: Budget) -> bool:
        return self.share(values, budget) <= 1

    def fits_in_memory(self, values: Values) -> bool:
        temporaries = _FORMULA_BYTES * self._evaluate(
            self.settings.temporary, self.solver.scope(values)
        )
        return memory_needed(self.solver, values) + temporaries <= (self.settings.memory or 0)
