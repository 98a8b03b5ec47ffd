"""Finds layouts in memory for a call's strided and `*m` tensors that a variant's guards accept."""

import ast
import collections
import functools
import itertools
import math
import random
import re
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from kernmill_runtime.expressions import MAX_LEADING_AXES, Expression, parse
from kernmill_runtime.layouts import ArrayLayout, Passing, strided_layouts, ways_to_pass
from kernmill_runtime.ranks import CallAxes, Shape
from kernmill_runtime.signature import Signature
from kernmill_runtime.variant import LoadedVariant

from ..model.strides import layout_reads
from .array_layouts import StridedArray, TensorRules, dense_rules, split_axis, strides_of
from .solver import Solver, Values, meets_any, numeric_terms, try_evaluate

# Gaps cost time to poison and to check, so a view spans at most about this many times its elements.
_MAX_GROWTH = 3
_SMALL_SPAN = 1 << 17
_MAX_REPAIRS = 2  # of one condition, which meeting another may break again
_MAX_FAILED_SEARCHES = 2
_MAX_TERM_LENGTH = 40  # characters of a limit or a divisor in a condition on strides
_MAX_SOLUTIONS = 4
_STRIDE = re.compile(r"(stride|leading_size|leading_stride)\(\w+, -?\d+\)")
_MAX_FITTED_STRIDE = 1 << 24
_FAR_OFFSET = 2**32 + 2**20  # in elements; past what signed and unsigned 32-bit offsets hold


class CallRules(NamedTuple):
    leading: Mapping[str, Shape]  # the axes that each `*` size is split into
    tensors: Mapping[str, TensorRules]


Change = Callable[[TensorRules], TensorRules]


@functools.lru_cache(maxsize=1024)
def _divisors(condition: Expression) -> list[Expression]:
    nodes = (node for node in ast.walk(condition.tree) if isinstance(node, ast.BinOp))
    return [*map(parse, {ast.unparse(n.right) for n in nodes if isinstance(n.op, ast.Mod)})]


@functools.lru_cache(maxsize=1024)
def _compared(condition: Expression) -> list[Expression]:
    """The sides of its comparisons, which a stride may have to equal or exceed."""
    nodes = (node for node in ast.walk(condition.tree) if isinstance(node, ast.Compare))
    return [*map(parse, {ast.unparse(side) for n in nodes for side in (n.left, *n.comparators)})]


class StrideConditions:
    """Those of a variant's conditions that read the layout of a strided tensor."""

    def __init__(
        self, signature: Signature, conditions: Sequence[Expression], launched: Iterable[str]
    ) -> None:
        """`launched` has the variant's other expressions, whose casts must fit too."""
        casts = (parse(f"{text} == {text}") for text in launched if parse(text).cast)
        self.tensors_of = {
            each: names
            for each in (*conditions, *casts)
            if (names := {read.tensor for read in layout_reads([each.text], signature)})
        }
        self.others = [each for each in conditions if each not in self.tensors_of]
        self.names = sorted({name for each in self.tensors_of for name in each.names})
        self._linked: dict[str, set[str]] = {}
        self.failures = collections.Counter[tuple[Any, ...]]()  # of searches for a view
        # The rules and the number of leading axes of the views that were found last.
        self.solutions: list[tuple[Mapping[str, TensorRules], int]] = []

    def linked(self, name: str) -> set[str]:
        """The tensors whose strides share a condition with this one's, directly or not."""
        if name not in self._linked:
            self._linked[name] = self._find_linked(name)
        return self._linked[name]

    def _find_linked(self, name: str) -> set[str]:
        found = {name}
        for _ in self.tensors_of:
            more = found.union(*(names for names in self.tensors_of.values() if names & found))
            if more == found:
                break
            found = more
        return found


class ViewFinder:
    """The layouts of one call. `signature` has all options fixed, and `scope` is contiguous."""

    def __init__(self, signature: Signature, scope: Values, conditions: StrideConditions) -> None:
        self._signature, self._scope, self._conditions = signature, scope, conditions
        self._tensors = {tensor.name: tensor for tensor in signature.tensors}
        self._strided = [name for name, tensor in self._tensors.items() if tensor.is_strided]
        starred = (tensor for tensor in self._tensors.values() if tensor.has_leading_axes)
        leading = {tensor.size_at(0): scope[tensor.name].shape[:1] for tensor in starred}
        dense = {name: dense_rules(tensor) for name, tensor in self._tensors.items()}
        self._dense = CallRules(leading, dense)
        self._arrays: dict[tuple[Any, ...], StridedArray] = {}
        self._passed: dict[StridedArray, Passing | None] = {}
        self._is_empty = bool(signature.zero_sizes(scope))
        # Contiguous if the guards accept that, or if they accept no view either.
        self.plainest = self._dense if self._is_empty else self._fitted()

    def limit_alignments(self, alignments: Mapping[str, int]) -> None:
        for name, alignment in alignments.items():
            self._scope[name] = self._scope[name]._replace(alignment=alignment)

    def state(self) -> Hashable:
        """All that its layouts depend on. It is the same for many variants of a kernel."""
        conditions, plain = self._conditions, self.plainest
        values = [self._scope.get(name) for name in (*conditions.names, *self._tensors)]
        rules = *plain.leading.values(), *plain.tensors.values()
        return self._signature, *conditions.tensors_of, *values, *rules

    def _array(self, name: str, rules: CallRules) -> StridedArray:
        key = name, rules.tensors[name], *rules.leading.values()
        if (array := self._arrays.get(key)) is None:
            axes = CallAxes((), rules.leading)
            shape = axes.array_shape(self._tensors[name], self._scope[name].shape)
            array = StridedArray(name, shape, strides_of(shape, rules.tensors[name]))
            self._arrays[key] = array
        return array

    def arrays(self, rules: CallRules) -> tuple[StridedArray, ...]:
        """Leaves out the arrays that have their tensors' own shapes and are contiguous."""
        if rules == self._dense:
            return ()
        every = ((self._array(n, rules), self._array(n, self._dense)) for n in self._tensors)
        return tuple(array for array, dense in every if array != dense)

    def _passed_strides(self, rules: CallRules) -> dict[str, Shape] | None:
        """Those of the tensors that are not contiguous, or None if the runtime would copy one."""
        strides = {}
        for name in self._strided:
            if (array := self._array(name, rules)) not in self._passed:
                tensor, axes = self._tensors[name], CallAxes((), rules.leading)
                either = tensor._replace(is_transposable=tensor.is_transposed)
                first = next(ways_to_pass(either, ArrayLayout(*array, 1), axes))
                is_as_it_lies = first[:2] == (tensor.is_transposed, None)
                self._passed[array] = first if is_as_it_lies else None
            if not (passing := self._passed[array]):
                return None
            if passing.strides:
                strides[name] = passing.strides
        return strides

    def _layouts(self, rules: CallRules) -> dict[str, Any] | None:
        """What expressions see of the tensors, or None if the runtime would copy one."""
        if (strides := self._passed_strides(rules)) is None:
            return None
        return strided_layouts(self._signature, self._scope, CallAxes((), rules.leading), strides)

    def seen_layouts(self, rules: CallRules) -> dict[str, Any]:
        return self._layouts(rules) or {}

    def _unmet(self, rules: CallRules, among: Iterable[Expression] = ()) -> Iterator[Expression]:
        if (layouts := self._layouts(rules)) is None:
            return iter(self._conditions.tensors_of or [parse("false")])
        scope = {**self._scope, **layouts}
        conditions = among or self._conditions.tensors_of
        return (each for each in conditions if not try_evaluate(each, scope))

    def _accepts(self, rules: CallRules) -> bool:
        if not self._conditions.tensors_of:
            return self._passed_strides(rules) is not None
        return next(self._unmet(rules), None) is None

    def _integers(self, expressions: Iterable[Expression]) -> list[int]:
        values = {try_evaluate(each, self._scope) for each in expressions}
        return sorted(n for n in values if type(n) is int and 1 < n <= _MAX_FITTED_STRIDE)

    @functools.cached_property
    def _multiples(self) -> list[int]:
        divisors = self._integers(
            {d for each in self._conditions.tensors_of for d in _divisors(each)}
        )
        return sorted({1, *divisors, math.lcm(*divisors)})

    def _applied(self, rules: CallRules, names: Collection[str], change: Change) -> CallRules:
        changed = {name: change(rules.tensors[name]) for name in self._strided if name in names}
        return CallRules(rules.leading, {**rules.tensors, **changed})

    def _may_broadcast(self, names: Iterable[str]) -> bool:
        return all(self._tensors[name].role == "input" for name in names if name in self._tensors)

    def _moves(self, rules: CallRules, wanted: Expression) -> Iterator[CallRules]:
        """Every change of one axis, of one of a condition's tensors or of all of them."""
        read = self._conditions.tensors_of.get(wanted, ())
        names = set[str]().union(*map(self._conditions.linked, read))
        multiples = dict.fromkeys([*self._multiples, *self._integers(_compared(wanted))])
        changes: list[dict[str, Any]] = [{"sign": -1}, {"sign": 0}]
        changes[:0] = ({"multiple": each, "gap": gap} for each in multiples for gap in (0, 1))
        present = [name for name in self._strided if name in names]
        groups = [[name] for name in present] + ([present] if present[1:] else [])
        axes = sorted({axis for name in present for axis in self._long_axes(name, rules)})
        for group, axis in itertools.product(groups, axes):
            moving = functools.partial(TensorRules.with_innermost, axis=axis)
            yield self._applied(rules, group, moving)
        for change, group, axis in itertools.product(changes, groups, reversed(axes)):
            if change.get("sign") != 0 or self._may_broadcast(group):
                changing = functools.partial(TensorRules.changed, axis=axis, **change)
                yield self._applied(rules, group, changing)

    def _descend(self, rules: CallRules) -> tuple[int, CallRules]:
        """Meets the first unmet condition by the change that breaks the fewest others, until all
        hold or that leads back. Returns the number of unmet conditions too."""
        unmet, tried = list(self._unmet(rules)), list[Expression]()
        while unmet and tried.count(unmet[0]) < _MAX_REPAIRS:
            tried.append(wanted := unmet[0])
            best = None
            for moved in self._moves(rules, wanted):
                if any(self._unmet(moved, [wanted])):
                    continue
                if len(left := list(self._unmet(moved))) < (len(best[1]) if best else math.inf):
                    best = moved, left
                if len(left) < len(unmet):
                    break
            if not best:
                break
            rules, unmet = best
        return len(unmet), rules

    def _with_leading(self, rules: CallRules, count: int) -> CallRules:
        leading = {size: split_axis(math.prod(axes), count) for size, axes in rules.leading.items()}
        return rules._replace(leading=leading)

    def _searched(self) -> CallRules | None:
        left, rules = self._descend(self._dense)
        apart = self._applied(self._dense, self._strided, TensorRules.with_leading_gaps)
        for count in range(2, MAX_LEADING_AXES + 1):  # the guards may want axes that do not merge
            split = self._with_leading(apart, count)
            if left and any(min(axes) > 1 for axes in split.leading.values()):
                left, rules = self._descend(split)
        return None if left else rules

    def _fitted(self) -> CallRules:
        """A condition may fail for its sizes, whatever the strides. Finding that out is slow, so
        after a few such searches only the views that have worked for other sizes are tried."""
        if not (unmet := next(self._unmet(self._dense), None)):
            return self._dense
        conditions = self._conditions
        key = unmet, *(n > 1 for name in self._strided for n in self._scope[name].shape)
        if conditions.failures[key] >= _MAX_FAILED_SEARCHES:
            known = (
                self._with_leading(
                    self._dense._replace(tensors={**self._dense.tensors, **own}), count
                )
                for own, count in conditions.solutions
            )
            return next(filter(self._accepts, known), self._dense)
        if not (rules := self._searched()):
            conditions.failures[key] += 1
            return self._dense
        strided = {name: rules.tensors[name] for name in self._strided}
        solution = strided, max(map(len, rules.leading.values()), default=1)
        others = (each for each in conditions.solutions if each != solution)
        conditions.solutions = [solution, *others][:_MAX_SOLUTIONS]
        return rules

    def _is_allowed(self, array: StridedArray, is_far: bool) -> bool:
        if 0 in array.strides and array.broadcast_axes and not self._may_broadcast([array.name]):
            return False
        return is_far or array.span <= _MAX_GROWTH * math.prod(array.shape) + _SMALL_SPAN

    def _tried(
        self, rules: CallRules, name: str, changes: Sequence[Change], is_far: bool = False
    ) -> CallRules:
        """Makes the first change that the guards accept, to one tensor or to those linked to it."""
        linked = self._conditions.linked(name)
        for names, change in itertools.product([{name}, linked][: len(linked)], changes):
            changed = self._applied(rules, names, change)
            arrays = [self._array(each, changed) for each in self._strided if each in names]
            if all(self._is_allowed(each, is_far) for each in arrays) and self._accepts(changed):
                return changed
        return rules

    def _long_axes(self, name: str, rules: CallRules) -> list[int]:
        """The axes whose strides matter, from the last one on."""
        return [axis for axis, n in enumerate(self._array(name, rules).shape[::-1]) if n > 1]

    def _padded(self, rules: CallRules, name: str, axis: int) -> CallRules:
        """Each tensor gets another gap, which reveals a kernel that uses the wrong one's stride."""
        gap = 1 + self._strided.index(name)
        changes = [
            functools.partial(TensorRules.changed, axis=axis, multiple=each, gap=gap)
            for each in self._multiples
        ]
        return self._tried(rules, name, changes)

    def _permuted(self, rules: CallRules, name: str, turn: int) -> CallRules:
        """Moves an outer axis inwards, as far as the guards allow."""
        order = rules.tensors[name].order
        changes: list[Change] = []
        for place in range(len(order) - 1):
            axis = order[place + 1 + turn % (len(order) - 1 - place)]
            changes.append(functools.partial(TensorRules.with_innermost, axis=axis, place=place))
        return self._tried(rules, name, changes)

    def _signed(self, rules: CallRules, name: str, axis: int, sign: int) -> CallRules:
        def change(own: TensorRules) -> TensorRules:
            is_broadcast = any(each.sign == 0 for each in own.axes[axis : axis + 1])
            return own if is_broadcast else own.changed(axis, sign=sign)

        return self._tried(rules, name, [change])

    def varied(
        self,
        rng: random.Random,
        leading_axes: int,
        padded: float = 0,
        stepped: float = 0,
        permuted: float = 0,
        reverse: float = 0,
    ) -> CallRules:
        """Makes each kind of change with its probability, wherever the guards accept it.

        `stepped` puts gaps along the innermost axis, and `padded` along the others.
        """
        if self._is_empty:
            return self.plainest
        rules = self.plainest
        is_broadcast = any(array.broadcast_axes for array in self.arrays(rules))
        if not is_broadcast and self._accepts(split := self._with_leading(rules, leading_axes)):
            rules = split
        for name in self._strided:
            if rng.random() < permuted:
                rules = self._permuted(rules, name, rng.randrange(60))
            for axis in self._long_axes(name, rules):
                is_innermost = axis == rules.tensors[name].order[0]
                if rng.random() < (stepped if is_innermost else padded):
                    rules = self._padded(rules, name, axis)
                if rng.random() < reverse:
                    rules = self._signed(rules, name, axis, -1)
        return rules

    def in_place(self, rules: CallRules, pairs: Sequence[tuple[str, str]]) -> CallRules | None:
        """Gives each output and its input one layout. None if no call can have that."""
        for pair in pairs:
            source = next((name for name in pair if name not in self._strided), pair[1])
            same = dict.fromkeys(pair, rules.tensors[source])
            if any(rules.tensors[n] != same[n] for n in pair if n not in self._strided):
                return None
            rules = rules._replace(tensors={**rules.tensors, **same})
            output, given = (self._array(name, rules) for name in pair)
            if output[1:] != given[1:] or given.broadcast_axes:
                return None
        return rules if not pairs or self._accepts(rules) else None

    def broadcast(self, rules: CallRules, turn: int, generated: Collection[str]) -> CallRules:
        """Gives each input a stride of 0, along another axis in each turn. Values that a generator
        has made may have to differ, so those repeat only where the config declares it."""
        inputs = [name for name in self._strided if self._tensors[name].role == "input"]
        for number, name in enumerate(inputs):
            tensor, axes = self._tensors[name], self._long_axes(name, rules)
            if name in generated:
                axes = [axis for axis in axes if tensor.is_broadcast and axis >= tensor.fixed_rank]
            if axes:
                rules = self._signed(rules, name, axes[(number + turn) % len(axes)], 0)
        return rules

    def far(self, rules: CallRules, turn: int) -> CallRules:
        """Spreads one axis of each tensor, another in each turn, until offsets need 64 bits."""
        for name in self._strided:
            if not (axes := self._long_axes(name, rules)):
                continue
            axis, own = axes[turn % len(axes)], rules.tensors[name]
            length, unit = self._array(name, rules).shape[-1 - axis], self._multiples[-1]
            if axis >= len(own.order) - 1 and axis != axes[-1]:
                continue  # the leading axes outside it would multiply its span
            gap = -(-_FAR_OFFSET // ((length - 1) * unit))

            def change(own: TensorRules, axis: int = axis, gap: int = gap) -> TensorRules:
                outermost = own.with_innermost(min(axis, len(own.order) - 1), len(own.order))
                return outermost.changed(axis, multiple=self._multiples[-1], gap=gap)

            rules = self._tried(rules, name, [change], is_far=True)
        return rules


class ViewSolver(Solver):
    """Also finds the calls that a variant accepts only as views, such as with padded rows."""

    def __init__(
        self, signature: Signature, variant: LoadedVariant, shapes: Sequence[Mapping[str, Any]]
    ) -> None:
        super().__init__(signature, variant, shapes)
        self._strides = StrideConditions(signature, self._conditions, variant.texts())
        self._fitted: dict[frozenset[Any], tuple[dict[str, Any], list[Expression]]] = {}
        self._finders: dict[frozenset[Any], ViewFinder] = {}

    @functools.cached_property
    def launch_reads_strides(self) -> bool:
        """Whether a plan computes anything from strides. Passing one as it is cannot fail."""
        entry = self.variant.entry
        parameters = (each for launch in entry["launches"] for each in launch["parameters"])
        passed = [text for text, kind in parameters if kind == "int64" and _STRIDE.fullmatch(text)]
        texts = collections.Counter(self.variant.texts())
        texts -= collections.Counter([*entry["guards"], *passed])
        return any(layout_reads([text], self.signature) for text in texts)

    def _finder(self, values: Values) -> ViewFinder:
        if (key := frozenset(values.items())) not in self._finders:
            signature = self.signature.given(values)
            self._finders[key] = ViewFinder(signature, super().scope(values), self._strides)
        return self._finders[key]

    def _fit(self, values: Values) -> tuple[dict[str, Any], list[Expression]]:
        """The layouts that differ from contiguous ones, and the conditions that remain unmet."""
        if (key := frozenset(values.items())) not in self._fitted:
            scope, layouts = super().scope(values), {}
            unmet = self._unmet(scope)
            if unmet and unmet[0] in self._strides.tensors_of:  # only its strides are refused
                finder = self._finder(values)
                layouts = finder.seen_layouts(finder.plainest)
            self._fitted[key] = layouts, self._unmet(scope | layouts) if layouts else unmet
        return self._fitted[key]

    def scope(self, values: Values) -> Values:
        scope = super().scope(values)
        scope.update(self._fit(values)[0])
        return scope

    def _unmet_by(self, values: Values) -> list[Expression]:
        return self._fit(values)[1]

    def _meets_any(self, conditions: Collection[Expression], values: Values) -> bool:
        """Looks for a view only if a condition reads strides."""
        if not self._strides.tensors_of.keys().isdisjoint(conditions):
            return super()._meets_any(conditions, values)
        return meets_any(conditions, super().scope, values)

    def _unmet(self, scope: Values) -> list[Expression]:
        """Strides are chosen last. Until then their conditions count as unmet, and are not
        evaluated, since those of descriptors are many and long."""
        others, strides = self._strides.others, self._strides.tensors_of
        if unmet := [each for each in others if not try_evaluate(each, scope)]:
            return unmet + unmet[:1] * len(strides)
        return [each for each in strides if not try_evaluate(each, scope)]

    @functools.cached_property
    def _terms(self) -> list[Expression]:
        of_strides = numeric_terms([*self._strides.tensors_of])
        short = (each for each in of_strides if len(each.text) <= _MAX_TERM_LENGTH)
        return [*numeric_terms([*self._strides.others, *self.signature.expressions()]), *short]

    def view_finder(self, values: Values) -> ViewFinder:
        finder = self._finder(values)
        if any("aligned" in each.text for each in self._strides.tensors_of):
            finder.limit_alignments(self.weakest_alignments(values))
        return finder
