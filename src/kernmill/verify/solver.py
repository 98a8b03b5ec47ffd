"""Finds the call nearest to a desired one that meets a variant's guards, by local search."""

import ast
import functools
import itertools
import math
import operator
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from kernmill_runtime.cuda import GRID_LIMITS
from kernmill_runtime.errors import ExpressionError, KernmillError
from kernmill_runtime.expressions import MAX_ALIGNMENT, Expression, parse, quote
from kernmill_runtime.signature import Signature, type_names
from kernmill_runtime.variant import LoadedVariant, Plan, VariantScope

from ..errors import BuildError

Values = dict[str, Any]  # each free size, each scalar and each dynamic option
Move = tuple[float, str, int, float]  # a distance, a name, its place among that name's, and a value

_MAX_STEPS = 40
_MAX_COMBINED_BOUNDS = 8
_MAX_PART_LENGTH = 500  # a longer subexpression is a cost model, and no limit or divisor
_MAX_SHORT_LENGTH = 60  # up to this, an expression is evaluated faster than it is looked up
_MAX_SCOPES = 1 << 15
_UNDEFINED = object()
_INVALID = (KernmillError, OverflowError, TypeError)


def _conjuncts(condition: Expression) -> list[Expression]:
    match condition.tree:
        case ast.BoolOp(op=ast.And(), values=parts):
            return [each for part in parts for each in _conjuncts(parse(ast.unparse(part)))]
    return [condition]


@functools.lru_cache(maxsize=1024)
def _part_texts(expression: Expression) -> set[str]:
    """An expanded `let` repeats its parts many times, so each is visited once."""
    source, texts, seen = expression.text.encode(), set(), set()
    pending: list[ast.AST] = [expression.tree]
    while pending:
        if isinstance(node := pending.pop(), ast.expr):
            if (part := source[node.col_offset : node.end_col_offset]) in seen:
                continue
            seen.add(part)
            if len(part) <= _MAX_PART_LENGTH and not isinstance(node, ast.GeneratorExp):
                texts.add(ast.unparse(node))
        pending += ast.iter_child_nodes(node)
    return texts


def subexpressions(expressions: Sequence[Expression]) -> list[Expression]:
    return [parse(text) for text in set[str]().union(*map(_part_texts, expressions))]


def numeric_terms(expressions: Sequence[Expression]) -> list[Expression]:
    """The subexpressions, except comparisons, which are slow to evaluate and give no number."""
    return [each for each in subexpressions(expressions) if not _is_boolean(each.tree)]


def _is_boolean(node: ast.expr) -> bool:
    if isinstance(node, ast.BoolOp):
        return all(map(_is_boolean, node.values))
    return isinstance(node, ast.Compare)


@functools.lru_cache(maxsize=1 << 14, typed=True)
def _evaluate_with(expression: Expression, *values: Any) -> Any:
    pairs = zip(expression.names, values, strict=True)
    try:
        return expression({name: value for name, value in pairs if value is not _UNDEFINED})
    except KernmillError:
        return None


def try_evaluate(expression: Expression, scope: Values) -> Any:
    """None if it has no value. A search changes one name at a time, so a long expression often
    gets values that it has had before."""
    if len(expression.text) > _MAX_SHORT_LENGTH:
        return _evaluate_with(expression, *[scope.get(n, _UNDEFINED) for n in expression.names])
    try:
        return expression(scope)
    except KernmillError:
        return None


def meets_any(
    conditions: Collection[Expression], scope_of: Callable[[Values], Values], values: Values
) -> bool:
    try:
        scope = scope_of(values)
    except _INVALID:
        return False
    return any(try_evaluate(each, scope) for each in conditions)


def _explain_violation(condition: Expression, scope: Values) -> str:
    try:
        condition(scope)
    except KernmillError as error:
        return str(error)
    return quote(condition, scope)


@functools.lru_cache(maxsize=4)
def _shared_scopes(signature: Signature, constants: str) -> dict[tuple[Any, ...], Values]:
    """The scopes of calls depend on no guard, so variants share them."""
    return {}


class Solver:
    def __init__(
        self, signature: Signature, variant: LoadedVariant, shapes: Sequence[Mapping[str, Any]]
    ) -> None:
        """`signature` leaves only the variant's dynamic options open."""
        self.signature = signature
        self.shapes = shapes
        self.dtypes = {name: a.dtype(variant.types) for name, a in signature.arguments.items()}
        self.last_violation = ""  # why the last call that was tried is invalid
        self.variant = variant
        self._axes = {size for tensor in signature.tensors for size in tensor.shape or ()}
        guards = (*signature.implied(variant.types), *map(parse, variant.entry["guards"]))
        self._conditions = [c for each in (*signature.requires, *guards) for c in _conjuncts(each)]
        self._violations: dict[tuple[Any, ...], list[str]] = {}
        self._constants: Values = type_names(variant.types) | variant.entry["constants"]
        self._scopes = _shared_scopes(signature, repr(self._constants))
        self._shortfalls: dict[tuple[Any, ...], tuple[int, float]] = {}
        self._floats = [name for name, *_ in signature.scalars if self.dtypes[name].is_float]
        self._bounds: dict[tuple[Any, ...], frozenset[int]] = {}
        self._is_nvidia = any(need.startswith("sm_") for need in variant.needs)
        self._searched: dict[tuple[Any, ...], tuple[Values | None, str]] = {}

    def _key(self, values: Values) -> tuple[Any, ...]:
        """A float counts by its text, since -0.0 equals 0.0."""
        return *values, *values.values(), *[repr(values[name]) for name in self._floats]

    def scope(self, values: Values) -> Values:
        if (scope := self._scopes.get(key := self._key(values))) is None:
            if len(self._scopes) >= _MAX_SCOPES:
                self._scopes.clear()
            scope = self._constants | values
            for scalar in self.signature.scalars:
                scope[scalar.name] = self.dtypes[scalar.name].convert(values[scalar.name])
            self.signature.given(values).complete(scope)
            self._scopes[key] = scope
        return scope.copy()

    def elements(self, values: Values) -> dict[str, int]:
        scope = self.scope(values)
        return {name: math.prod(scope[name].shape) for name, *_ in self.signature.tensors}

    def elements_if_allowed(self, values: Values) -> int | None:
        """Those of all tensors, if the call meets the conditions. It is faster than `accepts`,
        since it plans no launch."""
        try:
            scope = self.scope(values)
        except _INVALID:
            return None
        counts = [math.prod(scope[t.name].shape) for t in self.signature.given(values).tensors]
        return None if self._unmet_by(values) or not all(counts) else sum(counts)

    def plan(self, scope: Values) -> Plan | str:
        own = VariantScope(self.variant.entry, scope, {})
        return self.variant.plan(own, set(), self.signature.given(scope).arguments)

    def combinations(self) -> list[Values]:
        """The combinations of dynamic options, except those that no size makes valid."""
        options, found = self.signature.options, []
        for values in itertools.product(*options.values()):
            chosen = dict(zip(options, values, strict=True))
            scope = self._constants | self.signature.given(chosen).constants
            if violated := [c for c in self._conditions if try_evaluate(c, scope) == 0]:
                self.last_violation = _explain_violation(violated[0], scope)
            else:
                found.append(chosen)
        return found

    def _shortfall(self, values: Values) -> tuple[int, float]:
        """How many computed axes have no value, and by how much the rest fall short of 1."""
        if (key := tuple(map(values.get, self.shaping))) not in self._shortfalls:
            self._shortfalls[key] = self._find_shortfall(values)
        return self._shortfalls[key]

    def _find_shortfall(self, values: Values) -> tuple[int, float]:
        signature = self.signature.given(values)
        scope = type_names(self.variant.types) | values | signature.constants
        for name, size in signature.derived.items():
            scope[name] = try_evaluate(size, scope)
        lengths = [try_evaluate(size, scope) for size in self._axes]
        numbers = [length for length in lengths if isinstance(length, int | float)]
        return len(lengths) - len(numbers), sum(max(1 - length, 0) for length in numbers)

    def _with_positive_axes(self, goal: Values) -> Values:
        """Halves sizes that make a computed axis empty, such as a filter larger than its image,
        and raises a zero scalar that an axis divides by. Without this, the search would reach a
        positive axis by breaking a condition, such as with a dilation of 0, and get stuck."""
        while any(shortfall := self._shortfall(goal)):
            sizes = (name for name in self.signature.free_sizes if goal[name] > 1)
            zeros = (name for name, *_ in self.signature.scalars if shortfall[0] and not goal[name])
            steps = [goal | {name: (goal[name] + 1) // 2} for name in sizes]
            steps += (goal | {name: 1} for name in zeros)
            best = min(steps, key=self._shortfall, default=goal)
            if self._shortfall(best) >= shortfall:
                break
            goal = best
        return goal

    def _unmet(self, scope: Values) -> list[Expression]:
        return [each for each in self._conditions if not try_evaluate(each, scope)]

    def _unmet_by(self, values: Values) -> list[Expression]:
        return self._unmet(self.scope(values))

    def violations(self, values: Values, may_be_empty: bool = False) -> list[str]:
        """The reasons why the runtime would not send this call to the variant."""
        if (key := (may_be_empty, *values.items())) not in self._violations:
            self._violations[key] = self._find_violations(values, may_be_empty)
        return self._violations[key]

    @property
    def calls_tried(self) -> int:
        return len(self._violations)

    def _find_violations(self, values: Values, may_be_empty: bool) -> list[str]:
        try:
            scope = self.scope(values)
        except _INVALID as error:
            return [str(error)] * (len(self._conditions) + 3)
        unmet = self._unmet_by(values)
        reasons = {each: _explain_violation(each, scope) for each in set(unmet)}
        violations = [reasons[each] for each in unmet]
        if not may_be_empty and (zeros := self.signature.given(values).zero_sizes(scope)):
            violations.append(f"{min(zeros)} is 0")
        return violations or self._launch_violations(values, scope)

    def _launch_violations(self, values: Values, scope: Values) -> list[str]:
        """For a call that meets every guard."""
        own = VariantScope(self.variant.entry, scope, {})
        try:
            plan = Plan(self.variant, own, self.signature.given(scope).arguments)
        except ExpressionError as error:
            # A cast that does not fit is meant to refuse the call. Any other error is a mistake.
            if "does not fit" in str(error):
                return [str(error)]
            call = ", ".join(f"{name}={value}" for name, value in values.items())
            raise BuildError(f"the call {call} meets every guard, but {error}") from None
        return [
            f"the grid {launch.grid} is past CUDA's limit {GRID_LIMITS}"
            for launch, _, _ in (plan.launches if self._is_nvidia else ())
            if any(map(operator.gt, launch.grid, GRID_LIMITS))
        ][:1]

    def accepts(self, values: Values) -> bool:
        return not self.violations(values)

    def has_shapes(self, values: Values) -> bool:
        """Whether the shapes of the tensors can be computed, even if the guards refuse them."""
        try:
            self.scope(values)
        except _INVALID:
            return False
        return True

    @functools.cached_property
    def shaping(self) -> set[str]:
        """The sizes and scalars that the shapes of the tensors depend on."""
        return set[str]().union(*map(self.inputs_of, self._axes))

    def limits(self, values: Values, name: str) -> list[float]:
        """The numbers in the conditions on a scalar, with both signs."""
        own = [each for each in self._conditions if name in self.inputs_of(each)]
        terms = (term for term in subexpressions(own) if name not in self.inputs_of(term))
        numbers = [try_evaluate(term, self.scope(values)) for term in terms]
        finite = (n for n in numbers if type(n) in (int, float) and math.isfinite(n))
        return sorted({sign * number for number in finite for sign in (1, -1)})

    def step_up(self, values: Values, name: str) -> int | None:
        """The least amount by which this size alone can grow, if there is one."""
        length = values[name]
        if self.accepts(values | {name: length + 1}):
            return 1
        steps = sorted({length, *(1 << power for power in range(1, 9)), *self.bounds(values)})
        near = (step for step in steps if step <= length)
        return next((step for step in near if self.accepts(values | {name: length + step})), None)

    @functools.cached_property
    def _terms(self) -> list[Expression]:
        """The parts of the conditions. Limits and divisors are among their values."""
        return numeric_terms([*self._conditions, *self.signature.expressions()])

    def bounds(self, values: Values) -> set[int]:
        """The integers in the conditions, near which a valid value is likely to lie."""
        if (key := tuple(values.items())) not in self._bounds:
            self._bounds[key] = frozenset(self._find_bounds(values))
        return set(self._bounds[key])

    def _find_bounds(self, values: Values) -> set[int]:
        try:
            scope = self.scope(values)
        except _INVALID:
            scope = self.variant.entry["constants"] | values
        numbers = [try_evaluate(term, scope) for term in self._terms]
        return {
            int(n) for n in numbers if type(n) in (int, float) and 0 < n < 1 << 27 and n % 1 == 0
        }

    def _alternatives(self, name: str, goal: float, bounds: set[int], sign: int) -> list[float]:
        """Other values for one size or scalar, the nearest to `goal` first."""
        options: set[float] = {*range(1, 18), *(1 << power for power in range(13))}
        options.update(shape[name] for shape in self.shapes if name in shape)
        for bound in bounds:
            below = int(abs(goal)) // bound * bound if math.isfinite(goal) else 0
            options.update(
                (bound - 1, bound, bound + 1, below - 1, below, below + 1, below + bound)
            )
        if name not in self.dtypes:
            options = {option for option in options if option > 0}
        elif self.dtypes[name].is_float:
            options.update((0, -1, 0.5, -0.5, 0.01, -goal))
        else:
            options.update((0, -1))
        return sorted(options, key=lambda x: ((x - goal) * sign < 0, abs(x - goal), x))

    def inputs_of(self, expression: Expression) -> set[str]:
        """The names that an expression reads, also through derived sizes and tensor shapes."""
        inputs = set(expression.names)
        for name in expression.names:
            if name in self.signature.derived:
                inputs |= self.inputs_of(self.signature.derived[name])
            elif name in self.signature.arguments:
                inputs.update(*map(self.inputs_of, self.signature.arguments[name].shape or ()))
        return inputs

    @functools.cached_property
    def _irrelevant_options(self) -> set[str]:
        return set(self.signature.options).difference(*map(self.inputs_of, self._conditions))

    def _violated_conditions(self, values: Values, count: int) -> list[Expression] | None:
        """None if some of the call's `count` violations have another cause."""
        try:
            unmet = self._unmet_by(values)
        except _INVALID:
            return None
        return unmet if len(unmet) == count else None

    def _meets_any(self, conditions: Collection[Expression], values: Values) -> bool:
        return meets_any(conditions, self.scope, values)

    def _moves(
        self, goal: Values, names: Collection[str], bounds: set[int], sign: int
    ) -> list[Move]:
        """Every change of one value, the smallest first. One name's changes keep their order."""
        moves = []
        for name in (name for name in goal if name in names and name not in self.signature.options):
            farthest, wanted = 0.0, goal[name]
            for place, option in enumerate(self._alternatives(name, wanted, bounds, sign)):
                if (distance := abs(option - wanted) / (abs(wanted) + 1)) > farthest:
                    farthest = distance
                moves.append((farthest, name, place, option))
        return sorted(moves)

    def _promising(
        self, moves: Iterable[Move], unmet: Collection[Expression], values: Values
    ) -> Iterator[tuple[str, float]]:
        """Leaves out the moves that meet none of the conditions, where that shows without
        computing derived sizes and shapes. A float is rounded before a condition sees it."""
        floats = {name for name, dtype in self.dtypes.items() if dtype.is_float}
        scope = self._constants | values | self.signature.given(values).constants
        readable = scope.keys() - floats - self.signature.derived.keys()
        is_direct = bool(unmet) and all(readable.issuperset(each.names) for each in unmet)
        for _, name, _, option in moves:
            if is_direct:
                moved = scope | {name: option}
                if not any(try_evaluate(each, moved) for each in unmet):
                    continue
            yield name, option

    def nearest_valid(
        self, goal: Values, sign: int = 0, fixed: Sequence[str] = ()
    ) -> Values | None:
        """A valid call near `goal`, by changing one value at a time while that helps.

        With a `sign` of 1, larger values are tried before smaller ones; with -1, the reverse.
        The values of the `fixed` names stay as they are.
        """
        # A search is slow, so it is not repeated for options that no condition reads.
        irrelevant = {name: goal[name] for name in self._irrelevant_options.intersection(goal)}
        others = ((name, value) for name, value in goal.items() if name not in irrelevant)
        key = sign, *fixed, *others, *self.violations(goal)
        if key not in self._searched:
            self._searched[key] = self._search(goal, sign, fixed), self.last_violation
        values, self.last_violation = self._searched[key]
        if values is None or not self.violations(values := values | irrelevant):
            return values
        return self._search(goal, sign, fixed)

    def _search(self, goal: Values, sign: int, fixed: Sequence[str]) -> Values | None:
        if violations := self.violations(goal):
            goal = self._with_positive_axes(goal) | {name: goal[name] for name in fixed}
            violations = self.violations(goal)
        values, is_stuck = goal, False
        for _ in range(_MAX_STEPS):
            if not violations:
                return values
            self.last_violation = violations[0]
            bounds = self.bounds(values)
            if is_stuck:  # a bound and a remainder may have to be met together
                bounds |= {first + second for first in bounds for second in bounds}
            unmet = set(self._violated_conditions(values, len(violations)) or ())
            relevant = set[str]().union(*map(self.inputs_of, unmet)) if unmet else set(values)
            moves = self._moves(goal, relevant.difference(fixed), bounds, sign)
            for name, option in self._promising(moves, unmet, values):
                if unmet and not self._meets_any(unmet, values | {name: option}):
                    continue  # which saves evaluating all other conditions
                if len(left := self.violations(values | {name: option})) < len(violations):
                    values, violations, is_stuck = values | {name: option}, left, False
                    break
            else:
                if is_stuck or len(bounds) > _MAX_COMBINED_BOUNDS:
                    return None
                is_stuck = True
        return None

    def weakest_alignments(self, values: Values) -> dict[str, int]:
        """For each tensor, the least alignment with which the variant accepts this call."""
        scope, weakest = self.scope(values), {}
        conditions = [each for each in self._conditions if "aligned" in each.text]
        for name in (tensor.name for tensor in self.signature.given(values).tensors):
            weakest[name] = self.dtypes[name].size
            while conditions:
                scope[name] = scope[name]._replace(alignment=weakest[name])
                is_met = all(try_evaluate(each, scope) for each in conditions)
                if is_met or weakest[name] == MAX_ALIGNMENT:
                    break
                weakest[name] *= 2
        return weakest
