"""Finds what a kernel uses of an AMD GPU, and checks a launch against the GPU's limits."""

import math
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ...emulator.architectures import ARCHITECTURES, accumulation_of, is_gfx10
from ...emulator.code_object import (
    GFX10_SGPRS,
    LANES,
    LDS_BYTES,
    SCRATCH_BYTES,
    CodeObject,
    KernelCode,
    bits,
)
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

_SGPRS_PER_SIMD, _SGPR_STEP = 800, 16
_GFX10_ROW_STEP = 8  # registers of 64 lanes, or 16 of 32 lanes
_WGP_MODE_BIT = 29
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


class _ComputeUnit(NamedTuple):
    """The part of a GPU that a workgroup runs on."""

    simds: int
    lds_bytes: int
    lds_step: int  # the LDS is allocated in multiples of this


def _compute_unit(code: CodeObject, kernel: KernelCode) -> _ComputeUnit:
    """GFX10 has two SIMDs in each, and by default joins two in a workgroup processor."""
    if not is_gfx10(code.architecture):
        return _ComputeUnit(4, LDS_BYTES, 512)
    joined = 2 if bits(kernel.descriptor.resources1, _WGP_MODE_BIT) else 1
    return _ComputeUnit(2 * joined, LDS_BYTES * joined, 1024)


def _waves_by_registers(code: CodeObject, kernel: KernelCode) -> int:
    """The waves per compute unit."""
    gpu, rows = ARCHITECTURES[code.architecture], kernel.registers.rows
    if is_gfx10(code.architecture):  # it has SGPRs for every wave slot
        rows = rows * kernel.descriptor.lanes // LANES
        waves = gpu.vector_rows // (rows + -rows % _GFX10_ROW_STEP)
    else:
        scalars = _SGPR_STEP * math.ceil((kernel.registers.scalar + 1) / _SGPR_STEP)
        waves = min(gpu.vector_rows // rows, _SGPRS_PER_SIMD // scalars)
    return _compute_unit(code, kernel).simds * min(gpu.wave_slots, waves)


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
    threads = math.prod(block or [metadata[".max_flat_workgroup_size"]])
    waves, unit = math.ceil(threads / descriptor.lanes), _compute_unit(code, kernel)
    workgroups = _waves_by_registers(code, kernel) // waves
    if lds := descriptor.lds_bytes + dynamic_lds:
        workgroups = min(workgroups, unit.lds_bytes // (lds + -lds % unit.lds_step))
    # A hand-written count in the metadata need not be what the descriptor allocates.
    vgprs = kernel.registers.vector
    return found | {"vgprs": vgprs, "occupancy": math.ceil(workgroups * waves / unit.simds)}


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
            (
                numbers.get("next_free_sgpr", 0),
                GFX10_SGPRS if is_gfx10(target) else _MAX_SGPRS,
                "SGPRs",
            ),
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
        register_bound=kernel.descriptor.lanes * _waves_by_registers(code, kernel),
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
