"""Expands a tensor descriptor into the parameters that a compiled Triton function takes."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from triton.tools.tensor_descriptor import TensorDescriptor

from ..parameters import product_of
from .arguments import TritonArgument

_SWIZZLE_BYTES = (0, 32, 64, 128)


def _flags() -> list[list[str]]:
    """The descriptor's flags: NaN padding, and in later versions rounding to TF32."""
    fields = {field.name for field in dataclasses.fields(TensorDescriptor)}
    return [["0", "bool"]] * len(fields & {"padding", "round_f32_to_tf32"})


def _parameters(text: str, descriptor: Mapping[str, Any], has_tma: bool) -> list[list[str]]:
    """With or without TMA, they start with the tensor, its sizes and its strides."""
    shape = descriptor["shape"]
    strides = [[product_of(shape[axis + 1 :]), "int64"] for axis in range(len(shape))]
    visible = [*([size, "int32"] for size in shape), *strides]
    if has_tma:
        return [[text, "descriptor"], *visible]
    wide = [[size, "int64"] for size in shape]
    return [[descriptor["tensor"], "pointer"], *wide, *strides, *_flags(), *visible]


def expand_descriptors(
    passed: Sequence[TritonArgument], metadata: Any
) -> tuple[dict[str, Any], list[TritonArgument]]:
    """Returns a launch's `parameters` and `descriptors`, and `passed` with their widths."""
    chosen: Iterator[Mapping[str, Any]] = iter(getattr(metadata, "tensordesc_meta", None) or ())
    parameters, descriptors, measured = [], {}, []
    for argument in passed:
        own = [[argument.text, argument.type]]
        if argument.descriptor:
            layout = next(chosen, None)
            own = _parameters(argument.text, argument.descriptor, layout is not None)
            if layout is not None:
                # One copy may be narrower than the block, so as to fit the swizzle.
                box = {"block": layout["block_size"], "swizzle": _SWIZZLE_BYTES[layout["swizzle"]]}
                if argument.text in descriptors:
                    own[0][0] = f"{argument.text} for {argument.parameter}"
                descriptors[own[0][0]] = {**argument.descriptor, **box}
        parameters += own
        measured.append(argument._replace(width=len(own)))
    described = {"parameters": parameters} | ({"descriptors": descriptors} if descriptors else {})
    return described, measured
