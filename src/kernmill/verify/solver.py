"""Finds calls that a variant accepts, near to the ones that verification would like."""

import ast
import functools
import itertools
import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from kernmill_runtime.errors import KernmillError
from kernmill_runtime.expressions import MAX_ALIGNMENT, Expression, parse, quote
from kernmill_runtime.signature import Signature, type_names
from kernmill_runtime.variant import LoadedVariant, Plan, VariantScope

from ..errors import BuildError

Values = dict[str, Any]  # each free size, each scalar and each dynamic option

_REPAIR_STEPS = 40
_FEW_LANDMARKS = 8
_INVALID = (KernmillError, OverflowError, TypeError)


def _conjuncts(condition: Expression) -> list[Expression]:
    match condition.tree:
        case ast.BoolOp(op=ast.And(), values=parts):
            return [each for part in parts for each in _conjuncts(parse(ast.unparse(part)))]
    return [condition]


def attempt(expression: Expression, scope: Values) -> Any:
    try:
        return expression(scope)
    except KernmillError:
        return None


def _objection(condition: Expression, scope: Values) -> str:
    try:
        condition(scope)
    except KernmillError as error:
        return str(error)
    return quote(condition, scope)


class Solver:
    def __init__(
        self, signature: Signature, variant: LoadedVariant, shapes: Sequence[Mapping[str, Any]]
    ) -> None:
        """The options that are open in `signature` are the variant's dynamic ones."""
        self.signature = signature
        self.shapes = shapes
        self.dtypes = {name: a.dtype(variant.types) for name, a in signature.arguments.items()}
        self.obstacle = ""  # what turned the last call away
        self.variant = variant
        self._axes = {size for tensor in signature.tensors for size in tensor.shape or ()}
        guards = (*signature.implied(variant.types), *map(parse, variant.entry["guards"]))
        self._conditions = [c for each in (*signature.requires, *guards) for c in _conjuncts(each)]
        self._searched: dict[tuple[Any, ...], tuple[Values | None, str]] = {}

    def scope(self, values: Values) -> Values:
        scope: Values = type_names(self.variant.types) | self.variant.entry["constants"] | values
        for scalar in self.signature.scalars:
            scope[scalar.name] = self.dtypes[scalar.name].convert(values[scalar.name])
        self.signature.given(values).complete(scope)
        return scope

    def plan(self, scope: Values) -> Plan | str:
        own = VariantScope(self.variant.entry, scope, {})
        return self.variant.plan(own, set(), self.signature.given(scope).arguments)

    def combinations(self) -> list[Values]:
        """Of the dynamic options' values, without those that are refused whatever the sizes."""
        options, found = self.signature.options, []
        known = type_names(self.variant.types) | self.variant.entry["constants"]
        for values in itertools.product(*options.values()):
            chosen = dict(zip(options, values, strict=True))
            scope = known | self.signature.given(chosen).constants
            if refusing := [c for c in self._conditions if attempt(c, scope) == 0]:
                self.obstacle = _objection(refusing[0], scope)
            else:
                found.append(chosen)
        return found

    def _shortfall(self, values: Values) -> tuple[int, float]:
        """How many computed axes have no value, and by how much the rest fall short of 1."""
        signature = self.signature.given(values)
        scope = type_names(self.variant.types) | values | signature.constants
        for name, size in signature.derived.items():
            scope[name] = attempt(size, scope)
        lengths = [attempt(size, scope) for size in self._axes]
        numbers = [length for length in lengths if isinstance(length, int | float)]
        return len(lengths) - len(numbers), sum(max(1 - length, 0) for length in numbers)

    def _with_room(self, aim: Values) -> Values:
        """Halves the sizes that leave another axis no room, as a filter larger than its image
        does, and raises a scalar of 0 that an axis divides by. `repair` alone would rather break
        a condition, such as by a dilation of 0, and get stuck there."""
        while any(shortfall := self._shortfall(aim)):
            sizes = (name for name in self.signature.free_sizes if aim[name] > 1)
            zeros = (name for name, *_ in self.signature.scalars if shortfall[0] and not aim[name])
            steps = [aim | {name: (aim[name] + 1) // 2} for name in sizes]
            steps += (aim | {name: 1} for name in zeros)
            if self._shortfall(best := min(steps, key=self._shortfall, default=aim)) >= shortfall:
                break
            aim = best
        return aim

    def faults(self, values: Values, may_be_empty: bool = False) -> list[str]:
        """What keeps the runtime from giving this call to the variant."""
        try:
            scope = self.scope(values)
        except _INVALID as error:
            return [str(error)] * (len(self._conditions) + 3)
        faults = [_objection(c, scope) for c in self._conditions if not attempt(c, scope)]
        if not may_be_empty and (zeros := self.signature.given(values).zero_sizes(scope)):
            faults.append(f"{min(zeros)} is 0")
        if not faults and isinstance(plan := self.plan(scope), str):
            # A cast limits calls on purpose. Any other error would act as a guard by accident.
            if "does not fit" not in plan:
                call = ", ".join(f"{name}={value}" for name, value in values.items())
                raise BuildError(f"the call {call} meets every guard, but {plan}")
            faults.append(plan)
        return faults

    @functools.cached_property
    def _terms(self) -> list[Expression]:
        """Every part of every condition: limits and divisors are among their values."""
        expressions = (*self._conditions, *self.signature.expressions())
        nodes = (node for each in expressions for node in ast.walk(each.tree))
        parts = (node for node in nodes if isinstance(node, ast.expr))
        texts = {ast.unparse(part) for part in parts if not isinstance(part, ast.GeneratorExp)}
        return [parse(text) for text in texts]

    def _landmarks(self, values: Values) -> set[int]:
        try:
            scope = self.scope(values)
        except _INVALID:
            scope = self.variant.entry["constants"] | values
        numbers = [attempt(term, scope) for term in self._terms]
        return {n for n in numbers if type(n) is int and 0 < n < 1 << 24}

    def _alternatives(self, name: str, aim: float, landmarks: set[int], lean: int) -> list[float]:
        """Other values for one size or scalar, the nearest to `aim` first."""
        options: set[float] = {*range(1, 18), *(1 << power for power in range(13))}
        options.update(shape[name] for shape in self.shapes if name in shape)
        for landmark in landmarks:
            below = int(abs(aim)) // landmark * landmark if math.isfinite(aim) else 0
            options.update(base + step for base in (landmark, below) for step in (-1, 0, 1))
            options.add(below + landmark)
        if name not in self.dtypes:
            options = {option for option in options if option > 0}
        elif self.dtypes[name].is_float:
            options.update((0, -1, 0.5, -0.5, 0.01, -aim))
        else:
            options.update((0, -1))
        return sorted(options, key=lambda x: ((x - aim) * lean < 0, abs(x - aim), x))

    def _inputs_of(self, expression: Expression) -> set[str]:
        """The names that it reads, also through derived sizes and the shapes of tensors."""
        inputs = set(expression.names)
        for name in expression.names:
            if name in self.signature.derived:
                inputs |= self._inputs_of(self.signature.derived[name])
            elif name in self.signature.arguments:
                inputs.update(*map(self._inputs_of, self.signature.arguments[name].shape or ()))
        return inputs

    @functools.cached_property
    def _idle_options(self) -> set[str]:
        return set(self.signature.options).difference(*map(self._inputs_of, self._conditions))

    def _helpful(self, values: Values, faults: int) -> Collection[str]:
        """The names whose change may lessen a call's faults."""
        try:
            scope = self.scope(values)
        except _INVALID:
            return values
        unmet = [condition for condition in self._conditions if not attempt(condition, scope)]
        return set[str]().union(*map(self._inputs_of, unmet)) if len(unmet) == faults else values

    def _moves(
        self, aim: Values, names: Collection[str], landmarks: set[int], lean: int
    ) -> list[tuple[float, str, int, float]]:
        """Every change of one value, the slightest first. Those of one name keep their order."""
        moves = []
        for name in (name for name in aim if name in names and name not in self.signature.options):
            farthest = 0.0
            for place, option in enumerate(self._alternatives(name, aim[name], landmarks, lean)):
                farthest = max(farthest, abs(option - aim[name]) / (abs(aim[name]) + 1))
                moves.append((farthest, name, place, option))
        return sorted(moves)

    def repair(self, aim: Values, lean: int = 0) -> Values | None:
        """A valid call near `aim`, by changing one value at a time while that helps.

        With a `lean` of 1, larger values are tried before smaller ones; with -1, the reverse.
        """
        # A search is dear, and is not repeated for options that make no difference to it.
        idle = {name: aim[name] for name in self._idle_options.intersection(aim)}
        others = ((name, value) for name, value in aim.items() if name not in idle)
        key = lean, *others, *self.faults(aim)
        if key not in self._searched:
            self._searched[key] = self._search(aim, lean), self.obstacle
        values, self.obstacle = self._searched[key]
        if values is None or not self.faults(values := values | idle):
            return values
        return self._search(aim, lean)

    def _search(self, aim: Values, lean: int) -> Values | None:
        if faults := self.faults(aim):
            aim = self._with_room(aim)
            faults = self.faults(aim)
        values, is_stuck = aim, False
        for _ in range(_REPAIR_STEPS):
            if not faults:
                return values
            self.obstacle = faults[0]
            landmarks = self._landmarks(values)
            if is_stuck:  # a bound and a remainder may have to be met together
                landmarks |= {first + second for first in landmarks for second in landmarks}
            helpful = self._helpful(values, len(faults))
            for _, name, _, option in self._moves(aim, helpful, landmarks, lean):
                if len(left := self.faults(values | {name: option})) < len(faults):
                    values, faults, is_stuck = values | {name: option}, left, False
                    break
            else:
                if is_stuck or len(landmarks) > _FEW_LANDMARKS:
                    return None
                is_stuck = True
        return None

    def weakest_alignments(self, values: Values) -> dict[str, int]:
        """For each tensor, the least alignment with which the variant still gets this call."""
        scope, weakest = self.scope(values), {}
        conditions = [each for each in self._conditions if "aligned" in each.text]
        for name in (tensor.name for tensor in self.signature.given(values).tensors):
            weakest[name] = self.dtypes[name].size
            while True:
                scope[name] = scope[name]._replace(alignment=weakest[name])
                if weakest[name] == MAX_ALIGNMENT or all(attempt(c, scope) for c in conditions):
                    break
                weakest[name] *= 2
        return weakest
