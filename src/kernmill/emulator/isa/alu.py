"""Runs a function of values as an instruction: modifiers, subnormal numbers, DPP and EXEC."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..access import Reader, dtype_of, reader, writer
from ..errors import UnsupportedError
from ..instruction import Instruction, Step, define
from ..memory import Array
from ..operands import Operand
from ..waves import CLAMPS_NAN, CLAMPS_OVERFLOW, IS_IEEE, Waves
from .permutations import dpp_control, enabled_lanes
from .rounding import NEAREST, Rounded, direction_of, narrowed, scaled

Function = Callable[..., Any]

# For each type, the MODE bit that keeps subnormal inputs. The next bit is for results.
KEEPS_SUBNORMALS = {"f32": 4, "f16": 6, "f64": 6}
_SCALE_POWERS = (0, 1, 2, -1)  # of the output modifiers: none, mul:2, mul:4 and div:2


def flushed(values: Array) -> Array:
    return np.where(
        abs(values) < np.finfo(values.dtype).tiny, np.copysign(0, values), values
    ).astype(values.dtype, copy=False)


def within(values: Array, most: float) -> Array:
    """Clamps finite values to +-most, and keeps infinities."""
    return np.where(np.isinf(values), values, values.clip(-most, most))


def source(instruction: Instruction, operand: Operand) -> Reader:
    read, bit = reader(operand), KEEPS_SUBNORMALS.get(operand.type)
    if bit is None or instruction.has("keeps subnormals"):
        is_widened = instruction.modifiers.get("clamp") and operand.type[1:] in ("16", "32")
        return (lambda waves: read(waves).astype(np.int64)) if is_widened and bit is None else read
    may_keep = not instruction.has("flushes")
    return lambda waves: read(waves) if may_keep and waves.mode >> bit & 1 else flushed(read(waves))


def rounding(instruction: Instruction, type_name: str) -> Callable[[Waves], int]:
    """Tells in which direction the instruction rounds a result of this type."""
    if not isinstance(instruction.function, Rounded):
        return lambda waves: NEAREST
    if not instruction.has("needs equal rounding modes"):
        return lambda waves: direction_of(waves.mode, type_name)

    def common_direction(waves: Waves) -> int:
        if (direction := direction_of(waves.mode, "f32")) != direction_of(waves.mode, "f64"):
            raise UnsupportedError("has two rounding modes, and it is not known which one applies")
        return direction

    return common_direction


def finisher(instruction: Instruction, type_name: str) -> Callable[[Waves, Array, int], Array]:
    """Rounds a result in the given direction, and scales, clamps and flushes it."""
    is_clamped = instruction.modifiers.get("clamp")
    if type_name not in KEEPS_SUBNORMALS:
        if not is_clamped or type_name[0] not in "iu" or type_name.endswith("64"):
            return lambda waves, values, direction: values
        limits = np.iinfo(dtype_of(type_name))
        return lambda waves, values, direction: values.astype(np.int64).clip(limits.min, limits.max)
    dtype, bit = dtype_of(type_name), KEEPS_SUBNORMALS[type_name] + 1
    power = _SCALE_POWERS[instruction.modifiers.get("scale", 0)]
    must_keep, may_keep = instruction.has("keeps subnormals"), not instruction.has("flushes")

    def finish(waves: Waves, values: Array, direction: int) -> Array:
        if type_name == "f16" and waves.mode >> CLAMPS_OVERFLOW & 1:
            if values.dtype == dtype and np.isinf(values).any():
                raise UnsupportedError("may overflow under FP16_OVFL, which is not emulated")
            values = within(values, float(np.finfo(dtype).max))
        values = narrowed(values, dtype, direction)
        keeps = waves.mode >> bit & 1
        if power and not keeps and not waves.mode >> IS_IEEE & 1:  # else it is ignored
            values = scaled(values, power, direction)
        if is_clamped:
            floor = np.fmax if waves.mode >> CLAMPS_NAN & 1 else np.maximum
            values = np.minimum(floor(values, dtype.type(0)), dtype.type(1))
        return values if must_keep or (keeps and may_keep) else flushed(values)

    return finish


def _permuting(instruction: Instruction) -> Callable[[Waves, Array], tuple[Array, Array | None]]:
    """Applies DPP: returns the permuted first source, and the lanes that get a result."""
    modifiers = instruction.modifiers
    control = dpp_control(modifiers["dpp"], instruction.is_gfx10)
    assert control
    is_enabled = enabled_lanes(modifiers["rows"], modifiers["banks"])
    is_total = control.is_total and modifiers["rows"] == modifiers["banks"] == 15

    def permute(waves: Waves, values: Array) -> tuple[Array, Array | None]:
        sources = control.sources[: waves.lanes]
        if is_total and waves.is_full:
            return values.take(sources, axis=1), None
        is_valid = (sources >= 0) & (waves.active[:, sources] | bool(modifiers["fetches_inactive"]))
        moved = np.where(is_valid, values[:, sources], values.dtype.type(0))
        is_written = is_enabled[: waves.lanes] & (is_valid | bool(modifiers["fills"]))
        return moved, waves.active & is_written

    return permute


def build(instruction: Instruction) -> Step:
    function, results = instruction.function, list(instruction.results)
    if instruction.has("keeps the high half") and "_sdwa" not in instruction.text:
        results[0] = results[0]._replace(field="WORD_0", preserves=True)
    readers = [source(instruction, each) for each in instruction.sources]
    if instruction.has("takes the lane"):
        readers.append(lambda waves: waves.lane)
    outputs = [(finisher(instruction, each.type), writer(each)) for each in results]
    (finish, write), *others = outputs
    get_direction = rounding(instruction, results[0].type)
    permute = _permuting(instruction) if "dpp" in instruction.modifiers else None

    def step(waves: Waves) -> None:
        values, lanes = [read(waves) for read in readers], None if waves.is_full else waves.active
        if permute:
            values[0], lanes = permute(waves, values[0])
        direction = get_direction(waves)
        made = function.directed(direction, *values) if direction else function(*values)
        write(waves, finish(waves, made[0] if others else made, direction), lanes)
        if others:
            for (finish_other, write_other), each in zip(others, made[1:], strict=True):
                write_other(waves, finish_other(waves, each, direction), lanes)

    return step


def alu(names: str, signature: str, function: Function, *traits: str) -> None:
    """The function may return wider values than the result's type, which are then cut off."""
    define(names, signature, function, build, *traits)


def reverse(function: Function) -> Function:
    return lambda a, b, *rest: function(b, a, *rest)
