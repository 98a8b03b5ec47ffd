"""The values that a variant can pass to a Triton function, with their divisibility hints.

Only the worker sees the function's parameters, so it is the one to bind these to them.
"""

import ast
import contextlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from kernmill_runtime.dtypes import find_dtype
from kernmill_runtime.errors import ExpressionError
from kernmill_runtime.expressions import Expression, Layout, parse
from kernmill_runtime.signature import Argument, presence_option

from ...model.strides import LayoutRead, as_layout_read, leading_reads
from ...model.variants import Variant
from ..descriptor_options import declared_descriptors
from ..descriptors import describe_descriptor
from ..parameters import Parameter, call_parameters, named_parameters, typed_parameter

# The widest access that a thread makes. Hints exist to let the compiler use it.
VECTOR_BYTES = 16
# So that a formula's one tensor of bytes does not demand multiples of 16 of all the others.
_MAX_FORMULA_DIVISOR = 8


class Constexpr(NamedTuple):
    """A value or a dtype that is known when the variant is compiled."""

    value: Any = None
    dtype: str | None = None
    guard: str | None = None  # if it is a hint, the guard that makes it true


class TritonArgument(NamedTuple):
    """An expression that can be passed to a parameter."""

    text: str
    type: str
    divisor: int = 1  # what the compiler may assume to divide it, or a pointer's alignment
    pointee: str | None = None
    descriptor: Mapping[str, Any] | None = None  # as the manifest has it
    needs_guard: bool = True  # False if the divisor holds for every call
    constant: Constexpr | None = None
    always_constant: bool = False  # even for a parameter that is not a tl.constexpr
    parameter: str = ""  # the name of the parameter that it is bound to
    width: int = 1  # the number of the binary's parameters that it takes


class LaunchArguments(NamedTuple):
    entry: str
    is_named: bool  # whether the config names the entry
    by_name: Mapping[str, TritonArgument]
    in_order: Sequence[TritonArgument]  # those of `call`, if it is a list
    keywords: Sequence[str]  # the names in `call`, if it is a mapping
    scalars: Sequence[str]  # scalar arguments and dynamic options; all other integers are sizes


class Bindings(NamedTuple):
    """What a function's parameters get. Those in neither field keep their defaults."""

    passed: Sequence[TritonArgument]  # at each launch, in order
    constants: Mapping[str, Constexpr]


def _sizes_in_memory(tensor: Argument) -> tuple[Expression, ...]:
    sizes = tensor.shape or ()
    return (*sizes[:-2], sizes[-1], sizes[-2]) if tensor.is_transposed else sizes


def _row_divisors(variant: Variant) -> dict[str, int]:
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


def _innermost_axes(read: LayoutRead, variant: Variant) -> list[int]:
    """The axes of the tensor that may be the innermost in memory."""
    tensor = variant.signature.arguments.get(read.tensor) or variant.tensors[read.tensor]
    last = len(tensor.shape or ()) - 1
    return [last - 1, last] if tensor.is_transposable else [last - tensor.is_transposed]


def _stride_divisor(read: LayoutRead, variant: Variant) -> int:
    """A strided tensor's outer strides keep its rows aligned."""
    axis = read.axis if read.function == "stride" else 0
    if read.function == "leading_size" or axis in _innermost_axes(read, variant):
        return 1
    return VECTOR_BYTES // variant.tensors[read.tensor].dtype(variant.types).size


def _stride_axes(node: ast.expr, variant: Variant) -> list[ast.expr] | None:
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


def _known_values(variant: Variant) -> dict[str, Any]:
    return variant.known_values(variant.launch_spec.call or ())


def _branches(node: ast.expr, variant: Variant) -> list[ast.expr]:
    """What a conditional, or a stride along a conditional axis, may come to in this variant."""
    match node:
        case ast.Call(func=ast.Name(id="stride"), args=[tensor, ast.IfExp() as axis]):
            return [ast.Call(node.func, [tensor, each], []) for each in _branches(axis, variant)]
        case ast.IfExp():
            try:
                holds = parse(ast.unparse(node.test))(_known_values(variant))
            except ExpressionError:  # it depends on the call
                return _branches(node.body, variant) + _branches(node.orelse, variant)
            return _branches(node.body if holds else node.orelse, variant)
    return [node]


def _divisor(node: ast.expr, variant: Variant, rows: dict[str, int]) -> int:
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
            factors = _stride_axes(node, variant) or []
    return max((_divisor(factor, variant, rows) for factor in factors), default=1)


def _compile_time_value(expression: Expression, variant: Variant) -> Constexpr | None:
    """Its value, if that is the same in every call that the variant takes."""
    known, name = _known_values(variant), expression.bare_name or ""
    if isinstance(known.get(name), str) and name not in (*variant.choices, "target"):
        return Constexpr(dtype=str(known[name]))
    for tensor in variant.signature.tensors if variant.specialized else ():
        if not (tensor.is_strided or tensor.is_transposable):
            with contextlib.suppress(ExpressionError):
                shape = tensor.shape_in(known)
                known[tensor.name] = Layout(shape, is_transposed=tensor.is_transposed)
    try:
        return None if "aligned(" in expression.text else Constexpr(expression(known))
    except ExpressionError:  # it depends on the call
        return None


def _argument(parameter: Parameter, variant: Variant) -> TritonArgument:
    expression = parameter.expression
    argument = TritonArgument(parameter.text, parameter.type)
    for descriptor in declared_descriptors(variant.implementation):
        if descriptor.name == expression.text:
            return argument._replace(descriptor=describe_descriptor(descriptor, variant))
    if parameter.pointee:
        tensor = variant.tensors[expression.text]
        if tensor.is_optional and not variant.options.get(presence_option(tensor.name), True):
            return argument._replace(constant=Constexpr(None), always_constant=True)
        is_workspace = tensor.role == "workspace"  # the runtime aligns those
        divisor = VECTOR_BYTES if variant.hinted or is_workspace else 1
        argument = argument._replace(pointee=parameter.pointee, divisor=divisor)
        return argument._replace(needs_guard=not is_workspace)
    if expression.text in variant.implementation.dynamic:
        return argument
    if _stride_axes(expression.tree, variant) == []:
        return argument._replace(constant=Constexpr(1), always_constant=True)  # it is contiguous
    read = as_layout_read(expression.tree, variant.kernel.signature) if variant.hinted else None
    if read and read.function == "stride" and _innermost_axes(read, variant) == [read.axis]:
        unit = Constexpr(1, guard=f"{read.text} == 1")
        return argument._replace(constant=unit, always_constant=True)
    constant = _compile_time_value(expression, variant)
    if constant and not isinstance(constant.value, int | float):  # None, a dtype or a string
        return argument._replace(constant=constant, always_constant=True)
    if variant.hinted and "int" in parameter.type and (variant.specialized or not constant):
        divisor = _divisor(expression.tree, variant, _row_divisors(variant))
        argument = argument._replace(divisor=divisor)
    return argument._replace(constant=constant)


def launch_arguments(launch: Variant) -> LaunchArguments:
    spec = launch.launch_spec
    call = [_argument(each, launch) for each in call_parameters(launch, "int32", "float32") or ()]
    named = named_parameters(launch, "int32")
    for tensor in (each for each in launch.kernel.signature.tensors if each.is_strided):
        for read in leading_reads(tensor):
            named.setdefault(read.parameter, Parameter(parse(read.text), "int32"))
    for name in launch.specialized:
        named[name] = typed_parameter(parse(name), launch, "int32", "float32")
    by_name = {name: _argument(each, launch) for name, each in named.items()}
    by_name |= zip(spec.keywords, call, strict=False)
    in_order = [] if spec.keywords else call
    scalars = [scalar.name for scalar in launch.kernel.signature.scalars]
    scalars += [named[option].text for option in launch.implementation.dynamic]
    is_named = launch.launch_spec.entry is not None
    return LaunchArguments(launch.symbol, is_named, by_name, in_order, spec.keywords, scalars)
