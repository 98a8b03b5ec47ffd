"""What a kernel uses of a compute unit, and how many of its waves fit there."""

import math
from collections.abc import Sequence
from typing import Any

from ...emulator.code_object import LANES, LDS_BYTES, CodeObject, KernelCode

_SIMDS = 4
_SGPRS_PER_SIMD, _SGPR_STEP, _LDS_STEP = 800, 16, 512


def waves_by_registers(code: CodeObject, kernel: KernelCode) -> int:
    """The waves per compute unit. gfx908 has two files of 256 registers; the others, one of 512."""
    scalars = _SGPR_STEP * math.ceil((kernel.registers.scalar + 1) / _SGPR_STEP)
    slots = 10 if code.architecture == "gfx908" else 8
    return _SIMDS * min(slots, 512 // kernel.registers.rows, _SGPRS_PER_SIMD // scalars)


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
    workgroups = waves_by_registers(code, kernel) // waves
    if lds := descriptor.lds_bytes + dynamic_lds:
        workgroups = min(workgroups, LDS_BYTES // (lds + -lds % _LDS_STEP))
    # A hand-written count in the metadata need not be what the descriptor allocates.
    vgprs = kernel.registers.vector
    return found | {"vgprs": vgprs, "occupancy": math.ceil(workgroups * waves / _SIMDS)}
