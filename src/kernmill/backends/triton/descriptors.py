"""How a compiled Triton function takes a tensor descriptor. Runs in a worker."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from triton.tools.tensor_descriptor import TensorDescriptor

from ..parameters import product_of
from .function import Binding

_SWIZZLE_BYTES = (0, 32, 64, 128)


def _flags() -> list[list[str]]:
    """For NaN as the padding, and in later versions for rounding to TF32."""
    fields = {field.name for field in dataclasses.fields(TensorDescriptor)}
    return [["0", "bool"]] * len(fields & {"padding", "round_f32_to_tf32"})


def _parameters(binding: Binding, has_tma: bool) -> list[list[str]]:
    """Either way they start with the tensor, its sizes and its strides."""
    descriptor = binding["descriptor"]
    shape = descriptor["shape"]
    strides = [[product_of(shape[axis + 1 :]), "int64"] for axis in range(len(shape))]
    visible = [*([size, "int32"] for size in shape), *strides]
    if has_tma:
        return [[binding["text"], "descriptor"], *visible]
    wide = [[size, "int64"] for size in shape]
    return [[descriptor["tensor"], "pointer"], *wide, *strides, *_flags(), *visible]


def spell_out(passed: Sequence[Binding], metadata: Any) -> dict[str, Any]:
    """A launch's `parameters`, and any `descriptors`. Notes in each binding how many it has."""
    chosen: Iterator[Mapping[str, Any]] = iter(getattr(metadata, "tensordesc_meta", None) or ())
    parameters, descriptors = [], {}
    for binding in passed:
        if "descriptor" not in binding:
            parameters.append([binding["text"], binding["type"]])
            continue
        layout = next(chosen, None)
        parameters += (own := _parameters(binding, layout is not None))
        binding["count"] = len(own)
        if layout is not None:
            # One copy may be narrower than the block, so as to fit the swizzle.
            box = {"block": layout["block_size"], "swizzle": _SWIZZLE_BYTES[layout["swizzle"]]}
            name = binding["text"]
            if name in descriptors:
                name = parameters[-len(own)][0] = f"{name} for {binding['name']}"
            descriptors[name] = binding["descriptor"] | box
    return {"parameters": parameters} | ({"descriptors": descriptors} if descriptors else {})
