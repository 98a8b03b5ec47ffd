"""The encodings of the scalar unit."""

from ..counters import MAX_COUNT
from ..instruction import Instruction
from ..operands import LITERAL, NULL, Operand
from .decoder import Decoder, explicit, size_with_literal


def alu(words: Decoder) -> Instruction:
    """SOP1, SOP2 and SOPC."""
    sources = [words.operand(low) for low in ((0,) if words.encoding == "SOP1" else (0, 8))]
    if not (operation := words.operation):
        return words.unknown(size=size_with_literal(sources))
    words.bind(operation, [words.operand(16, 7)], sources)
    return words.instruction("scalar", size=size_with_literal(words.sources))


def sopk(words: Decoder) -> Instruction:
    if not (operation := words.operation):
        return words.unknown(size=4)
    register, immediate = words.operand(16, 7), words(0, 16)
    if words.name.startswith("s_waitcnt"):
        if register.code != NULL:
            return words.unknown(f"{words.name} with a register", 4)
        counts = {
            counter: immediate & MAX_COUNT if words.name.endswith(counter) else MAX_COUNT
            for counter in ("vmcnt", "lgkmcnt")
        }
        words.shown = [str(register), hex(immediate)]
        return words.instruction("scalar", size=4, vmcnt=counts["vmcnt"], lgkmcnt=counts["lgkmcnt"])
    if words.name.startswith("s_setreg"):
        source = Operand(LITERAL, literal=words(32, 32)) if "imm32" in words.name else register
        words.sources, words.shown = [source], [hex(immediate), str(source)]
        return words.instruction("scalar", size=size_with_literal([source]), immediate=immediate)
    value = words.signed(0, 16) & 0xFFFFFFFF if words.name.endswith("i32") else immediate
    literal = Operand(LITERAL, literal=value)
    sources = [literal] if explicit(operation.results) else [register, literal]
    words.bind(operation, [register], sources)
    words.shown[-1] = hex(immediate)
    return words.instruction("scalar", size=4, immediate=immediate)


def _wait(words: Decoder) -> Instruction:
    vmcnt, lgkmcnt = words(0, 4) | words(14, 2) << 4, words(8, 6 if words.is_gfx10 else 4)
    if lgkmcnt == 15 and not words.is_gfx10:  # the highest count waits for nothing
        lgkmcnt = MAX_COUNT
    counts = (
        ("vmcnt", vmcnt, MAX_COUNT),
        ("expcnt", words(4, 3), 7),
        ("lgkmcnt", lgkmcnt, MAX_COUNT),
    )
    spelled = [f"{kind}({n})" for kind, n, most in counts if n < most] or [f"vmcnt({MAX_COUNT})"]
    return words.instruction("scalar", spelled, size=4, vmcnt=vmcnt, lgkmcnt=lgkmcnt)


def sopp(words: Decoder) -> Instruction:
    if not (operation := words.operation):
        return words.unknown(size=4)
    words.bind(operation, [], [])
    if words.name == "s_waitcnt":
        return _wait(words)
    immediate = words.signed(0, 16)
    spelled = [] if "is bare" in operation.traits else [str(immediate)]
    return words.instruction("scalar", spelled, size=4, immediate=immediate)
