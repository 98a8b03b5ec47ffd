"""The encodings of the vector and matrix units."""

from ..instruction import Instruction, Operation
from ..isa.permutations import IS_DPP8, dpp_control
from ..operands import (
    A0,
    DPP,
    DPP8,
    DPP8_FETCHING_INACTIVE,
    FIELDS,
    HALVES,
    LITERAL,
    SDWA,
    V0,
    VCC,
    Operand,
    width_of,
)
from .decoder import Decoder, explicit, size_with_literal
from .opcodes import has_short_form

_SELECTIONS = (*FIELDS, "DWORD")
_UNUSED = ("UNUSED_PAD", "UNUSED_SEXT", "UNUSED_PRESERVE", "UNUSED_PAD")
_SCALES = ("", "mul:2", "mul:4", "div:2")


def _has_half_result(operation: Operation) -> bool:
    return any(width_of(each) == 16 for each in operation.results[:1])


def _destination(words: Decoder, operation: Operation, low: int) -> Operand:
    if "to scalar" in operation.traits or operation.results[:1] == ["mask"]:
        return words.operand(low)
    if words.is_gfx10 and _has_half_result(operation):  # it keeps the register's high half
        return Operand(V0 + words(low, 8), field="WORD_0", preserves=True)
    return Operand((A0 if "to accumulation" in operation.traits else V0) + words(low, 8))


def _as_accumulation(operand: Operand, is_wanted: object = True) -> Operand:
    is_vector = V0 <= operand.code < A0
    return operand._replace(code=operand.code + A0 - V0) if is_wanted and is_vector else operand


def _bit_list(name: str, value: int, count: int, usual: int = 0) -> str:
    """A modifier with a bit for each operand."""
    each = [value >> place & 1 for place in range(count)]
    return "" if each == [usual] * count else f"{name}:[{','.join(map(str, each))}]"


def _sdwa(words: Decoder, operation: Operation) -> Instruction:
    sources = [
        Operand(
            words.operand(field).code if words(low + 7) else V0 + words(field, 8),
            field=_SELECTIONS[words(low, 3)],
            is_extended=bool(words(low + 3)),
            is_negated=bool(words(low + 4)),
            is_absolute=bool(words(low + 5)),
        )
        for field, low in ((32, 48), (9, 56))
    ][: min(len(explicit(operation.sources)), 2)]
    spelled = [f"src{place}_sel:{each.field}" for place, each in enumerate(sources)]
    if words.encoding == "VOPC":
        result, clamp, scale = words.operand(40, 7) if words(47) else Operand(VCC), 0, 0
    else:
        field, unused = _SELECTIONS[words(40, 3)], words(43, 2)
        clamp, scale = words(45), words(46, 2)
        result = Operand(
            V0 + words(17, 8), field=field, is_extended=unused == 1, preserves=unused == 2
        )
        destination = f"dst_sel:{field} dst_unused:{_UNUSED[unused]}"
        spelled[:0] = words.flag("clamp", 45), _SCALES[scale], destination
    words.bind(operation, [result, Operand(VCC)], [*sources, Operand(VCC)])
    if any(each.type.endswith("64") or each.code == LITERAL for each in words.sources):
        return words.unknown(f"{words.name}_sdwa")
    return words.instruction("vector", spelled, suffix="_sdwa", clamp=clamp, scale=scale)


def _dpp(words: Decoder, operation: Operation, result: Operand) -> Instruction:
    if (control := dpp_control(words(40, 9), words.is_gfx10)) is None:
        return words.unknown(f"{words.name}_dpp with the control {words(40, 9):#x}")
    sources = [
        Operand(V0 + number, is_negated=bool(words(low)), is_absolute=bool(words(low + 1)))
        for number, low in ((words(32, 8), 52), (words(9, 8), 54))
    ]
    words.bind(operation, [result, Operand(VCC)], [*sources, Operand(VCC)])
    rows, banks, fills = words(60, 4), words(56, 4), words(51)
    text = f"{control.text} row_mask:{rows:#x} bank_mask:{banks:#x}"
    fetches = words(50) if words.is_gfx10 else 0
    spelled = text, words.flag("bound_ctrl:1", 51), "fi:1" if fetches else ""
    return words.instruction(
        "vector", spelled, suffix="_dpp",
        dpp=words(40, 9), rows=rows, banks=banks, fills=fills, fetches_inactive=fetches,
    )  # fmt: skip


def _dpp8(words: Decoder, operation: Operation, result: Operand) -> Instruction:
    """Each lane reads any of its group of eight. An inactive one reads as zero, unless fetched."""
    code, fetches = IS_DPP8 | words(40, 24), words(0, 9) == DPP8_FETCHING_INACTIVE
    control = dpp_control(code, words.is_gfx10)
    assert control
    sources = [Operand(V0 + words(low, 8)) for low in (32, 9)]
    words.bind(operation, [result, Operand(VCC)], [*sources, Operand(VCC)])
    return words.instruction(
        "vector", [control.text, "fi:1" if fetches else ""], suffix="_dpp",
        dpp=code, rows=15, banks=15, fills=1, fetches_inactive=fetches,
    )  # fmt: skip


def short_form(words: Decoder) -> Instruction:
    """VOP1, VOP2 and VOPC, with their SDWA and DPP forms."""
    first = words.operand(0, 9)
    is_dpp8 = words.is_gfx10 and first.code in (DPP8, DPP8_FETCHING_INACTIVE)
    if not (operation := words.operation):
        return words.unknown(size=8 if is_dpp8 or first.code in (SDWA, DPP, LITERAL) else 4)
    result = Operand(VCC) if words.encoding == "VOPC" else _destination(words, operation, 17)
    if operation.sources and "is plain" not in operation.traits:
        if first.code == SDWA:
            return _sdwa(words, operation)
        if is_dpp8 or first.code == DPP:
            return (_dpp8 if is_dpp8 else _dpp)(words, operation, result)
    first = _as_accumulation(first, "from accumulation" in operation.traits)
    sources = [first, Operand(V0 + words(9, 8)), Operand(VCC)]
    words.bind(operation, [result, Operand(VCC)], sources)
    if words.name == "v_swap_b32":
        if first.code < V0:
            return words.unknown(f"{words.name} of {first}", 4)
        words.results.append(first)
    suffix = "" if "is plain" in operation.traits else "_e32"
    return words.instruction("vector", size=size_with_literal(words.sources), suffix=suffix)


def _three_sources(words: Decoder, negated: int = 0, absolute: int = 0) -> list[Operand]:
    return [
        words.operand(32 + 9 * place, 9)._replace(
            is_negated=bool(negated >> place & 1),
            is_absolute=bool(absolute >> place & 1),
        )
        for place in range(3)
    ]


def vop3(words: Decoder) -> Instruction:
    operation, is_short = words.operation, has_short_form(words.generation, words(16, 10))
    if not operation or (is_short and "is plain" in operation.traits):
        return words.unknown()
    has_carry = len(explicit(operation.results)) > 1
    result = _destination(words, operation, 0)
    sources = _three_sources(words, words(61, 3), 0 if has_carry else words(8, 3))
    count, spelled = len(explicit(operation.sources)), []
    if words.name.startswith("v_permlane"):
        words.bind(operation, [result], sources)
        return words.instruction(
            "vector", [_bit_list("op_sel", words(11, 2), 2)], size=size_with_literal(sources, 8),
            fetches_inactive=words(11), fills=words(12),
        )  # fmt: skip
    is_gfx10_half = words.is_gfx10 and not is_short and _has_half_result(operation)
    if "selects halves" in operation.traits or is_gfx10_half:
        sources = [
            each._replace(field="WORD_1") if words(11 + place) else each
            for place, each in enumerate(sources)
        ]
        if operation.results[0].endswith("16"):
            result = result._replace(field=HALVES[words(14)], preserves=True)
        spelled = [_bit_list("op_sel", words(11, count) | words(14) << count, count + 1)]
    words.bind(operation, [result, words.operand(8, 7)], sources)
    if (size := size_with_literal(words.sources, 8)) > 8 and not words.is_gfx10:
        return words.unknown()
    clamp, scale, suffix = words(15), words(59, 2), "_e64" if is_short else ""
    spelled += words.flag("clamp", 15), _SCALES[scale]
    return words.instruction("vector", spelled, size=size, suffix=suffix, clamp=clamp, scale=scale)


def _matrix(words: Decoder, operation: Operation) -> Instruction:
    accumulates = words(15) or words.architecture == "gfx908"
    kinds = zip(_three_sources(words), (words(59), words(60), accumulates), strict=True)
    sources = [_as_accumulation(each, is_wanted) for each, is_wanted in kinds]
    result = _as_accumulation(Operand(V0 + words(0, 8)), accumulates)
    cbsz, abid, blgp, negated = words(8, 3), words(11, 4), words(61, 3), 0
    if words.name.startswith("v_mfma_f64") and words.architecture == "gfx942":
        blgp, negated = 0, blgp
    named = {"cbsz": cbsz, "abid": abid, "blgp": blgp}
    spelled = [f"{key}:{value}" for key, value in named.items() if value]
    spelled.append(_bit_list("neg", negated, 3))
    words.bind(operation, [result], sources)
    return words.instruction("matrix", spelled, cbsz=cbsz, abid=abid, blgp=blgp, negated=negated)


def vop3p(words: Decoder) -> Instruction:
    if not (operation := words.operation):
        return words.unknown()
    count = len(explicit(operation.sources))
    if (size := size_with_literal(_three_sources(words)[:count], 8)) > 8 and not words.is_gfx10:
        return words.unknown()
    if words.name.startswith("v_mfma"):
        return _matrix(words, operation)
    result = _destination(words, operation, 0)
    if words.name.startswith("v_accvgpr"):
        source = _as_accumulation(words.operand(32, 9), "from accumulation" in operation.traits)
        words.bind(operation, [result], [source])
        return words.instruction("vector")
    low, high = words(11, count), (words(59, 2) | words(14) << 2) & (1 << count) - 1
    is_mixed = "_mix" in words.name
    neg_lo, neg_hi, sources = words(61, count), words(8, count), _three_sources(words)
    if is_mixed:  # its bits for negating high halves take absolute values instead
        neg_lo, neg_hi, sources = 0, 0, _three_sources(words, neg_lo, neg_hi)
    spelled = [
        _bit_list("op_sel", low, count),
        _bit_list("op_sel_hi", high, count, not is_mixed),
        _bit_list("neg_lo", neg_lo, count),
        _bit_list("neg_hi", neg_hi, count),
    ]
    words.bind(operation, [result], sources)
    if words.name.startswith("v_dot") and any(spelled):
        return words.unknown(f"{words.name} with op_sel or neg", size)
    spelled.append(words.flag("clamp", 15))
    return words.instruction(
        "vector", spelled, size=size,
        clamp=words(15), op_sel=low, op_sel_hi=high, neg_lo=neg_lo, neg_hi=neg_hi,
    )  # fmt: skip
