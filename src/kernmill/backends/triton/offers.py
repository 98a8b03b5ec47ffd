"""What a variant can pass to a Triton function, and what a hinted variant may assume of each.

Only the worker sees the function's parameters, so it chooses among these offers.
"""

import ast
from typing import Any

from kernmill_runtime.dtypes import find_dtype
from kernmill_runtime.errors import ExpressionError
from kernmill_runtime.signature import presence_option, type_names

from ...variants import Variant
from ..descriptors import describe_descriptor
from ..parameters import Parameter, call_parameters, elements_of, named_parameters

# The widest access that a thread makes. Hints exist to let the compiler use it.
VECTOR_BYTES = 16


def _row_divisors(variant: Variant) -> dict[str, int]:
    """For each innermost size, the multiple that keeps every row of its tensors aligned."""
    divisors: dict[str, int] = {}
    for tensor in variant.kernel.signature.given(variant.options).tensors:
        if tensor.shape and tensor.shape[-1].names:
            size, elements = (
                tensor.shape[-1].text,
                8 * VECTOR_BYTES // tensor.dtype(variant.types).bits,
            )
            divisors[size] = max(divisors.get(size, 1), elements)
    return divisors


def _stride_axes(node: ast.expr, variant: Variant) -> list[ast.expr] | None:
    """The sizes whose product a `stride(x, i)` or a `numel(x)` is."""
    match node:
        case ast.Call(func=ast.Name(id="stride" | "numel"), args=[ast.Name(id=name), *rest]):
            tensor = variant.tensors.get(name)
            axis = ast.unparse(rest[0]) if rest else None
            if tensor and tensor.shape and (axis is None or axis.removeprefix("-").isdigit()):
                first = 0 if axis is None else int(axis) % len(tensor.shape) + 1
                return [size.tree for size in tensor.shape[first:]]
    return None


def _divisor(node: ast.expr, variant: Variant, rows: dict[str, int]) -> int:
    if (text := ast.unparse(node)) in rows:
        return rows[text]
    match node:
        case ast.BinOp(left=left, op=ast.Mult(), right=right):
            factors = [left, right]
        case ast.Call(func=ast.Name(id=name), args=[inner]) if find_dtype(name):
            factors = [inner]
        case _:
            factors = _stride_axes(node, variant) or []
    return max((_divisor(factor, variant, rows) for factor in factors), default=1)


def _offer(parameter: Parameter, variant: Variant) -> dict[str, Any]:
    expression = parameter.expression
    offer: dict[str, Any] = {"text": expression.text, "type": parameter.type, "divisor": 1}
    for descriptor in variant.implementation.descriptors:
        if descriptor.name == expression.text:
            return offer | {"descriptor": describe_descriptor(descriptor, variant)}
    if parameter.pointee:
        tensor = variant.tensors[expression.text]
        if tensor.is_optional and not variant.options[presence_option(tensor.name)]:
            return offer | {"value": None, "always_constant": True}
        if tensor.role == "workspace":  # the runtime aligns it
            return offer | {"pointee": parameter.pointee, "divisor": VECTOR_BYTES, "is_sure": True}
        return offer | {"pointee": parameter.pointee, "divisor": VECTOR_BYTES * variant.hinted or 1}
    if _stride_axes(expression.tree, variant) == []:
        return offer | {"value": 1, "always_constant": True}  # tensors are contiguous
    if expression.text in variant.types:
        return offer | {"dtype": variant.types[expression.text], "always_constant": True}
    try:
        known = variant.constants(variant.implementation.call or ()) | type_names(variant.types)
        return offer | {"value": expression(known)}
    except ExpressionError:  # it depends on the call
        if variant.hinted and "int" in parameter.type:
            offer["divisor"] = _divisor(expression.tree, variant, _row_divisors(variant))
        return offer


def offers(variant: Variant) -> dict[str, Any]:
    call = call_parameters(variant, "int32", "float32")
    return {
        "by name": {
            p.expression.text: _offer(p, variant) for p in named_parameters(variant, "int32")
        },
        "in order": None if call is None else [_offer(p, variant) for p in call],
        "elements": [elements_of(tensor) for tensor in variant.tensors.values()],
        "scalars": [scalar.name for scalar in variant.kernel.signature.scalars],
    }
