"""What a launch asks of a GPU. Past a limit that is known now, a variant is rejected; where it
depends on the call, the limit becomes a guard."""

import math
from collections.abc import Iterator

from ...model.targets import Target
from ...model.variants import Variant
from ..launch import (
    MAX_THREADS,
    check_numbers,
    dynamic_shared_bytes,
    fixed,
    needs_a_guard,
    over_limit,
    over_registers,
    shared_memory_guard,
    texts,
    thread_guard,
)
from ..parameters import bracketed, c_parameters, product_of, spelled_entry
from .functions import CudaFunction, CudaLaunch
from .launches import cluster_of, descriptors_of, may_start_early
from .unit import cuda_type

_MAX_DEPTH = 64  # of a block
_MAX_CLUSTER = 16
# Each of a multiprocessor's four parts has this many registers, and gives them out by the warp.
_REGISTERS_OF_A_PART = 16384
_REGISTER_STEP = 8


def demands(launch: Variant) -> CudaLaunch:
    """All of a launch that its compiled function is checked against."""
    own = launch.launch_spec
    check_numbers(launch)
    shared = dynamic_shared_bytes(launch)
    grid = [fixed([axis], launch, 0) for axis in own.grid]
    return CudaLaunch(
        entry=spelled_entry(launch, cuda_type),
        parameters=[parameter.to_json() for parameter in c_parameters(launch)],
        block=fixed(own.block, launch, 1),
        grid=[*(axis[0] if axis else None for axis in grid), 1, 1][:3],
        shared=shared,
        has_shared=own.shared is not None,
        cluster=fixed(own.cluster, launch, 1),
        has_descriptors=bool(descriptors_of(launch)),
        may_start_early=may_start_early(launch.implementation),
    )


def without_clusters(target: Target) -> str:
    return f"needs clusters, and {target.name} has none"


def lack(demanded: CudaLaunch, target: Target) -> str | None:
    """Why no compiler need be asked."""
    if not target.has_clusters and demanded.has_descriptors:
        return f"needs TMA for its descriptors, and {target.name} has none"
    if not target.has_clusters and math.prod(demanded.cluster or ()) > 1:
        return without_clusters(target)
    return None


def _threads_by_registers(function: CudaFunction) -> int:
    each = _REGISTER_STEP * math.ceil(max(function.registers, 1) / _REGISTER_STEP)
    return int(4 * 32 * (_REGISTERS_OF_A_PART // (32 * each)))


def rejections(demanded: CudaLaunch, function: CudaFunction, target: Target) -> Iterator[str]:
    block = demanded.block or [1]
    threads, shared = math.prod(block), demanded.shared + function.shared
    yield from over_limit(shared, target.shared_bytes, "bytes of shared memory", target.name)
    yield from over_limit(threads, MAX_THREADS, "threads in a block", target.name)
    if block[2:] and block[2] > _MAX_DEPTH:
        yield f"needs a block {block[2]} threads deep, and {target.name} has {_MAX_DEPTH}"
    if threads > (function.bound or MAX_THREADS):
        yield f"needs {threads} threads in a block, and its launch bounds are {function.bound}"
    room = _threads_by_registers(function)
    yield from over_registers(threads, function.registers, room, target.name)
    blocks = math.prod(demanded.cluster or function.cluster)
    yield from over_limit(blocks, _MAX_CLUSTER, "blocks in a cluster", target.name)


def guards(launch: Variant, function: CudaFunction) -> Iterator[str]:
    own, target = launch.launch_spec, launch.target
    threads = min(MAX_THREADS, function.bound or MAX_THREADS, _threads_by_registers(function))
    yield from thread_guard(launch, threads)
    if needs_a_guard(own.block[2:], launch):
        yield f"{product_of(texts(own.block[2:]))} <= {_MAX_DEPTH}"
    yield from shared_memory_guard(launch, target.shared_bytes - function.shared)
    if needs_a_guard(own.cluster, launch):
        blocks = _MAX_CLUSTER if target.has_clusters else 1
        yield f"0 < {product_of(texts(own.cluster))} <= {blocks}"
    for axis, size in enumerate(cluster_of(launch, function)):
        grid, cluster = own.grid[axis : axis + 1], own.cluster[axis : axis + 1]
        if size not in ("1", *texts(grid)) and needs_a_guard([*grid, *cluster], launch):
            yield f"{product_of(texts(grid))} % {bracketed(size)} == 0"
