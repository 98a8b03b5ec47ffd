"""Describes a CUDA launch for the manifest, and checks it against the limits of the GPU."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ...errors import BuildError
from ...model.spec import Implementation
from ...model.targets import Target
from ...model.variants import Variant
from ..descriptor_options import declared_descriptors
from ..descriptors import MAX_BOX, describe_descriptor
from ..launch import (
    MAX_THREADS,
    check_expressions,
    constant_sizes,
    describe_launch,
    dynamic_shared,
    needs_guard,
    over_limit,
    over_registers,
    shared_memory_guard,
    texts,
    thread_guard,
)
from ..parameters import c_parameters, entry_expression, in_parens, product_of
from .functions import CudaFunction, CudaLaunch
from .layouts import CudaConstant, Layout, describe_packed
from .options import CudaOptions
from .unit import constants_of, cuda_type

_MAX_DEPTH = 64  # of a block
_MAX_CLUSTER = 16
# Each of an SM's four partitions has this many registers, and allocates them by the warp.
_REGISTERS_PER_PARTITION = 16384
_REGISTER_STEP = 8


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


def describe(launch: Variant, function: CudaFunction, layouts: Sequence[Layout]) -> dict[str, Any]:
    optional = {
        "cluster": cluster_of(launch, function),
        "descriptors": descriptors_of(launch),
        "starts_early": function.starts_early,
        "cooperative": function.is_cooperative,
    }
    present = {key: value for key, value in optional.items() if value}
    return (
        describe_launch(launch, function.symbol)
        | present
        | (describe_packed(layouts) if layouts else {})
    )


def expected_constants(variant: Variant) -> list[CudaConstant]:
    return [
        CudaConstant(name, composite, [each.to_json() for each in parameters])
        for name, composite, parameters in constants_of(variant)
    ]


def describe_fill(variant: Variant, name: str, layout: Layout) -> tuple[dict[str, Any], list[str]]:
    """A `__constant__` variable as the manifest holds it, and the guards that it needs."""
    fill = {"symbol": layout.symbol, "bytes": layout.size}
    if layout.tensor is None:
        return fill | describe_packed([layout]), []
    tensor = variant.tensors[layout.tensor]
    dtype = tensor.dtype(variant.types)
    is_plain = not (tensor.is_strided or tensor.is_transposable or dtype.is_packed)
    if tensor.role not in ("input", "update") or not is_plain:
        raise BuildError(
            f"{variant.implementation.place}: {name} cannot be filled from {tensor.name}; that "
            "takes an input or an update that is not strided, transposable or int4"
        )
    guard = f"numel({tensor.name}) <= {layout.size // dtype.size}"
    return fill | {"tensor": tensor.name, "type": dtype.name}, [guard]


def expected_launch(launch: Variant) -> CudaLaunch:
    """What the config says of a launch, to check its compiled function against."""
    spec = launch.launch_spec
    check_expressions(launch)
    shared = dynamic_shared(launch)
    grid = [constant_sizes([axis], launch, 0) for axis in spec.grid]
    return CudaLaunch(
        entry=entry_expression(launch, cuda_type),
        parameters=[parameter.to_json() for parameter in c_parameters(launch)],
        block=constant_sizes(spec.block, launch, 1),
        grid=[*(axis[0] if axis else None for axis in grid), 1, 1][:3],
        shared=shared,
        has_shared=spec.shared is not None,
        cluster=constant_sizes(spec.cluster, launch, 1),
        has_descriptors=bool(descriptors_of(launch)),
        may_start_early=may_start_early(launch.implementation) and not spec.cooperative,
        composites=spec.composites,
        cooperative=spec.cooperative,
    )


def without_clusters(target: Target) -> str:
    return f"needs clusters, and {target.name} has none"


def missing_feature(expected: CudaLaunch, target: Target) -> str | None:
    """Why the variant is rejected before it is compiled, if it is."""
    if not target.has_clusters and expected.has_descriptors:
        return f"needs TMA for its descriptors, and {target.name} has none"
    if not target.has_clusters and math.prod(expected.cluster or ()) > 1:
        return without_clusters(target)
    return None


def _threads_by_registers(function: CudaFunction) -> int:
    each = _REGISTER_STEP * math.ceil(max(function.registers, 1) / _REGISTER_STEP)
    return int(4 * 32 * (_REGISTERS_PER_PARTITION // (32 * each)))


def rejections(expected: CudaLaunch, function: CudaFunction, target: Target) -> Iterator[str]:
    block = expected.block or [1]
    threads, shared = math.prod(block), expected.shared + function.shared
    yield from over_limit(shared, target.shared_bytes, "bytes of shared memory", target.name)
    yield from over_limit(threads, MAX_THREADS, "threads in a block", target.name)
    if block[2:] and block[2] > _MAX_DEPTH:
        yield f"needs a block {block[2]} threads deep, and {target.name} has {_MAX_DEPTH}"
    if threads > (function.bound or MAX_THREADS):
        yield f"needs {threads} threads in a block, and its launch bounds are {function.bound}"
    room = _threads_by_registers(function)
    yield from over_registers(threads, function.registers, room, target.name)
    blocks = math.prod(expected.cluster or function.cluster)
    yield from over_limit(blocks, _MAX_CLUSTER, "blocks in a cluster", target.name)


def guards(launch: Variant, function: CudaFunction) -> Iterator[str]:
    spec, target = launch.launch_spec, launch.target
    threads = min(MAX_THREADS, function.bound or MAX_THREADS, _threads_by_registers(function))
    yield from thread_guard(launch, threads)
    if needs_guard(spec.block[2:], launch):
        yield f"{product_of(texts(spec.block[2:]))} <= {_MAX_DEPTH}"
    yield from shared_memory_guard(launch, target.shared_bytes - function.shared)
    if needs_guard(spec.cluster, launch):
        blocks = _MAX_CLUSTER if target.has_clusters else 1
        yield f"0 < {product_of(texts(spec.cluster))} <= {blocks}"
    for axis, size in enumerate(cluster_of(launch, function)):
        grid, cluster = spec.grid[axis : axis + 1], spec.cluster[axis : axis + 1]
        if size not in ("1", *texts(grid)) and needs_guard([*grid, *cluster], launch):
            yield f"{product_of(texts(grid))} % {in_parens(size)} == 0"
