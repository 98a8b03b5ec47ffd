"""What divides the integers that a Triton function gets: in every call, in calls whose rows are
aligned, and in the config's shapes."""

import ast
import contextlib
import math
from collections.abc import Mapping
from typing import Any

from kernmill_runtime.dtypes import find_dtype
from kernmill_runtime.errors import ExpressionError
from kernmill_runtime.expressions import Expression, parse
from kernmill_runtime.signature import Argument, presence_option

from ...errors import BuildError
from ...model.strides import LayoutRead, as_layout_read
from ...model.variants import Variant
from ...model.workloads import workload_scope
from ..parameters import product_of, typed_parameter

# The widest access that a thread makes. Hints exist to let the compiler use it.
VECTOR_BYTES = 16
JIT_DIVISOR = 16  # the only divisor of an integer that Triton's JIT tells the compiler of
# So that a formula's one tensor of bytes does not demand multiples of 16 of all the others.
_MAX_FORMULA_DIVISOR = 8


def _sizes_in_memory(tensor: Argument) -> tuple[Expression, ...]:
    sizes = tensor.shape or ()
    return (*sizes[:-2], sizes[-1], sizes[-2]) if tensor.is_transposed else sizes


def row_divisors(variant: Variant) -> dict[str, int]:
    """For each innermost size, the multiple that keeps every row of its tensors aligned."""
    divisors: dict[str, int] = {}
    for tensor in variant.signature.tensors:
        sizes, elements = tensor.shape or (), 8 * VECTOR_BYTES // tensor.dtype(variant.types).bits
        if variant.implementation.generated:
            elements = min(elements, _MAX_FORMULA_DIVISOR)
        # With a dynamic layout, either of the last two may be the innermost.
        innermost = sizes[-2:] if tensor.is_transposable else _sizes_in_memory(tensor)[-1:]
        for size in (size.text for size in innermost if size.names):
            divisors[size] = max(divisors.get(size, 1), elements)
    return divisors


def innermost_axes(read: LayoutRead, variant: Variant) -> list[int]:
    """The axes of the tensor that may be the innermost in memory."""
    tensor = variant.signature.arguments.get(read.tensor) or variant.tensors[read.tensor]
    last = len(tensor.shape or ()) - 1
    return [last - 1, last] if tensor.is_transposable else [last - tensor.is_transposed]


def _stride_divisor(read: LayoutRead, variant: Variant) -> int:
    """A strided tensor's outer strides keep its rows aligned."""
    axis = read.axis if read.function == "stride" else 0
    if read.function == "leading_size" or axis in innermost_axes(read, variant):
        return 1
    return VECTOR_BYTES // variant.tensors[read.tensor].dtype(variant.types).size


def stride_axes(node: ast.expr, variant: Variant) -> list[ast.expr] | None:
    """The sizes whose product a `stride(x, i)` or a `numel(x)` is."""
    match node:
        case ast.Call(func=ast.Name(id="stride" | "numel"), args=[ast.Name(id=name), *rest]):
            tensor = variant.signature.arguments.get(name) or variant.tensors.get(name)
            axis = ast.unparse(rest[0]) if rest else None
            if tensor and tensor.is_strided and axis is not None:
                return None
            if tensor and tensor.shape and (axis is None or axis.removeprefix("-").isdigit()):
                first = 0 if axis is None else int(axis) % len(tensor.shape) + 1
                if first > len(tensor.shape) - 2 and tensor.is_transposable:
                    return None  # it depends on the call
                if first > len(tensor.shape) - 2 and tensor.is_transposed:
                    first = 2 * len(tensor.shape) - 1 - first
                return [size.tree for size in _sizes_in_memory(tensor)[first:]]
    return None


def _is_always_given(name: str, variant: Variant) -> bool:
    """An absent tensor is empty, whatever its declared sizes."""
    return not variant.tensors[name].is_optional or bool(variant.options.get(presence_option(name)))


def with_sizes_for_strides(expression: Expression, variant: Variant) -> Expression:
    """Writes a contiguous tensor's `stride` and `numel` as products of its sizes."""

    class Substitution(ast.NodeTransformer):
        def visit_Call(self, node: ast.Call) -> ast.AST:
            axes = stride_axes(node, variant)
            if axes is None or not _is_always_given(ast.unparse(node.args[0]), variant):
                return self.generic_visit(node)
            return parse(product_of(map(ast.unparse, axes))).tree

    return parse(ast.unparse(Substitution().visit(ast.parse(expression.text, mode="eval"))))


def known_values(variant: Variant) -> dict[str, Any]:
    return variant.known_values(variant.launch_spec.call or ())


def _branches(node: ast.expr, variant: Variant) -> list[ast.expr]:
    """What a conditional, or a stride along a conditional axis, may come to in this variant."""
    match node:
        case ast.Call(func=ast.Name(id="stride"), args=[tensor, ast.IfExp() as axis]):
            return [ast.Call(node.func, [tensor, each], []) for each in _branches(axis, variant)]
        case ast.IfExp():
            try:
                holds = parse(ast.unparse(node.test))(known_values(variant))
            except ExpressionError:  # it depends on the call
                return _branches(node.body, variant) + _branches(node.orelse, variant)
            return _branches(node.body if holds else node.orelse, variant)
    return [node]


def assumed_divisor(node: ast.expr, variant: Variant, rows: dict[str, int]) -> int:
    """What a hinted variant assumes to divide an integer, so that all rows are aligned."""
    if (text := ast.unparse(node)) in rows:
        return rows[text]
    reads = [as_layout_read(each, variant.kernel.signature) for each in _branches(node, variant)]
    if all(reads):
        return min(_stride_divisor(read, variant) for read in reads if read)
    match node:
        case ast.BinOp(left=left, op=ast.Mult(), right=right):
            factors = [left, right]
        case ast.Call(func=ast.Name(id=name), args=[inner]) if find_dtype(name):
            factors = [inner]
        case _:
            factors = stride_axes(node, variant) or []
    return max((assumed_divisor(factor, variant, rows) for factor in factors), default=1)


def counts_rows(size: str, variant: Variant) -> bool:
    """Whether the size is an outer axis, and is innermost only in tensors with a single axis,
    as `m` is for `x[m, n]` and `mean[m]`."""
    shapes = [(each, _sizes_in_memory(each)) for each in variant.signature.tensors]
    inner = [sizes[-2 if each.is_transposable else -1 :] for each, sizes in shapes if sizes[1:]]
    is_outer = any(each.text == size for _, sizes in shapes for each in sizes[:-1])
    return is_outer and not any(each.text == size for sizes in inner for each in sizes)


def _integer(node: ast.expr, known: Mapping[str, Any]) -> int | None:
    with contextlib.suppress(ExpressionError):
        if type(value := parse(ast.unparse(node))(known)) is int:
            return value
    return None


def promised_divisors(variant: Variant) -> dict[str, int]:
    """The divisors that `requires` and the config's guards state, as in `k % BK == 0`."""
    known, found = variant.known_values(variant.guards), dict[str, int]()
    conditions = [*variant.signature.requires, *(each.expression for each in variant.guards)]
    pending = [each.tree for each in conditions]
    while pending:
        match pending.pop():
            case ast.BoolOp(op=ast.And(), values=parts):
                pending += parts
                continue
            case ast.Compare(ast.BinOp(subject, ast.Mod(), number), [ast.Eq()], [ast.Constant(0)]):
                pass
            case ast.Compare(subject, [ast.Eq()], [number]):
                pass
            case _:
                continue
        if value := _integer(number, known):
            text = ast.unparse(subject)
            found[text] = math.lcm(found.get(text, 1), value)
    return found


def certain_divisor(node: ast.expr, variant: Variant, promised: Mapping[str, int]) -> int:
    """A divisor of JIT_DIVISOR that divides the integer in every call that the variant takes."""

    def of(part: ast.expr) -> int:
        return math.gcd(math.lcm(derived(part), promised.get(ast.unparse(part), 1)), JIT_DIVISOR)

    def derived(part: ast.expr) -> int:
        kind = typed_parameter(parse(ast.unparse(part)), variant, "int32", "float32").type
        if "int" not in kind:
            return 1  # 16 times a fraction need not be a multiple of 16
        match part:
            case ast.BinOp(left, ast.Mult(), right):
                return of(left) * of(right)
            case ast.BinOp(left, ast.Add() | ast.Sub() | ast.Mod(), right):
                return math.gcd(of(left), of(right))
            case ast.IfExp():
                return math.gcd(*map(of, _branches(part, variant)))
            case ast.Call(func=ast.Name(id="min" | "max"), args=[_, _, *_] as choices):
                return math.gcd(*map(of, choices))
            case ast.Call(func=ast.Name(id="int32" | "int64"), args=[inner]):
                return of(inner)
            case ast.Name(id=name) if name in variant.signature.derived:
                return of(variant.signature.derived[name].tree)
        if (axes := stride_axes(part, variant)) is not None:
            return math.prod(map(of, axes))
        value = _integer(part, known)
        return 1 if value is None else value

    known = known_values(variant)
    return of(node)


def configured_calls(variant: Variant) -> list[dict[str, Any]]:
    """The scope of each of the config's shapes that meets the variant's `guard` and `suits`."""
    own, calls = variant.implementation, []
    conditions = [*variant.guards, *own.suits]
    constants = variant.constants(own.call_clauses) | dict(variant.choices)
    for shape in variant.applicable_shapes(own.shapes):
        with contextlib.suppress(BuildError):
            scope = constants | workload_scope(variant.signature, variant.types, shape)
            if not variant.signature.given(scope).zero_sizes(scope):
                calls += [scope] if all(each(scope) for each in conditions) else []
    return calls
