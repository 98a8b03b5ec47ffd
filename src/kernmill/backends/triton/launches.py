"""Describes how a compiled Triton function is launched, and with which parameters."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields
from typing import Any

from triton.tools.tensor_descriptor import TensorDescriptor

from ...model.targets import Target
from ..parameters import product_of
from .actions import TritonFunction
from .arguments import Bindings, LaunchArguments, TritonArgument
from .descriptor_rules import alignment_rules
from .overflow import exactness_conditions

_SWIZZLE_BYTES = (0, 32, 64, 128)
# A descriptor's flags: NaN padding, and in later versions of Triton rounding to TF32.
_FLAGS = {"padding", "round_f32_to_tf32"} & {field.name for field in fields(TensorDescriptor)}


def _parameters(text: str, descriptor: Mapping[str, Any], has_tma: bool) -> list[list[str]]:
    """With or without TMA, they start with the tensor, its sizes and its strides."""
    shape = descriptor["shape"]
    contiguous = [product_of(shape[axis + 1 :]) for axis in range(len(shape) - 1)]
    strides = [[stride, "int64"] for stride in (*descriptor.get("strides", contiguous), "1")]
    visible = [*([size, "int32"] for size in shape), *strides]
    if has_tma:
        return [[text, "descriptor"], *visible]
    wide = [[size, "int64"] for size in shape]
    flags = [["0", "bool"] for _ in _FLAGS]
    return [[descriptor["tensor"], "pointer"], *wide, *strides, *flags, *visible]


def _expand_descriptors(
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


def _count_parameters(compiled: Any, target: Target) -> int:
    if target.kind == "nvidia":
        return re.split(r"\.entry\b", compiled.asm["ptx"])[1].partition(")")[0].count(".param")
    return len(re.findall(r"\.value_kind:\s+(?!hidden)\w", compiled.asm["amdgcn"]))


def describe_launch(
    passed: Sequence[TritonArgument], compiled: Any, target: Target
) -> tuple[dict[str, Any], list[TritonArgument]]:
    """Returns the manifest's launch without its grid, and `passed` with their widths."""
    metadata = compiled.metadata
    expanded, measured = _expand_descriptors(passed, metadata)
    hidden = _count_parameters(compiled, target) - len(expanded["parameters"])
    scratch = [getattr(metadata, f"{use}_scratch_size", 0) or 0 for use in ("global", "profile")]
    launch = {
        "symbol": metadata.name,
        **expanded,
        **({"cluster": [str(metadata.num_ctas)]} if metadata.num_ctas > 1 else {}),
        **({"starts_early": True} if getattr(metadata, "launch_pdl", False) else {}),
        **({"cooperative": True} if metadata.launch_cooperative_grid else {}),
        "block": [str(metadata.num_warps * target.warp_size)],
        "shared": str(metadata.shared),
        "scratch": (scratch + [0] * hidden)[:hidden],
    }
    return launch, measured


def describe_function(
    name: str, bindings: Bindings, arguments: LaunchArguments, compiled: Any, target: Target
) -> TritonFunction:
    launch, passed = describe_launch(bindings.passed, compiled, target)
    sizes = [each.type for each in passed if each.text not in arguments.scalars]
    is_wide = "int64" in sizes and "int32" not in sizes
    expressions = {each.parameter: each.text for each in passed}
    conditions = exactness_conditions(compiled.asm["ttir"], expressions) if is_wide else None
    rules = alignment_rules(compiled.asm["ttir"], expressions)
    bindings = bindings._replace(passed=passed)
    guards = [each.guard for each in bindings.constants.values() if each.guard]
    function = TritonFunction(name, bindings, launch, is_wide, conditions)
    return function._replace(alignment_rules=rules, constant_guards=guards)
