"""A candidate is what tuning and selection know of a variant before it is compiled."""

import ast
import functools
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from kernmill_runtime.errors import ExpressionError
from kernmill_runtime.expressions import Expression, parse
from kernmill_runtime.signature import type_names

from ..backends.parameters import c_parameters, product_of
from ..model.empty_calls import empty_calls
from ..model.spec import Clause, Implementation, Workload
from ..model.strides import has_strided, implied_guards, layout_reads
from ..model.targets import Target
from ..model.variants import Variant
from ..model.workloads import workloads_for, zero_sizes
from ..records.record import flavor_text, shape_text

_MAX_GRID = 65535  # along y and z
_MAX_THREADS = 1024
_LONG_TERM = 100  # characters


@dataclass(frozen=True, eq=False)
class Candidate:
    """It holds only plain data, so that it can be packed into a kit."""

    id: str
    implementation: str
    target: str
    hinted: bool
    types: Mapping[str, str]
    options: Mapping[str, Any]
    tunables: Mapping[str, Any]
    limits: Sequence[str]  # the guards of its config and geometry, with constants folded
    # Labels for the limits that only compiling will show. Equal labels mean equal limits.
    implicit_limits: Sequence[str]
    zeros: Sequence[str]  # the sizes that may be zero
    shapes: Sequence[str]  # the shapes to time it on
    drawn: Sequence[str] = ()  # those shapes that come only from `spread`
    suits: Sequence[str] = ()  # those limits that only concern speed
    name: str = ""  # what messages call it
    terms: Mapping[str, str] = field(default_factory=dict)  # names that the limits may read

    @functools.cached_property
    def flavor(self) -> str:
        return flavor_text(self.types, self.options)

    @property
    def family(self) -> tuple[str, str, bool]:
        """The variants of one family and flavor differ only in their tunables."""
        return self.implementation, self.target, self.hinted

    def refuses(self, scope: Mapping[str, Any]) -> bool:
        """Whether its known limits refuse a call. The binary may refuse more."""
        try:
            scope = {**scope, **{name: parse(text)(scope) for name, text in self.terms.items()}}
            return not all(parse(limit)(scope) for limit in self.limits)
        except ExpressionError:
            return True


class _ConstantFolder(ast.NodeTransformer):
    def __init__(self, text: str, constants: Mapping[str, Any]) -> None:
        """`text` is the one line from which the tree was parsed."""
        self._source, self._constants = text.encode(), constants
        self._folded: dict[bytes, ast.expr] = {}  # an expanded `let` repeats the same text often

    def _is_not_constant(self, node: ast.expr) -> bool:
        """True if it surely reads a value of the call. Checking is quicker than evaluating."""
        match node:
            case ast.Name(id=name):
                return name not in self._constants and name not in ("true", "false")
            case (
                ast.BinOp(left=left, right=right) | ast.Compare(left=left, comparators=[right, *_])
            ):
                return self._is_not_constant(left) or self._is_not_constant(right)
            case (
                ast.BoolOp(values=[first, *_]) | ast.IfExp(test=first) | ast.UnaryOp(operand=first)
            ):
                return self._is_not_constant(first)
            case ast.Call(args=arguments):
                return any(map(self._is_not_constant, arguments))
        return False

    def visit(self, node: Any) -> Any:
        if not isinstance(node, ast.expr) or isinstance(node, ast.Constant):
            return node
        if (text := self._source[node.col_offset : node.end_col_offset]) not in self._folded:
            self._folded[text] = self._fold(node)
        return self._folded[text]

    def _fold(self, node: ast.expr) -> Any:
        if self._is_not_constant(node):
            return self._visit_children(node)
        try:
            value = parse(ast.unparse(node))(self._constants)
        except ExpressionError:
            return node if isinstance(node, ast.Attribute) else self._visit_children(node)
        # A dtype's name is not folded, since it equals its aliases and a str would not.
        return ast.Constant(value) if type(value) in (bool, int, float, str) else node

    def _visit_children(self, node: Any) -> Any:
        if isinstance(node, ast.Call):
            node.args = [self.visit(argument) for argument in node.args]
            return node
        return self.generic_visit(node)


def _conjuncts(node: ast.expr) -> list[ast.expr]:
    if isinstance(node, ast.BoolOp) and isinstance(node.op, ast.And):
        return [each for part in node.values for each in _conjuncts(part)]
    return [node]


@functools.lru_cache(maxsize=4096)
def _fold(expression: Expression, constants: str, *values: Any) -> list[str]:
    """`constants` is the repr of `values`. It keeps the cache from confusing 1 and True."""
    folder = _ConstantFolder(expression.text, dict(values))
    tree = folder.visit(ast.parse(expression.text, mode="eval").body)
    return [text for text in map(ast.unparse, _conjuncts(tree)) if text != "True"]


def _geometry_limits(implementation: Implementation, target: Target) -> Iterator[Clause]:
    """Guards for those limits of a GPU's launch that calls of ordinary sizes can reach."""
    scratch = {each.tensor.name for each in implementation.workspace}
    for launch in implementation.launches if target.kind == "nvidia" else ():
        limits = [([axis], _MAX_GRID) for axis in launch.grid[1:]]
        if launch.block:
            limits.append(([*launch.block], _MAX_THREADS))
        if launch.shared:
            limits.append(([launch.shared], target.shared_bytes))
        for clauses, maximum in limits:
            limit = parse(f"{product_of(each.expression.text for each in clauses)} <= {maximum}")
            if scratch.isdisjoint(limit.names):
                yield Clause(limit, clauses[0].place)


def _stride_limits(variant: Variant) -> list[Clause]:
    """The guards that follow from reading strides. What a Triton function takes by name shows only
    when it is compiled."""
    signature, own = variant.kernel.signature, variant.implementation
    if not has_strided(signature):
        return []
    clauses = [c for each in own.launches for c in (*(each.call or ()), *each.geometry)]
    launched = [each.expression.text for each in (*clauses, *own.backend_options.call_clauses)]
    for launch in () if own.backend.has_hints else variant.by_launch():
        launched += (parameter.text for parameter in c_parameters(launch))
    guards = implied_guards(signature, launched, [each.expression.text for each in variant.guards])
    return [Clause(parse(guard), own.place) for guard in guards]


@functools.lru_cache(maxsize=1024)
def _term(definition: Expression) -> tuple[str, str]:
    """A name that equal definitions share, and the text that an expansion of this one has."""
    text = ast.unparse(definition.tree)
    return f"_term_{zlib.crc32(text.encode()):08x}", text


def _stride_terms(variant: Variant) -> dict[str, str]:
    """The long `let` conditions on strides that are the same in every variant. A cost model may
    read one dozens of times, so limits keep a name for it."""
    signature = variant.kernel.signature
    of_call = {*signature.sizes, *(tensor.name for tensor in signature.tensors)}
    return dict(
        _term(each)
        for each in variant.implementation.abbreviations.values()
        if isinstance(each.tree, ast.IfExp)
        and len(each.text) > _LONG_TERM
        and of_call.issuperset(each.names)
        and layout_reads([each.text], signature)
    )


def _with_terms(expression: Expression, terms: Mapping[str, str]) -> Expression:
    text = expression.text
    for name, definition in reversed([*terms.items()]):  # a later one may contain an earlier one
        text = text.replace(f"({definition})", f"({name})")
    return expression if text == expression.text else parse(text)


def folded(guards: Sequence[Clause], variant: Variant) -> list[str]:
    """The guards' conditions, with the variant's constants folded in."""
    known = variant.constants(guards) | type_names(variant.types) if guards else {}
    limits, terms = [], _stride_terms(variant)
    for guard in guards:
        read = [(name, known[name]) for name in guard.expression.names if name in known]
        limits += _fold(_with_terms(guard.expression, terms), repr(read), *read)
    return limits


def _implicit_limits(variant: Variant) -> list[str]:
    implementation = variant.implementation
    labels = implementation.backend_options.restrictions(implementation.name)
    if implementation.backend.has_hints:  # the widths of its integer parameters limit calls too
        labels.append(f"the launches of {implementation.name}")
        return [*labels, "hints"] if variant.hinted else labels
    for clause in (clause for each in implementation.launches for clause in each.call or ()):
        if clause.expression.cast:  # what fits `int16(n // tile)` depends on the tile
            constants = variant.constants([clause])
            if constants.keys() < set(clause.expression.names):
                labels.append(f"{clause.expression.text} with {sorted(constants.items())}")
    return labels


def _zeros(variant: Variant) -> list[str]:
    zeros = set(empty_calls(variant))
    for shape in variant.applicable_shapes(variant.implementation.shapes):
        zeros |= zero_sizes(variant.signature, variant.types, shape)
    return sorted(zeros)


def describe(variants: Sequence[Variant], requested: Mapping[str, Workload]) -> list[Candidate]:
    """`requested` has the shape that `shape=` gives, for each kernel that it fits."""
    shared: dict[tuple[str, str], tuple[list[str], list[str], list[str]]] = {}
    candidates = []
    for variant in variants:
        kernel, implementation = variant.kernel, variant.implementation
        key = implementation.name, flavor_text(variant.types, variant.options)
        if key not in shared:
            shapes = workloads_for(
                kernel, implementation, variant.types, variant.options, requested
            )
            named = list(map(shape_text, shapes))
            spread = (
                () if kernel.name in requested else variant.applicable_shapes(implementation.spread)
            )
            drawn = [shape for shape in map(shape_text, spread) if shape not in named]
            shared[key] = _zeros(variant), list(dict.fromkeys(named + drawn)), drawn
        names = variant.id, implementation.name, variant.target.name, variant.hinted
        choices = variant.types, variant.options, {**variant.specialized, **variant.tunables}
        geometry = _geometry_limits(implementation, variant.target)
        limits = folded([*variant.guards, *geometry, *_stride_limits(variant)], variant)
        suits = [each for each in folded(implementation.suits, variant) if each not in limits]
        candidates.append(
            Candidate(
                *names,
                *choices,
                suits + limits,
                _implicit_limits(variant),
                *shared[key],
                suits,
                variant.name,
                _stride_terms(variant),
            )
        )
    return candidates
