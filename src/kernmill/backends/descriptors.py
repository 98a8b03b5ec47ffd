"""Describes TMA descriptors for the manifest, and derives the guards that they need."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from kernmill_runtime.dtypes import DType
from kernmill_runtime.signature import Argument

from ..errors import BuildError
from ..model.spec import Clause
from ..model.strides import offset_range
from ..model.variants import Variant
from .descriptor_options import DescriptorSpec, declared_descriptors
from .launch import texts
from .parameters import elements_of, in_parens, product_of

_ALIGNMENT = 16
_STRIDE_BITS = 40  # of a stride in bytes
MAX_BOX = 256


def _constants(clauses: Sequence[Clause], variant: Variant) -> list[int]:
    known = variant.known_values(clauses)
    values = [clause(known) for clause in clauses]
    for clause, value in zip(clauses, values, strict=True):
        if type(value) is not int or value < 0:
            text = clause.expression.text
            raise BuildError(f"{clause.place}: `{text}` must be a whole number, not {value!r}")
    return values


def _outer_strides(descriptor: DescriptorSpec, dtype: DType) -> list[str]:
    """An axis of length 1 gets a stride that the driver accepts, whichever it has."""
    axes = zip(texts(descriptor.shape), texts(descriptor.strides[:-1]), strict=False)
    least = 8 * _ALIGNMENT // dtype.bits
    return [f"{in_parens(stride)} if {in_parens(size)} > 1 else {least}" for size, stride in axes]


def describe_descriptor(descriptor: DescriptorSpec, variant: Variant) -> dict[str, Any]:
    dtype = variant.tensors[descriptor.tensor].dtype(variant.types)
    shape, strides = texts(descriptor.shape), _outer_strides(descriptor, dtype)
    if dtype.is_packed:  # TMA copies packed values as bytes
        shape[-1] = f"cdiv({shape[-1]}, 2)"
        strides = [f"({stride}) // 2" for stride in strides]
    (swizzle,) = _constants([descriptor.swizzle], variant) if descriptor.swizzle else (0,)
    if swizzle not in (0, 32, 64, 128):
        raise BuildError(f"{descriptor.place}: a swizzle is 0, 32, 64 or 128, not {swizzle}")
    block = [
        size.expression.text if size in descriptor.varying else _constants([size], variant)[0]
        for size in descriptor.block
    ]
    return {
        "tensor": descriptor.tensor,
        "type": dtype.held_in,
        "shape": shape,
        "block": block,
        "swizzle": swizzle,
        **({"strides": strides} if strides else {}),
        **({"windows": texts(descriptor.windows)} if descriptor.windows else {}),
    }


def _dynamic_guards(described: Mapping[str, Any], element_bytes: int) -> Iterator[str]:
    """The driver's limits on the block sizes and the im2col windows that depend on the call."""
    block = described["block"]
    yield from (f"0 < {in_parens(size)} <= {MAX_BOX}" for size in block if isinstance(size, str))
    if isinstance(block[-1], str):
        row = f"{in_parens(block[-1])} * {element_bytes}"
        yield f"{row} % {_ALIGNMENT} == 0"
        if swizzle := described["swizzle"]:
            yield f"{row} <= {swizzle}"
    windows = [*map(in_parens, described.get("windows", ()))]
    for axis in (0, 1) if windows else ():
        size, stride, padding = windows[axis::2]
        # The corners of the region in which windows start are signed bytes.
        yield f"0 <= {padding} <= 128 and -128 <= {padding} - {size} + 1 <= 127"
        yield f"0 < {size} <= min(256, {in_parens(described['shape'][1 + axis])} + 2 * {padding})"
        yield f"0 < {stride} <= 8"


def _stride_guards(descriptor: DescriptorSpec, tensor: Argument, dtype: DType) -> Iterator[str]:
    """The driver's rules for strides. It takes a stride of 0, and axes in any order."""
    axes = [*zip(texts(descriptor.shape), texts(descriptor.strides), strict=True)]
    if axes[-1][1] != "1":
        yield f"{in_parens(axes[-1][0])} == 1 or {in_parens(axes[-1][1])} == 1"
    for stride in _outer_strides(descriptor, dtype):
        yield f"({stride}) % {8 * _ALIGNMENT // dtype.bits} == 0"
        yield f"0 <= ({stride}) < {(8 << _STRIDE_BITS) // dtype.bits}"
    if descriptor.has_own_shape:  # its last element must not lie past the tensor's
        last = " + ".join(f"({in_parens(size)} - 1) * {in_parens(stride)}" for size, stride in axes)
        if tensor.is_strided:
            yield f"{last} <= {offset_range(tensor, 'max({}, 0)')}"
        else:
            yield f"{last} < {elements_of(tensor)}"


def descriptor_guards(variant: Variant) -> list[str]:
    guards = []
    for descriptor in declared_descriptors(variant.implementation):
        tensor = variant.tensors[descriptor.tensor]
        shape = (described := describe_descriptor(descriptor, variant))["shape"]
        if tensor.role != "workspace":  # the runtime aligns workspaces
            guards.append(f"aligned({tensor.name}, {_ALIGNMENT})")
        # Contiguous rows must be aligned. With strides, only a store needs whole units of 16
        # bytes, so that it cannot touch what lies between the rows.
        if shape[1:] and (not descriptor.strides or tensor.role != "input"):
            row = _ALIGNMENT // tensor.dtype(variant.types).size
            guards.append(f"{in_parens(shape[-1])} % {row} == 0")
        guards += [f"0 < {in_parens(size)} < 2 ** 31" for size in shape]  # coordinates are int32
        guards += _dynamic_guards(described, tensor.dtype(variant.types).size)
        if descriptor.strides:
            guards += _stride_guards(descriptor, tensor, tensor.dtype(variant.types))
        elif (viewed := texts(descriptor.shape)) != [size.text for size in tensor.shape or ()]:
            guards.append(f"{product_of(viewed)} <= {elements_of(tensor)}")
    return list(dict.fromkeys(guards))
