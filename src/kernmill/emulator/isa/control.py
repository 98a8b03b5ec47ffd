"""Branches, calls, barriers, waits and the MODE register."""

import numpy as np

from ..access import reader, writer
from ..code_object import bits
from ..errors import KernelFaultError, UnsupportedError
from ..instruction import Instruction, Step, define, no_op, on_waves
from ..operands import FLAT_SCRATCH, PRIVATE_APERTURE, SHARED_APERTURE
from ..waves import Waves

_MODE, _MEMORY_BASES = 1, 15
_FLAT_SCRATCH_WORDS = {20: FLAT_SCRATCH, 21: FLAT_SCRATCH + 1}  # hardware registers on GFX10


def _branch(instruction: Instruction) -> Step:
    """The operation's `function` is True if the branch is taken on a condition of zero."""
    distance, (condition,) = 4 * instruction.modifiers["immediate"], instruction.sources
    read = reader(condition._replace(type=f"u{32 * condition.words}"))

    def step(waves: Waves) -> None:
        is_taken = (read(waves)[:, 0] == 0) == instruction.function
        if is_taken.all():
            waves.pc += distance
        elif is_taken.any():
            waves.jump(waves.pc + distance * is_taken)

    return step


def _jump(waves: Waves, instruction: Instruction) -> None:
    waves.pc += 4 * instruction.modifiers["immediate"]


def _call(waves: Waves, instruction: Instruction) -> None:
    """Saves the next address if it has a result, and goes elsewhere if it has a source."""
    base = waves.batch.image_address
    targets = [reader(each)(waves)[:, 0].view(np.int64) - base for each in instruction.sources]
    for result in instruction.results:
        writer(result)(waves, np.full((1, 1), base + waves.pc, np.uint64), None)
    for each in targets:
        waves.jump(each)


def _register_field(instruction: Instruction) -> tuple[int, int, int]:
    immediate = instruction.modifiers["immediate"]
    return bits(immediate, 0, 6), bits(immediate, 6, 5), bits(immediate, 11, 5) + 1


def _get_register(waves: Waves, instruction: Instruction) -> None:
    register, low, count = _register_field(instruction)
    known = {_MODE: waves.mode, _MEMORY_BASES: SHARED_APERTURE >> 32 | PRIVATE_APERTURE >> 48}
    if register not in known:
        raise UnsupportedError("reads a hardware register that the emulator lacks")
    writer(instruction.results[0])(waves, np.full((1, 1), bits(known[register], low, count)), None)


def _set_register(waves: Waves, instruction: Instruction) -> None:
    register, low, count = _register_field(instruction)
    if instruction.is_gfx10 and register in _FLAT_SCRATCH_WORDS and (low, count) == (0, 32):
        waves.rows(_FLAT_SCRATCH_WORDS[register], 1)[0] = reader(instruction.sources[0])(waves)
        return
    if register != _MODE:
        raise UnsupportedError("sets a hardware register that the emulator lacks")
    values = reader(instruction.sources[0])(waves) & (1 << count) - 1
    if (values != (value := int(values[0, 0]))).any():
        raise UnsupportedError("gives waves different modes, which the emulator cannot keep apart")
    _set_mode_bits(waves, low, count, value)


def _set_mode_bits(waves: Waves, low: int, count: int, value: int) -> None:
    waves.mode = waves.mode & ~((1 << count) - 1 << low) | value << low


def _set_float_mode(waves: Waves, instruction: Instruction) -> None:
    low = 0 if instruction.name == "s_round_mode" else 4
    _set_mode_bits(waves, low, 4, instruction.modifiers["immediate"] & 15)


def _end(waves: Waves, instruction: Instruction) -> None:
    waves.has_ended = True


def _barrier(waves: Waves, instruction: Instruction) -> None:
    waves.is_at_barrier = True


def _trap(waves: Waves, instruction: Instruction) -> None:
    raise KernelFaultError("traps, as a failed assertion does")


def _past_the_end(waves: Waves, instruction: Instruction) -> None:
    raise KernelFaultError("is the padding after the code; an s_endpgm may be missing")


def _wait(waves: Waves, instruction: Instruction) -> None:
    waves.counters.wait(**instruction.modifiers)


def _nop(waves: Waves, instruction: Instruction) -> None:
    waves.hazards.pause(instruction.modifiers["immediate"] & 15)


for name, condition in (("scc", "scc"), ("vcc", "vcc"), ("exec", "active")):
    if_zero, if_not = ("0", "1") if name == "scc" else ("z", "nz")
    define(f"s_cbranch_{name}{if_zero}", f"= {condition}", True, _branch)
    define(f"s_cbranch_{name}{if_not}", f"= {condition}", False, _branch)
define("s_branch", "", _jump, on_waves)
define("s_getpc_b64", "u64 =", _call, on_waves)
define("s_setpc_b64", "= u64", _call, on_waves)
define("s_swappc_b64", "u64 = u64", _call, on_waves)
define("s_getreg_b32", "u32 = u32", _get_register, on_waves)
define("s_setreg_b32 s_setreg_imm32_b32", "= u32", _set_register, on_waves)
define("s_round_mode s_denorm_mode", "", _set_float_mode, on_waves)
define("s_code_end", "", _past_the_end, on_waves, "is bare")
define("s_endpgm", "", _end, on_waves, "is bare")
define("s_barrier", "", _barrier, on_waves, "is bare")
define("s_trap", "", _trap, on_waves)
define(
    "s_waitcnt s_waitcnt_vmcnt s_waitcnt_lgkmcnt s_waitcnt_vscnt s_waitcnt_expcnt",
    "",
    _wait,
    on_waves,
)
define("s_nop", "", _nop, on_waves)
# These change only the timing.
define("s_sleep s_setprio s_incperflevel s_decperflevel", "", no_op, on_waves)
define("s_clause s_inst_prefetch s_waitcnt_depctr", "", no_op, on_waves)
define("s_wakeup s_icache_inv", "", no_op, on_waves, "is bare")
define("v_nop v_clrexcp", "", no_op, on_waves, "is plain")
