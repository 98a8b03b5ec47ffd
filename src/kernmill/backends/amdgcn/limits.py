"""Finds what a kernel uses of an AMD GPU, and checks a launch against the GPU's limits."""

import math
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ...emulator.architectures import ARCHITECTURES, accumulation_of
from ...emulator.code_object import LANES, LDS_BYTES, SCRATCH_BYTES, CodeObject, KernelCode
from ...model.variants import Variant
from ..launch import (
    MAX_THREADS,
    needs_guard,
    over_limit,
    over_registers,
    shared_memory_guard,
    texts,
    thread_guard,
)
from ..parameters import in_parens
from .metadata_checks import AmdLaunch

_SIMDS = 4
_SGPRS_PER_SIMD, _SGPR_STEP, _LDS_STEP = 800, 16, 512
_MAX_SGPRS, _MAX_VGPRS = 102, 256
_DESCRIPTOR = re.compile(r"(?s)\.amdhsa_kernel\b(.*?)\.end_amdhsa_kernel")
_OUT_OF_RANGE = re.compile(
    r"error: .*(?:out of range|should be in range).*\n\s*\.amdhsa_(next_free_[sv]gpr|accum_offset)"
)


class AmdKernel(NamedTuple):
    """What an assembled kernel uses, and the blocks that it allows."""

    sgprs: int
    symbol: str
    lds: int
    scratch: int
    registers: int
    register_bound: int  # the most threads that a compute unit has registers for
    bound: int  # the most threads that its metadata allows
    block: Sequence[int] | None  # the block size that its metadata requires, if any


def _waves_by_registers(code: CodeObject, kernel: KernelCode) -> int:
    """The waves per compute unit."""
    scalars = _SGPR_STEP * math.ceil((kernel.registers.scalar + 1) / _SGPR_STEP)
    gpu = ARCHITECTURES[code.architecture]
    by_vectors = gpu.vector_rows // kernel.registers.rows
    return _SIMDS * min(gpu.wave_slots, by_vectors, _SGPRS_PER_SIMD // scalars)


def resources_of(
    code: CodeObject, kernel: KernelCode, block: Sequence[int] | None, dynamic_lds: int
) -> dict[str, Any]:
    """Without a `block`, the occupancy is for the largest block that the kernel allows."""
    metadata, descriptor = kernel.metadata, kernel.descriptor
    found = {
        "vgprs": metadata[".vgpr_count"],
        "agprs": metadata.get(".agpr_count", 0),
        "sgprs": metadata[".sgpr_count"],
        "spilled": metadata.get(".vgpr_spill_count", 0) + metadata.get(".sgpr_spill_count", 0),
        "stack": descriptor.scratch_bytes,
        "shared": descriptor.lds_bytes,
    }
    if not code.architecture:
        return found
    waves = math.ceil(math.prod(block or [metadata[".max_flat_workgroup_size"]]) / LANES)
    workgroups = _waves_by_registers(code, kernel) // waves
    if lds := descriptor.lds_bytes + dynamic_lds:
        workgroups = min(workgroups, LDS_BYTES // (lds + -lds % _LDS_STEP))
    # A hand-written count in the metadata need not be what the descriptor allocates.
    vgprs = kernel.registers.vector
    return found | {"vgprs": vgprs, "occupancy": math.ceil(workgroups * waves / _SIMDS)}


def declared_excess(code: str, target: str) -> str | None:
    """Rejects a descriptor with too many registers, before the assembler reports every use."""
    if ".if" in code:  # the descriptor may be in a branch that is skipped
        return None
    files = accumulation_of(target)
    for descriptor in _DESCRIPTOR.findall(code):
        numbers = {k: int(n) for k, n in re.findall(r"(?m)\.amdhsa_(\w+)\s+(\d+)\s*$", descriptor)}
        total = numbers.get("next_free_vgpr", 0)
        vector = numbers.get("accum_offset", min(total, 256) if files == "unified" else total)
        for wanted, most, kind in (
            (vector, _MAX_VGPRS, "VGPRs or AGPRs" if files == "separate" else "VGPRs"),
            (total - vector, _MAX_VGPRS, "AGPRs"),
            (numbers.get("next_free_sgpr", 0), _MAX_SGPRS, "SGPRs"),
        ):
            if wanted > most:
                return f"needs {wanted} {kind}, and {target} has {most}"
    return None


def reported_excess(output: str, target: str) -> str | None:
    """Rejects too many registers whose count is an expression that only the assembler knows."""
    if found := _OUT_OF_RANGE.search(output):
        return f"needs more {'SGPRs' if 'sgpr' in found[1] else 'VGPRs'} than {target} has"
    return None


def declared_sgprs(code: str) -> dict[str, int]:
    """Each kernel's exact SGPR count, which a binary rounds. An .if may choose among several."""
    counts: dict[str, int] = {}
    for descriptor in _DESCRIPTOR.findall(code):
        for count in re.findall(r"(?m)\.amdhsa_next_free_sgpr\s+(\d+)\s*$", descriptor):
            name = descriptor.split()[0]
            counts[name] = max(counts.get(name, 0), int(count))
    return counts


def describe(code: CodeObject, kernel: KernelCode, sgprs: int) -> AmdKernel:
    return AmdKernel(
        sgprs=sgprs,
        symbol=kernel.name,
        lds=kernel.descriptor.lds_bytes,
        scratch=kernel.descriptor.scratch_bytes,
        registers=kernel.registers.rows
        // (2 if accumulation_of(code.architecture) == "separate" else 1),
        register_bound=LANES * _waves_by_registers(code, kernel),
        bound=kernel.metadata[".max_flat_workgroup_size"],
        block=kernel.metadata.get(".reqd_workgroup_size"),
    )


def rejections(expected: AmdLaunch, kernel: AmdKernel, target: str) -> Iterator[str]:
    block = expected.block
    threads, lds = math.prod(block or [1]), expected.shared + kernel.lds
    yield from over_limit(lds, LDS_BYTES, "bytes of LDS", target)
    yield from over_limit(kernel.scratch, SCRATCH_BYTES, "bytes of scratch", target)
    yield from over_limit(threads, MAX_THREADS, "threads in a block", target)
    if threads > kernel.bound:
        yield f"needs {threads} threads in a block, and its metadata allows {kernel.bound}"
    yield from over_registers(threads, kernel.registers, kernel.register_bound, target)
    if block and kernel.block and [*block, 1, 1][:3] != kernel.block:
        yield f"needs a block of {block}, and its metadata requires {kernel.block}"


def guards(launch: Variant, kernel: AmdKernel) -> Iterator[str]:
    yield from thread_guard(launch, min(MAX_THREADS, kernel.bound, kernel.register_bound))
    if needs_guard(block := launch.launch_spec.block, launch):
        required = zip([*texts(block), "1", "1"], kernel.block or (), strict=False)
        yield from (f"{in_parens(axis)} == {size}" for axis, size in required)
    yield from shared_memory_guard(launch, LDS_BYTES - kernel.lds)
