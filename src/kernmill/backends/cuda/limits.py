"""What a launch asks of a GPU. Past a limit that is known now, a variant is rejected; where it
depends on the call, the limit becomes a guard."""

import math
from collections.abc import Iterator, Sequence

from ...model.spec import Clause
from ...model.targets import Target
from ...model.variants import Variant
from ..geometry import check_numbers, fixed, needs_a_guard
from ..parameters import bracketed, c_parameters, product_of, spelled_entry
from .functions import CudaFunction, CudaLaunch
from .launches import cluster_of, descriptors_of, may_start_early
from .unit import cuda_type

_MAX_THREADS = 1024
_MAX_DEPTH = 64  # of a block
_MAX_CLUSTER = 16
# Each of a multiprocessor's four parts has this many registers, and gives them out by the warp.
_REGISTERS_OF_A_PART = 16384
_REGISTER_STEP = 8


def demands(launch: Variant) -> CudaLaunch:
    """All of a launch that its compiled function is checked against."""
    own = launch.launch_spec
    check_numbers(launch)
    shared = fixed([own.shared] if own.shared else [], launch, 0)
    grid = [fixed([axis], launch, 0) for axis in own.grid]
    return CudaLaunch(
        entry=spelled_entry(launch, cuda_type),
        parameters=[parameter.to_json() for parameter in c_parameters(launch)],
        block=fixed(own.block, launch, 1),
        grid=[*(axis[0] if axis else None for axis in grid), 1, 1][:3],
        shared=sum(shared or ()),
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


def _most_threads(function: CudaFunction) -> int:
    return min(_MAX_THREADS, function.bound or _MAX_THREADS, _threads_by_registers(function))


def rejections(demanded: CudaLaunch, function: CudaFunction, target: Target) -> Iterator[str]:
    block = demanded.block or [1]
    threads, shared = math.prod(block), demanded.shared + function.shared
    if shared > (room := target.shared_bytes):
        yield f"needs {shared:,} bytes of shared memory, and {target.name} has {room:,}"
    if threads > _MAX_THREADS:
        yield f"needs {threads:,} threads in a block, and {target.name} has {_MAX_THREADS:,}"
    if block[2:] and block[2] > _MAX_DEPTH:
        yield f"needs a block {block[2]} threads deep, and {target.name} has {_MAX_DEPTH}"
    if threads > (function.bound or _MAX_THREADS):
        yield f"needs {threads} threads in a block, and its launch bounds are {function.bound}"
    if threads > (most := _threads_by_registers(function)):
        yield (
            f"needs {threads} threads of {function.registers} registers each, "
            f"and {target.name} has room for {most}"
        )
    if (blocks := math.prod(demanded.cluster or function.cluster)) > _MAX_CLUSTER:
        yield f"needs {blocks} blocks in a cluster, and {target.name} has {_MAX_CLUSTER}"


def _limits(launch: Variant, function: CudaFunction) -> Iterator[tuple[Sequence[Clause], str]]:
    own = launch.launch_spec
    threads = product_of(axis.expression.text for axis in own.block)
    yield own.block, f"0 < {threads} <= {_most_threads(function)}"
    yield own.block[2:], f"{product_of(a.expression.text for a in own.block[2:])} <= {_MAX_DEPTH}"
    if own.shared:
        room = launch.target.shared_bytes - function.shared
        yield [own.shared], f"0 <= {bracketed(own.shared.expression.text)} <= {room}"
    blocks = product_of(axis.expression.text for axis in own.cluster)
    yield own.cluster, f"0 < {blocks} <= {_MAX_CLUSTER if launch.target.has_clusters else 1}"
    for axis, size in enumerate(cluster_of(launch, function)):
        grid = own.grid[axis : axis + 1]
        if size not in ("1", *(each.expression.text for each in grid)):
            count = product_of(each.expression.text for each in grid)
            yield [*grid, *own.cluster[axis : axis + 1]], f"{count} % {bracketed(size)} == 0"


def guards(launch: Variant, function: CudaFunction) -> Iterator[str]:
    return (guard for clauses, guard in _limits(launch, function) if needs_a_guard(clauses, launch))
