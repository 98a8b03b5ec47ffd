"""Describes one launch of a CUDA variant for the manifest."""

from collections.abc import Mapping
from typing import Any

from ...errors import BuildError
from ...model.spec import Implementation
from ...model.variants import Variant
from ..descriptor_options import declared_descriptors
from ..descriptors import MAX_BOX, describe_descriptor
from ..launch import describe_launch, texts
from ..parameters import c_parameters
from .functions import CudaFunction
from .options import CudaOptions


def _check_box(descriptor: Mapping[str, Any], element_bytes: int, place: str) -> None:
    """The driver would refuse these blocks without giving a reason."""
    block, swizzle = descriptor["block"], descriptor["swizzle"]
    if not all(0 < size <= MAX_BOX for size in block if isinstance(size, int)):
        raise BuildError(f"{place}: a descriptor's block has sizes of 1 to {MAX_BOX}, not {block}")
    if isinstance(block[-1], str):  # the guards check a size that depends on the call
        return
    if (row := block[-1] * element_bytes) % 16:
        raise BuildError(f"{place}: a row of the block has {row} bytes, not a multiple of 16")
    if 0 < swizzle < row:
        raise BuildError(f"{place}: a row of the block has {row} bytes, more than its swizzle")


def descriptors_of(launch: Variant) -> dict[str, Any]:
    passed = {each.expression.text for each in c_parameters(launch) if each.type == "descriptor"}
    descriptors = {}
    for each in declared_descriptors(launch.implementation):
        if each.name in passed:
            descriptors[each.name] = describe_descriptor(each, launch)
            size = launch.tensors[each.tensor].dtype(launch.types).size
            _check_box(descriptors[each.name], size, each.place)
    return descriptors


def cluster_of(launch: Variant, function: CudaFunction) -> list[str]:
    return texts(launch.launch_spec.cluster) or [*map(str, function.cluster)]


def may_start_early(implementation: Implementation) -> bool:
    """Off by default for plain sources, which may wait only when their own launcher asks."""
    if (chosen := CudaOptions.of(implementation).starts_early) is None:
        return all(source.endswith(".j2") for source in implementation.sources)
    return chosen


def describe_cuda_launch(launch: Variant, function: CudaFunction) -> dict[str, Any]:
    optional = {
        "cluster": cluster_of(launch, function),
        "descriptors": descriptors_of(launch),
        "starts_early": function.starts_early,
    }
    present = {key: value for key, value in optional.items() if value}
    return describe_launch(launch, function.symbol) | present
