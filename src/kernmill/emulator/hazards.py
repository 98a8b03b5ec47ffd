"""Finds missing wait states: dependencies that the hardware does not resolve by itself.

The counts are those of LLVM's GCNHazardRecognizer, except that a carry-in needs none, as AMD's ISA
guide says. An instruction is one wait state, and `s_nop N` is N + 1.
"""

from collections.abc import Container, Iterator

from .errors import KernelFaultError
from .instruction import Instruction
from .operands import A0, EXEC, V0, VCC, first_register, registers_of

_SCALARS, _EXEC, _VCC = (1 << V0) - 1, 3 << EXEC, 3 << VCC
_VECTORS = (1 << A0) - (1 << V0)
_MAX_WAIT_STATES = {"matrix": 19, "vector": 5, "vmem": 2, "flat": 2}
_MEMORY = ("vmem", "flat", "lds")

# Each rule is named after its first and its second instruction. A config may waive it by that name.
RULES = (
    "accvgpr-read-to-memory", "accvgpr-write-to-use", "cmpx-to-mfma", "dot-to-use", "mfma-to-mfma",
    "mfma-to-use", "store-to-overwrite", "valu-to-cndmask", "valu-to-div-fmas", "valu-to-dpp",
    "valu-to-lane-select", "valu-to-mfma", "valu-to-valu", "valu-to-vmem",
)  # fmt: skip

# The registers that two instructions share, and the wait states that they then need.
Waits = Iterator[tuple[int, int]]
# The same, after the name of the rule.
Rules = Iterator[tuple[str, int, int]]


def _sources_a_and_b(mfma: Instruction) -> int:
    return registers_of(mfma.sources[:2])


def _source_c(mfma: Instruction) -> int:
    return mfma.sources[2].registers


def _after_vector(first: Instruction, then: Instruction) -> Rules:
    written, is_gfx908 = first.writes, first.architecture == "gfx908"
    if then.unit in ("vmem", "flat"):
        yield "valu-to-vmem", written & then.reads & _SCALARS, 5
    if then.unit == "vector" and first.architecture == "gfx942":
        operands = registers_of(each for each in then.sources if not each.is_mask)
        yield "valu-to-valu", written & operands & _SCALARS & ~_EXEC, 2
        if then.name == "v_cndmask_b32":  # any other mask is a carry-in
            yield "valu-to-cndmask", written & then.sources[2].registers & ~_EXEC, 2
    if "dpp" in then.modifiers:
        yield "valu-to-dpp", written & then.sources[0].registers, 2
        yield "valu-to-dpp", written & _EXEC, 5
    if then.name in ("v_readlane_b32", "v_writelane_b32"):
        yield "valu-to-lane-select", written & then.sources[1].registers, 4
    if then.name.startswith("v_div_fmas"):
        yield "valu-to-div-fmas", written & _VCC, 4
    if then.unit == "matrix" or (is_gfx908 and then.name == "v_accvgpr_write_b32"):
        yield "cmpx-to-mfma", written & _EXEC, 4
        is_forwarded = first.name.startswith("v_dot") and not is_gfx908
        if not is_forwarded:
            yield "valu-to-mfma", written & then.reads & (_VECTORS if is_gfx908 else ~_SCALARS), 2
    if is_gfx908 and first.name == "v_accvgpr_write_b32":
        yield "accvgpr-write-to-use", written & then.reads, 1 if then.unit == "matrix" else 3
        if then.unit == "matrix":
            yield "accvgpr-write-to-use", written & _sources_a_and_b(then), 3
    if is_gfx908 and first.name == "v_accvgpr_read_b32" and then.unit in _MEMORY:
        yield "accvgpr-read-to-memory", written & then.reads, 2
    has_dot_hazard = first.architecture in ("gfx90a", "gfx942")
    if has_dot_hazard and first.name.startswith("v_dot") and then.unit != "matrix":
        is_chain = first.name == then.name
        touched = registers_of(then.sources[:2]) if is_chain else then.reads | then.writes
        yield "dot-to-use", written & touched, 3


def _after_a_store(first: Instruction, then: Instruction) -> Rules:
    """A store of more than 64 bits reads its data late, unless it has an SGPR offset."""
    offset = first.address[-1] if first.unit == "vmem" and first.name.startswith("buffer") else None
    if then.unit not in _MEMORY and not (offset and offset.is_register):
        for data in (each for each in first.sources[:1] if each.words > 2):
            states = 2 if first.architecture == "gfx942" else 1
            yield "store-to-overwrite", data.registers & then.writes, states


def _after_matrix_on_gfx908(first: Instruction, then: Instruction) -> Waits:
    written, passes = first.writes, first.function.passes(first.architecture)
    if then.unit == "matrix":
        yield written & _sources_a_and_b(then), 4
        yield written & _source_c(then), 0 if written == _source_c(then) else 2
    else:
        yield written & then.reads, passes + 2
        yield written & then.writes, passes - 1
        yield _source_c(first) & then.writes, passes - 3


def _after_matrix_on_later_gpus(first: Instruction, then: Instruction) -> Waits:
    shape, is_gfx942 = first.function, first.architecture == "gfx942"
    written, passes = first.writes, shape.passes(first.architecture)
    # gfx942 multiplies float32 in a unit with a shorter pipeline.
    is_short = is_gfx942 and shape.source == "f32"
    to_read = {4: 6, 8: 11}[passes] if shape.is_double else passes + 3 - is_short
    if then.unit != "matrix":
        is_stored_double = shape.is_double and then.unit in _MEMORY
        yield written & then.reads, {4: 9, 8: 18}[passes] if is_stored_double else to_read
        yield written & then.writes, to_read
        if shape.is_double and then.name in ("v_fma_f64", "v_fmac_f64"):
            yield then.writes, 2
        yield _source_c(first) & then.writes, 0 if shape.is_double or is_short else passes - 1
        return
    yield written & _sources_a_and_b(then), to_read
    is_long = not then.function.is_double and not (is_gfx942 and then.function.source == "f32")
    if written == _source_c(then):
        is_small_double = shape.is_double and passes == 4 and then.name == first.name
        yield written, 4 if is_small_double else 2 if is_gfx942 and passes == 2 else 0
    elif shape.is_double:
        yield written & _source_c(then), 0 if is_long else {4: 4, 8: 9}[passes]
    elif is_gfx942:
        yield written & _source_c(then), (0 if is_long else passes) if is_short else passes + 1
    else:
        yield written & _source_c(then), passes + then.function.is_double


def _after_matrix(first: Instruction, then: Instruction) -> Rules:
    waits = (
        _after_matrix_on_gfx908 if first.architecture == "gfx908" else _after_matrix_on_later_gpus
    )
    rule = "mfma-to-mfma" if then.unit == "matrix" else "mfma-to-use"
    return ((rule, shared, states) for shared, states in waits(first, then))


def _needs(first: Instruction, then: Instruction, waived: Container[str]) -> tuple[int, int, str]:
    """The most wait states that any rule asks for, the registers that it is about, and its name."""
    rules = {"vector": _after_vector, "matrix": _after_matrix}.get(first.unit, _after_a_store)
    found = ((states, shared, rule) for rule, shared, states in rules(first, then) if shared)
    return max((each for each in found if each[2] not in waived), default=(0, 0, ""))


class Hazards:
    def __init__(self) -> None:
        self._clock = 0
        self._recent: list[tuple[int, Instruction]] = []

    def copy(self) -> "Hazards":
        other = Hazards()
        other._clock, other._recent = self._clock, self._recent.copy()
        return other

    def pause(self, states: int) -> None:
        self._clock += states

    def issue(self, then: Instruction, waived: Container[str]) -> None:
        """`waived` must be the same each time for one instruction, since its needs are cached."""
        if then.is_gfx10:  # its hardware resolves every dependency
            return
        clock, recent = self._clock, self._recent
        while recent and clock - recent[0][0] >= _MAX_WAIT_STATES[recent[0][1].unit]:
            del recent[0]
        if then.unit not in ("scalar", "smem"):
            superseded = 0  # registers that a later MFMA wrote, after waiting itself
            for since, first in reversed(recent):
                if (needs := then.hazards.get(first)) is None:
                    needs = then.hazards[first] = _needs(first, then, waived)
                is_early = clock - since < needs[0] and needs[1] & ~superseded
                superseded |= first.writes if first.unit == "matrix" else 0
                if is_early:
                    raise KernelFaultError(
                        f"comes {clock - since} wait states after `{first.text}`, and needs "
                        f"{needs[0]} for {first_register(needs[1])} by the rule {needs[2]}; "
                        "put s_nop or other work between them"
                    )
        self._clock += 1
        if then.unit in _MAX_WAIT_STATES and (then.unit not in _MEMORY or then.sources):
            recent.append((self._clock, then))
