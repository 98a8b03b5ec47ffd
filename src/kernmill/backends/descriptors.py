"""TMA descriptors as a manifest has them, and what they ask of a call."""

from collections.abc import Sequence
from typing import Any

from kernmill_runtime.signature import type_names

from ..config.spec import Clause, Descriptor
from ..errors import BuildError
from ..variants import Variant
from .parameters import bracketed, elements_of, product_of

_ALIGNMENT = 16


def _constants(clauses: Sequence[Clause], variant: Variant) -> list[int]:
    known = variant.constants(clauses) | type_names(variant.types)
    values = [clause(known) for clause in clauses]
    for clause, value in zip(clauses, values, strict=True):
        if type(value) is not int or value < 0:
            text = clause.expression.text
            raise BuildError(f"{clause.place}: `{text}` must be a whole number, not {value!r}")
    return values


def describe_descriptor(descriptor: Descriptor, variant: Variant) -> dict[str, Any]:
    dtype = variant.tensors[descriptor.tensor].dtype(variant.types)
    shape = [size.expression.text for size in descriptor.shape]
    if dtype.is_packed:  # it is moved as the bytes that hold it
        shape[-1] = f"cdiv({shape[-1]}, 2)"
    (swizzle,) = _constants([descriptor.swizzle], variant) if descriptor.swizzle else (0,)
    if swizzle not in (0, 32, 64, 128):
        raise BuildError(f"{descriptor.place}: a swizzle is 0, 32, 64 or 128, not {swizzle}")
    return {
        "tensor": descriptor.tensor,
        "type": dtype.held_in,
        "shape": shape,
        "block": _constants(descriptor.block, variant),
        "swizzle": swizzle,
    }


def descriptor_guards(variant: Variant) -> list[str]:
    guards = []
    for descriptor in variant.implementation.descriptors:
        tensor = variant.tensors[descriptor.tensor]
        shape = describe_descriptor(descriptor, variant)["shape"]
        if tensor.role != "workspace":  # the runtime aligns those
            guards.append(f"aligned({tensor.name}, {_ALIGNMENT})")
        if shape[1:]:
            row = _ALIGNMENT // tensor.dtype(variant.types).size
            guards.append(f"{bracketed(shape[-1])} % {row} == 0")
        guards += [f"0 < {bracketed(size)} < 2 ** 31" for size in shape]  # coordinates are int32
        viewed = [size.expression.text for size in descriptor.shape]
        if viewed != [size.text for size in tensor.shape or ()]:
            guards.append(f"{product_of(viewed)} <= {elements_of(tensor)}")
    return list(dict.fromkeys(guards))
