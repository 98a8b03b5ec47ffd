"""Sets up a launch's arguments and registers, as HIP and the hardware do."""

import math
import struct
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .architectures import accumulation_of
from .code_object import LDS_BYTES, SCRATCH_BYTES, KernelCode, bits
from .errors import CodeObjectError
from .lds import Lds
from .memory import Array, Memory, Region
from .operands import EXEC, FLAT_SCRATCH, PRIVATE_APERTURE, SHARED_APERTURE
from .program import Program, aligned_zeros
from .waves import CLAMPS_OVERFLOW, BatchState, Waves, pack_mask

Triple = tuple[int, int, int]

_ARGUMENT_PADDING = 64  # compilers round their loads up
_DYNAMIC_STACK_BYTES = 1024  # HIP's default
_PRELOAD_HEADER_BYTES = 256  # the prologue for firmware without kernarg preload
# A scratch descriptor's flags: swizzled, with the lane's own index and a stride of one wave.
_SWIZZLED, _BY_LANE = 1 << 31, {32: 6 << 21, 64: 7 << 21}
_QUEUE_BYTES, _APERTURES_IN_QUEUE = 256, 0x40


class Geometry(NamedTuple):
    grid: Triple  # in workgroups
    block: Triple
    shared: int = 0  # bytes of LDS, beyond those in the descriptor


def _check(kernel: KernelCode, geometry: Geometry, arguments: Sequence[bytes]) -> None:
    name, threads = kernel.name, math.prod(geometry.block)
    if not 0 < threads <= (most := kernel.metadata.get(".max_flat_workgroup_size", 1024)):
        raise CodeObjectError(f"{name} takes workgroups of 1 to {most} threads, not {threads}")
    if tuple(kernel.metadata.get(".reqd_workgroup_size", geometry.block)) != geometry.block:
        wanted = kernel.metadata[".reqd_workgroup_size"]
        raise CodeObjectError(f"{name} takes workgroups of {wanted}, not {list(geometry.block)}")
    if (lds := kernel.descriptor.lds_bytes + geometry.shared) > LDS_BYTES:
        raise CodeObjectError(f"{name} would have {lds:,} bytes of LDS, over {LDS_BYTES:,}")
    if (scratch := kernel.descriptor.scratch_bytes) > SCRATCH_BYTES:
        raise CodeObjectError(
            f"{name} asks for {scratch:,} bytes of scratch, over {SCRATCH_BYTES:,}"
        )
    sizes, given = [each[".size"] for each in kernel.arguments], [*map(len, arguments)]
    if sizes != given:
        raise CodeObjectError(f"{name} takes arguments of {sizes} bytes, not {given}")


def _words(*addresses: int) -> list[int]:
    return [bits(address, low, 32) for address in addresses for low in (0, 32)]


class LaunchState:
    """What all workgroups of a launch start from."""

    def __init__(
        self,
        program: Program,
        kernel: KernelCode,
        geometry: Geometry,
        arguments: Sequence[bytes],
    ) -> None:
        _check(kernel, geometry, arguments)
        self.program, self.kernel, self.geometry = program, kernel, geometry
        self.waves = -(-math.prod(geometry.block) // kernel.descriptor.lanes)  # in a workgroup
        self._lds_bytes = kernel.descriptor.lds_bytes + geometry.shared
        self._scratch_bytes = kernel.descriptor.scratch_bytes
        if bits(kernel.descriptor.properties, 11):  # USES_DYNAMIC_STACK
            self._scratch_bytes += _DYNAMIC_STACK_BYTES
        self._scratch_bytes += -self._scratch_bytes % 4
        self._arguments = self._lay_out(arguments)
        self._queue, self._packet = aligned_zeros(_QUEUE_BYTES), aligned_zeros(64)
        apertures = SHARED_APERTURE >> 32, PRIVATE_APERTURE >> 32
        struct.pack_into("<II", self._queue.data, _APERTURES_IN_QUEUE, *apertures)
        threads = [count * size % (1 << 32) for count, size in zip(*geometry[:2], strict=True)]
        struct.pack_into(
            "<2xH3H2x3III8xQ", self._packet.data, 0, 3, *geometry.block, *threads,
            self._scratch_bytes, self._lds_bytes, self._arguments.ctypes.data,
        )  # fmt: skip

    def _lay_out(self, arguments: Sequence[bytes]) -> Array:
        grid, block, shared = self.geometry
        hidden = {
            **{f"block_count_{axis}": count for axis, count in zip("xyz", grid, strict=True)},
            **{f"group_size_{axis}": size for axis, size in zip("xyz", block, strict=True)},
            "grid_dims": 3,
            "dynamic_lds_size": shared,
            "shared_base": SHARED_APERTURE >> 32,
            "private_base": PRIVATE_APERTURE >> 32,
        }
        listed, given = self.kernel.metadata.get(".args", ()), iter(arguments)
        size = max((each[".offset"] + each[".size"] for each in listed), default=0)
        size = max(size, self.kernel.metadata.get(".kernarg_segment_size", 0))
        laid_out = aligned_zeros(size + -size % _ARGUMENT_PADDING + _ARGUMENT_PADDING)
        laid_out[...] = 0xFF  # exposes loads that are too wide
        for each in listed:
            kind, start, size = each[".value_kind"], each[".offset"], each[".size"]
            value = hidden.get(kind.removeprefix("hidden_"), 0).to_bytes(size, "little")
            laid_out.data[start : start + size] = (
                value if kind.startswith("hidden") else next(given)
            )
        return laid_out

    def _user_registers(self, scratch: int) -> list[int]:
        descriptor, low_and_high = self.kernel.descriptor, _words(scratch)
        available = (
            [low_and_high[0], low_and_high[1] | _SWIZZLED, 0xFFFFFFFF, _BY_LANE[descriptor.lanes]],
            _words(self._packet.ctypes.data),
            _words(self._queue.ctypes.data),
            _words(self._arguments.ctypes.data),
            _words(0),  # the dispatch's number
            low_and_high,
            [self._scratch_bytes],
        )
        enabled = [each for bit, each in enumerate(available) if bits(descriptor.properties, bit)]
        first, count = bits(descriptor.preload, 7, 9), bits(descriptor.preload, 0, 7)
        preloaded = self._arguments[4 * first :][: 4 * count].view("<u4").tolist()
        words = [word for each in (*enabled, preloaded) for word in each]
        return words[: bits(descriptor.resources2, 1, 5)]

    def _set_scalars(self, waves: Waves, workgroups: Array, scratch: int, offsets: Array) -> None:
        resources, user = self.kernel.descriptor.resources2, self._user_registers(scratch)
        waves.scalars[: len(user), :, 0] = np.array(user, np.uint32)[:, None]
        numbers = np.unravel_index(workgroups[waves.workgroup], self.geometry.grid, order="F")
        summary = (waves.number == 0) << 31 | self.waves
        system = [each for bit, each in enumerate([*numbers, summary], 7) if bits(resources, bit)]
        if self.program.code.architecture == "gfx942":
            waves.rows(FLAT_SCRATCH, 2)[:, :, 0] = waves.scratch.view("<u4").T
        elif bits(resources, 0):
            system.append(offsets)
        for register, values in enumerate(system, bits(resources, 1, 5)):
            waves.scalars[register, :, 0] = values

    def _set_lanes(self, waves: Waves) -> None:
        threads, block = waves.number[:, None] * waves.lanes + waves.lane, self.geometry.block
        exists = threads < math.prod(block)
        waves.rows(EXEC, 2)[...] = 0
        waves.rows(EXEC, waves.lanes // 32)[:, :, 0] = pack_mask(exists).view("<u4").T
        waves.read_exec()
        axes = bits(self.kernel.descriptor.resources2, 11, 2) + 1
        ids = np.array(np.unravel_index(threads * exists, block, order="F")[:axes])
        if accumulation_of(self.program.code.architecture) == "unified":  # these GPUs pack them
            ids = np.array([sum(each << 10 * axis for axis, each in enumerate(ids))])
        waves.vectors[: len(ids)] = ids

    def start(self, workgroups: Array, regions: Sequence[Region]) -> tuple[Waves, Array]:
        """The waves of these workgroups, and their scratch memory, which the caller keeps."""
        kernel, count = self.kernel, self.waves
        # A gap after each wave exposes overruns.
        period = 2 * self._scratch_bytes * kernel.descriptor.lanes
        scratch = aligned_zeros(period * count * len(workgroups))
        scratch[...] = 0xFF
        own = [
            Region.of("the kernel's arguments", self._arguments, False),
            Region.of("the dispatch packet", self._packet, False),
            Region.of("the queue", self._queue, False),
            Region.of("scratch memory", scratch)._replace(period=period),
        ]
        memory = Memory([*regions, *self.program.regions, *own])
        lds = Lds(self._lds_bytes, len(workgroups), count)
        batch = BatchState(self.program.code, kernel, memory, lds, self.program.address)
        waves = Waves(batch, *divmod(np.arange(len(workgroups) * count), count))
        base, offsets = scratch.ctypes.data if period else 0, np.arange(len(waves)) * period
        waves.scratch[:, 0] = base + offsets
        self._set_scalars(waves, workgroups, base, offsets)
        self._set_lanes(waves)
        resources = kernel.descriptor.resources1
        waves.mode = bits(resources, 12, 8) | bits(resources, 21) << 8 | bits(resources, 23) << 9
        waves.mode |= bits(resources, 26) << CLAMPS_OVERFLOW
        waves.pc = kernel.address
        if bits(kernel.descriptor.preload, 0, 7):
            waves.pc += _PRELOAD_HEADER_BYTES
        return waves, scratch
