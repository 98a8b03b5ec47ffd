"""The encodings of the scalar unit."""

from collections.abc import Sequence

from ..instruction import Instruction
from ..operands import LITERAL, Operand
from .words import BoundOperands, InstructionBits, explicit, size_with_literal


def _plain(
    words: InstructionBits, encoding: str, opcode: int, sources: Sequence[Operand]
) -> Instruction:
    name, operation = words.look_up(encoding, opcode)
    if not operation:
        return words.unknown(name, size_with_literal(sources))
    bound = words.bind(operation, [words.operand(16, 7)], sources)
    return words.instruction(name, "scalar", size_with_literal(bound.sources), bound)


def sop1(words: InstructionBits) -> Instruction:
    return _plain(words, "SOP1", words(8, 8), [words.operand(0)])


def sop2(words: InstructionBits) -> Instruction:
    return _plain(words, "SOP2", words(23, 7), [words.operand(0), words.operand(8)])


def sopc(words: InstructionBits) -> Instruction:
    return _plain(words, "SOPC", words(16, 7), [words.operand(0), words.operand(8)])


def sopk(words: InstructionBits) -> Instruction:
    name, operation = words.look_up("SOPK", words(23, 5))
    if not operation:
        return words.unknown(name, 4)
    register, immediate = words.operand(16, 7), words(0, 16)
    if name.startswith("s_setreg"):
        source = Operand(LITERAL, literal=words(32, 32)) if "imm32" in name else register
        bound = BoundOperands([], [source], [hex(immediate), str(source)])
        size = size_with_literal([source])
        return words.instruction(name, "scalar", size, bound, immediate=immediate)
    value = words.signed(0, 16) & 0xFFFFFFFF if name.endswith("i32") else immediate
    literal = Operand(LITERAL, literal=value)
    sources = [literal] if explicit(operation.results) else [register, literal]
    bound = words.bind(operation, [register], sources)
    bound.shown[-1] = hex(immediate)
    return words.instruction(name, "scalar", 4, bound, immediate=immediate)


def sopp(words: InstructionBits) -> Instruction:
    name, operation = words.look_up("SOPP", words(16, 7))
    if not operation:
        return words.unknown(name, 4)
    bound, immediate = words.bind(operation, [], []), words.signed(0, 16)
    if name == "s_waitcnt":
        counts = {
            "vmcnt": words(0, 4) | words(14, 2) << 4,
            "expcnt": words(4, 3),
            "lgkmcnt": words(8, 4),
        }
        waits = zip(counts.items(), (63, 7, 15), strict=True)
        spelled = [f"{kind}({n})" for (kind, n), most in waits if n < most] or ["vmcnt(63)"]
        vmcnt, _, lgkmcnt = counts.values()
        return words.instruction(name, "scalar", 4, bound, spelled, vmcnt=vmcnt, lgkmcnt=lgkmcnt)
    spelled = [] if "is bare" in operation.traits else [str(immediate)]
    return words.instruction(name, "scalar", 4, bound, spelled, immediate=immediate)
