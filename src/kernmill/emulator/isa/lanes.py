"""Moves between lanes, and between the register files."""

from typing import Any

import numpy as np

from ..access import reader, writer
from ..errors import UnsupportedError
from ..instruction import Instruction, Step, define, on_waves
from ..memory import Array
from ..waves import Waves
from .alu import alu
from .permutations import swizzle


def _cross_lane(instruction: Instruction) -> Step:
    """The operation's `function` returns the values to write, and the lanes to write them to."""
    readers = [reader(each) for each in (*instruction.address, *instruction.sources) if each]
    write = writer(instruction.results[0])

    def step(waves: Waves) -> None:
        values = (np.broadcast_to(read(waves), waves.active.shape) for read in readers)
        write(waves, *instruction.function(waves, instruction, *values))

    return step


def _pick(values: Array, lanes: Array) -> Array:
    return np.take_along_axis(values, lanes.astype(np.intp), axis=1)


def _first_lane(waves: Waves, _: Instruction, values: Array) -> Any:
    return _pick(values, waves.active.argmax(axis=1, keepdims=True)), None


def _read_lane(waves: Waves, _: Instruction, values: Array, lane: Array) -> Any:
    return _pick(values, lane[:, :1] % waves.lanes), None


def _write_lane(waves: Waves, _: Instruction, value: Array, lane: Array) -> Any:
    return value, lane % waves.lanes == waves.lane


def _addressed_lanes(waves: Waves, instruction: Instruction, address: Array) -> Any:
    """On GFX10, a wave of 64 permutes each of its halves by itself."""
    lanes = address + instruction.modifiers["offset"] >> 2
    return lanes & 31 | waves.lane & 32 if instruction.is_gfx10 else lanes & 63


def _backward_permute(waves: Waves, instruction: Instruction, address: Array, values: Array) -> Any:
    return _pick(values * waves.active, _addressed_lanes(waves, instruction, address)), waves.active


def _forward_permute(waves: Waves, instruction: Instruction, address: Array, values: Array) -> Any:
    """Of several lanes that send to one, the highest wins."""
    received = np.zeros(waves.active.shape, np.uint32)
    senders = waves.active.nonzero()
    received[senders[0], _addressed_lanes(waves, instruction, address)[senders]] = values[senders]
    return received, waves.active


def _swizzle(waves: Waves, instruction: Instruction, values: Array) -> Any:
    if (sources := swizzle(instruction.modifiers["offset"])) is None:
        raise UnsupportedError("has a pattern that the emulator does not know")
    return (values * waves.active)[:, sources[: waves.lanes]], waves.active


def _permute_rows(
    waves: Waves, instruction: Instruction, values: Array, low: Array, high: Array
) -> Any:
    """`low` and `high` have four bits for each lane of a row of 16. They choose its source in the
    same row, or for v_permlanex16_b32 in the other row of the pair."""
    lane, modifiers = waves.lane, instruction.modifiers
    row = lane & 48 ^ (16 if "x16" in instruction.name else 0)
    sources = row | np.where(lane & 8, high, low) >> 4 * (lane & 7) & 15
    is_valid = _pick(waves.active, sources) | bool(modifiers["fetches_inactive"])
    return _pick(values, sources) * is_valid, waves.active & (is_valid | bool(modifiers["fills"]))


def _swap(waves: Waves, instruction: Instruction) -> None:
    rows = [waves.rows(each.code, 1)[0] for each in instruction.results]
    rows[0][waves.active], rows[1][waves.active] = rows[1][waves.active], rows[0][waves.active]


define("v_readfirstlane_b32", "b32 = b32", _first_lane, _cross_lane, "to scalar", "is plain")
define("v_readlane_b32", "b32 = b32 u32", _read_lane, _cross_lane, "to scalar")
define("v_writelane_b32", "b32 = b32 u32", _write_lane, _cross_lane)
define("v_permlane16_b32 v_permlanex16_b32", "b32 = b32 b32 b32", _permute_rows, _cross_lane)
define("ds_bpermute_b32", "b32 = b32", _backward_permute, _cross_lane)
define("ds_permute_b32", "b32 = b32", _forward_permute, _cross_lane)
define("ds_swizzle_b32", "b32 =", _swizzle, _cross_lane)
define("v_swap_b32", "b32 = b32 self", _swap, on_waves, "is plain")
alu("v_accvgpr_read_b32", "b32 = b32", np.copy, "from accumulation")
alu("v_accvgpr_write_b32", "b32 = b32", np.copy, "to accumulation")
alu("v_accvgpr_mov_b32", "b32 = b32", np.copy, "from accumulation", "to accumulation", "is plain")
