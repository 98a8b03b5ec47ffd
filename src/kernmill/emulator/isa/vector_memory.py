"""Loads, stores and atomics through buffers and through global, scratch and flat addresses."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from ..access import put, reader
from ..errors import UnsupportedError
from ..instruction import Instruction, Step, define, no_op, on_waves
from ..memory import Array
from ..operands import FLAT_SCRATCH, PRIVATE_APERTURE, SHARED_APERTURE, Operand, width_of
from ..waves import Waves
from . import atomics, buffers, floats
from .transfers import (
    Atomic,
    GlobalMemory,
    Lanes,
    LocalMemory,
    ScratchMemory,
    Space,
    Transfer,
    move,
)

# The lanes that go to each space, and which register of several they move, or None for all.
Parts = Iterator[tuple[Space, int | None]]

_SIZES = {"dword": 4, "dwordx2": 8, "dwordx3": 12, "dwordx4": 16}
_NARROW = {"byte": 1, "short": 2}
_read_flat_scratch = reader(Operand(FLAT_SCRATCH, "u64"))


def _values(waves: Waves, instruction: Instruction) -> list[Any]:
    """The values of the address operands, in 64 bits. An operand that is `off` is zero."""
    none = np.zeros((1, 1), np.int64)
    return [
        none if each is None or each.words > 2 else reader(each)(waves).astype(np.int64)
        for each in instruction.address
    ]


def _sum(waves: Waves, instruction: Instruction) -> Array:
    lane, base = _values(waves, instruction)
    total: Array = (lane + base + instruction.modifiers["offset"]).view(np.uint64)
    return total


def _global(waves: Waves, instruction: Instruction, size: int) -> Parts:
    yield GlobalMemory(Lanes(waves), _sum(waves, instruction)), None


def _scratch(waves: Waves, instruction: Instruction, size: int) -> Parts:
    yield ScratchMemory(Lanes(waves), _read_flat_scratch(waves), _sum(waves, instruction)), None


def _flat(waves: Waves, instruction: Instruction, size: int) -> Parts:
    addresses = _sum(waves, instruction)
    aperture = addresses.view(np.int64) >> 32 << 32
    is_local, is_private = aperture == SHARED_APERTURE, aperture == PRIVATE_APERTURE
    yield GlobalMemory(Lanes(waves, waves.active & ~is_local & ~is_private), addresses), None
    yield LocalMemory(Lanes(waves, waves.active & is_local), addresses), None
    private = Lanes(waves, waves.active & is_private)
    yield ScratchMemory(private, _read_flat_scratch(waves), addresses), None


def _buffer(waves: Waves, instruction: Instruction, size: int) -> Parts:
    """A lane that is out of range loads zeros and stores nothing. The check goes by each
    register's own bytes, and includes the scalar offset, whose addition does not wrap."""
    index, offset, _, scalar = _values(waves, instruction)
    resource = instruction.address[2]
    assert resource
    buffer = buffers.read_descriptor(waves, resource)
    base, has_index = buffer.base + scalar, bool(instruction.address[0])
    offset = offset + instruction.modifiers["offset"] & 0xFFFFFFFF
    if not has_index and buffer.is_scratch(waves.lanes):
        yield ScratchMemory(Lanes(waves), base.view(np.uint64), offset), None
        return
    if buffer.is_swizzled.any():
        raise UnsupportedError("has a swizzled buffer, which the emulator knows only as scratch")
    index = index + buffer.adds_lane * waves.lane
    addresses = (base + index * buffer.stride + offset).view(np.uint64)
    access = buffers.BufferAccess(waves.active, has_index, index, offset, scalar, size)
    room = (buffers.room_on_gfx10 if instruction.is_gfx10 else buffers.room_on_gfx9)(buffer, access)
    if instruction.results and (room < size).any():
        result = instruction.results[0]
        transfer = instruction.function
        if isinstance(transfer, Transfer) and transfer.half is not None:
            missing = Lanes(waves, waves.active & (room < size))
            missing.deliver(result, np.zeros((missing.count, size), np.uint8), transfer)
        else:
            put(waves.rows(result.code, result.words), np.uint32(0), waves.active & (room < size))
    yield GlobalMemory(Lanes(waves, room >= size), addresses), None
    if isinstance(instruction.function, Transfer) and ((room >= 4) & (room < size)).any():
        for word in range(size // 4 - 1):
            chosen = (room >= 4 * word + 4) & (room < size)
            yield GlobalMemory(Lanes(waves, chosen), addresses + np.uint64(4 * word)), word


def _build(parts: Callable[[Waves, Instruction, int], Parts], instruction: Instruction) -> Step:
    what, data = instruction.function, instruction.sources
    result = next(iter(instruction.results), None)
    size = what.size if isinstance(what, Transfer) else width_of(what.type) // 8

    def step(waves: Waves) -> None:
        for space, word in parts(waves, instruction, size):
            if word is None:
                move(space, what, result, *data)()
            else:
                single = Operand((result or data[0]).code + word)
                move(space, Transfer(4), result and single, single)()

    return step


def _compare_and_swap(old: Array, new: Array, expected: Array) -> Array:
    return atomics.swap_if_equal(old, expected, new)


def _atomics() -> Iterator[tuple[str, Atomic]]:
    unsigned = atomics.OF_UNSIGNED | atomics.OF_BITS | {"swap": atomics.swap}
    for suffix, n in (("", 32), ("_x2", 64)):
        for name, function in unsigned.items():
            yield name + suffix, Atomic(f"u{n}", function)
        for name, function in atomics.EXTREMES.items():
            yield f"u{name}{suffix}", Atomic(f"u{n}", function)
            yield f"s{name}{suffix}", Atomic(f"i{n}", function)
        yield f"cmpswap{suffix}", Atomic(f"u{n}", _compare_and_swap, 2)
        for name, function in (("fmin", floats.minimum), ("fmax", floats.maximum)):
            yield name + suffix, Atomic(f"f{n}", function)
        yield f"fcmpswap{suffix}", Atomic(f"f{n}", _compare_and_swap, 2)
    yield "csub", Atomic("u32", lambda old, other: old - np.minimum(old, other))
    yield "add_f32", Atomic("f32", atomics.OF_FLOATS["add"])
    yield from ((f"{name}_f64", Atomic("f64", each)) for name, each in atomics.OF_FLOATS.items())
    yield from ((f"pk_add_{name}", Atomic("u32", each)) for name, each in atomics.OF_PAIRS.items())


def _transfers() -> Iterator[tuple[str, Transfer]]:
    for name, size in _SIZES.items():
        yield from ((f"{verb}_{name}", Transfer(size)) for verb in ("load", "store"))
    for name, size in _NARROW.items():
        yield f"store_{name}", Transfer(size)
        yield f"store_{name}_d16_hi", Transfer(size, half=1)
        for sign in "us":
            yield f"load_{sign}{name}", Transfer(size, sign == "s")
    for name, transfer in (("ubyte", (1, False)), ("sbyte", (1, True)), ("short", (2, False))):
        yield f"load_{name}_d16", Transfer(*transfer, 0)
        yield f"load_{name}_d16_hi", Transfer(*transfer, 1)


_ADDRESSING = {"global": _global, "scratch": _scratch, "flat": _flat, "buffer": _buffer}
for prefix, parts in _ADDRESSING.items():
    for name, transfer in _transfers():
        signature = f"{transfer.type} =" if name.startswith("load") else f"= {transfer.type}"
        define(f"{prefix}_{name}", signature, transfer, partial(_build, parts))
    for name, atomic in _atomics() if prefix != "scratch" else ():
        width = width_of(atomic.type)
        signature = f"b{width} = b{width * atomic.operands}"
        define(f"{prefix}_atomic_{name}", signature, atomic, partial(_build, parts), "is atomic")

# The emulator has no caches.
define("buffer_wbl2 buffer_invl2 buffer_inv buffer_wbinvl1 buffer_wbinvl1_vol", "", no_op, on_waves)
define("buffer_gl0_inv buffer_gl1_inv", "", no_op, on_waves)
