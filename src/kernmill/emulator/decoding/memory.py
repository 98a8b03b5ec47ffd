"""The encodings of loads, stores and atomics."""

from ..architectures import accumulation_of
from ..instruction import Instruction, Operation
from ..operands import A0, NULL, V0, Operand
from .decoder import Decoder

_OFF = 0x7F
_SEGMENTS = ("flat", "scratch", "global", "")


def _offset(value: int, name: str = "offset") -> str:
    return f"{name}:{value}" if value else ""


def _policy(words: Decoder, *places: int) -> list[str]:
    """The names of the cache policy bits that are set, from the places of the three."""
    usual = "glc", "slc", "dlc" if words.is_gfx10 else "scc"
    names = ("sc0", "nt", "sc1") if words.architecture == "gfx942" else usual
    return [words.flag(name, place) for name, place in zip(names, places, strict=True)]


def _data_file(words: Decoder, place: int) -> int:
    """The first register of the file with the data. On GFX9, a bit chooses the AGPRs."""
    return A0 if words(place) and not words.is_gfx10 else V0


def _returning(operation: Operation, glc: int) -> Operation:
    """An atomic returns the old value only if its GLC bit is set."""
    returns_nothing = "is atomic" in operation.traits and not glc
    return operation._replace(results=[]) if returns_nothing else operation


def smem(words: Decoder) -> Instruction:
    if not (operation := words.operation):
        return words.unknown()
    words.bind(operation, [words.operand(6, 7)], [])
    if "_load_" not in words.name:
        return words.instruction("smem")
    base = Operand(2 * words(0, 6), "b128" if "buffer" in words.name else "u64")
    offset = words.signed(32, 21) if words.is_gfx10 or words(17) else 0
    if words.is_gfx10:
        index = None if words(57, 7) == NULL else words.operand(57, 7)
    else:
        index = words.operand(57 if words(14) else 32, 7) if words(14) or not words(17) else None
    words.shown.extend([str(base), str(index or hex(offset))])
    spelled = [_offset(offset) if index else "", words.flag("glc", 16)]
    spelled.append(words.flag("dlc", 14) if words.is_gfx10 else "")
    return words.instruction("smem", spelled, address=(base, index), offset=offset)


def ds(words: Decoder) -> Instruction:
    if words(17 if words.is_gfx10 else 16) and words.name:
        return words.unknown(f"{words.name} gds")
    if not (operation := words.operation):
        return words.unknown()
    first = _data_file(words, 25)
    data = [Operand(first + words(low, 8)) for low in (40, 48)]
    words.bind(operation, [Operand(first + words(56, 8))], data)
    address = [] if "has no address" in operation.traits else [Operand(V0 + words(32, 8))]
    words.shown[len(words.results) : len(words.results)] = map(str, address)
    spelled = [_offset(words(0, 16))]
    if "is double" in operation.traits:
        spelled = [_offset(words(0, 8), "offset0"), _offset(words(8, 8), "offset1")]
    return words.instruction("lds", spelled, address=address, offset=words(0, 16))


def flat(words: Decoder) -> Instruction:
    segment = _SEGMENTS[words(14, 2)]
    has_base = words(48, 7) != _OFF and not (words.is_gfx10 and words(48, 7) == NULL)
    words.name = words.name.replace("global", segment) if segment else ""
    is_gfx942 = words.architecture == "gfx942"
    if words.name and words(13) and not (is_gfx942 and segment == "scratch"):
        return words.unknown(f"{words.name} lds")
    if not (operation := words.operation):
        return words.unknown()
    first = _data_file(words, 55)
    fields = [Operand(first + words(56, 8))], [Operand(first + words(40, 8))]
    words.bind(_returning(operation, words(16)), *fields)
    lane: Operand | None = Operand(V0 + words(32, 8), "u64")
    base = None
    if segment != "flat" and has_base:
        base = words.operand(48, 7)._replace(type="u64" if segment == "global" else "u32")
    if base or segment == "scratch":
        # On GFX10, a scratch access has the lane's offset if its base is null, and none if off.
        without_base = words(48, 7) == NULL if words.is_gfx10 else not base
        is_used = segment == "global" or (words(13) if is_gfx942 else without_base)
        lane = Operand(V0 + words(32, 8)) if is_used else None
    words.shown.insert(len(words.results), str(lane or "off"))
    if segment != "flat":
        words.shown.append(str(base or "off"))
    width = 12 if words.is_gfx10 else 13
    offset = words(0, width - 1) if segment == "flat" else words.signed(0, width)
    spelled = [_offset(offset), *_policy(words, 16, 17, 12 if words.is_gfx10 else 25)]
    unit = "flat" if segment == "flat" else "vmem"
    return words.instruction(unit, spelled, address=(lane, base), offset=offset)


def mubuf(words: Decoder) -> Instruction:
    if not (operation := words.operation):
        return words.unknown()
    if words(16) or (words(55) and accumulation_of(words.architecture) != "unified"):
        return words.unknown(f"{words.name} {'lds' if words(16) else 'tfe'}")
    data = Operand(_data_file(words, 55) + words(40, 8))
    words.bind(_returning(operation, words(14)), [data], [data])
    policy = _policy(words, 14, 54 if words.is_gfx10 else 17, 15)
    if not words.shown:
        return words.instruction("vmem", policy)
    has_offset, has_index, first = words(12), words(13), V0 + words(32, 8)
    index = Operand(first) if has_index else None
    lane = Operand(first + has_index) if has_offset else None
    both = Operand(first, "b64") if index and lane else index or lane or "off"
    resource, base = Operand(4 * words(48, 5), "b128"), words.operand(56)
    words.shown[:] = words.shown[-1], str(both), str(resource), str(base)
    spelled = [words.flag("idxen", 13), words.flag("offen", 12), _offset(words(0, 12)), *policy]
    address = index, lane, resource, base
    return words.instruction("vmem", spelled, address=address, offset=words(0, 12))
