"""How a compiled Triton function takes a tensor descriptor. Runs in a worker."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from triton.tools.tensor_descriptor import TensorDescriptor

from ..parameters import product_of
from .arguments import Offer

_SWIZZLE_BYTES = (0, 32, 64, 128)


def _flags() -> list[list[str]]:
    """For NaN as the padding, and in later versions for rounding to TF32."""
    fields = {field.name for field in dataclasses.fields(TensorDescriptor)}
    return [["0", "bool"]] * len(fields & {"padding", "round_f32_to_tf32"})


def _parameters(text: str, descriptor: Mapping[str, Any], has_tma: bool) -> list[list[str]]:
    """Either way they start with the tensor, its sizes and its strides."""
    shape = descriptor["shape"]
    strides = [[product_of(shape[axis + 1 :]), "int64"] for axis in range(len(shape))]
    visible = [*([size, "int32"] for size in shape), *strides]
    if has_tma:
        return [[text, "descriptor"], *visible]
    wide = [[size, "int64"] for size in shape]
    return [[descriptor["tensor"], "pointer"], *wide, *strides, *_flags(), *visible]


def spell_out(passed: Sequence[Offer], metadata: Any) -> tuple[dict[str, Any], list[Offer]]:
    """Returns a launch's `parameters` and any `descriptors`, and the offers with their widths."""
    chosen: Iterator[Mapping[str, Any]] = iter(getattr(metadata, "tensordesc_meta", None) or ())
    parameters, descriptors, measured = [], {}, []
    for offer in passed:
        own = [[offer.text, offer.type]]
        if offer.descriptor:
            layout = next(chosen, None)
            own = _parameters(offer.text, offer.descriptor, layout is not None)
            if layout is not None:
                # One copy may be narrower than the block, so as to fit the swizzle.
                box = {"block": layout["block_size"], "swizzle": _SWIZZLE_BYTES[layout["swizzle"]]}
                if offer.text in descriptors:
                    own[0][0] = f"{offer.text} for {offer.parameter}"
                descriptors[own[0][0]] = {**offer.descriptor, **box}
        parameters += own
        measured.append(offer._replace(width=len(own)))
    described = {"parameters": parameters} | ({"descriptors": descriptors} if descriptors else {})
    return described, measured
