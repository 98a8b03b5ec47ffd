"""Directed rounding, against exact fractions."""

import math
from fractions import Fraction

import numpy as np
import pytest

from amd import ROUNDS, kernel_text, launch, link
from kernmill.emulator.errors import UnsupportedError
from needs import needs_zig

pytestmark = needs_zig

NEAREST, UP, DOWN, TOWARD_ZERO = range(4)
LANES = 512 * ROUNDS


def rounded(exact, dtype, direction):
    """A Fraction as IEEE 754 rounds it. A float is a zero or an infinity that needs no rounding."""
    if isinstance(exact, float):
        return exact
    limits, size = np.finfo(dtype), abs(exact)
    exponent = size.numerator.bit_length() - size.denominator.bit_length()
    exponent -= size < Fraction(2) ** exponent
    unit = Fraction(2) ** (max(exponent, limits.minexp) - limits.nmant)
    is_away = direction == (UP if exact > 0 else DOWN)
    size = (math.ceil if is_away else math.floor)(size / unit) * unit
    if size > Fraction(float(limits.max)):
        size = math.inf if is_away else limits.max
    return -float(size) if exact < 0 else float(size)


def fma(a, b, c, direction):
    if not all(map(math.isfinite, (a, b, c))):
        return c if math.isfinite(a) and math.isfinite(b) else a * b + c
    if exact := Fraction(a) * Fraction(b) + Fraction(c):
        return exact
    are_negative = [math.copysign(1, each) < 0 for each in (a * b, c)]
    return -0.0 if (any if direction == DOWN else all)(are_negative) else 0.0


def scale(a, factor):
    is_plain = a and factor and math.isfinite(a) and abs(factor) < math.inf
    return Fraction(a) * Fraction(factor) if is_plain else a * float(factor)


def ldexp(a, power):
    power = min(max(power, -5000), 5000)
    return Fraction(a) * Fraction(2) ** power if a and math.isfinite(a) else a


def flush(a, dtype):
    return math.copysign(0, a) if abs(a) < float(np.finfo(dtype).tiny) else a


def mad(dtype):
    def exact(a, b, c, direction):
        a, b, c = (flush(each, dtype) for each in (a, b, c))
        product = flush(rounded(scale(a, b), dtype, direction), dtype)
        return flush(rounded(fma(product, 1.0, c, direction), dtype, direction), dtype)

    return exact


def fraction(dtype):
    def exact(a, direction):
        if not math.isfinite(a):
            return math.nan
        difference = rounded(fma(a, 1.0, -float(np.floor(a)), direction), dtype, direction)
        return min(difference, 1 - float(np.finfo(dtype).epsneg))

    return exact


def draw(rng, dtype):
    """Any bits, numbers of similar size, numbers that often give exact results, and the limits."""
    bits = rng.integers(0, 2**64, LANES, "u8").astype(f"u{np.dtype(dtype).itemsize}").view(dtype)
    if np.dtype(dtype).kind != "f":
        small = bits >> rng.integers(0, 8 * bits.itemsize, LANES).astype(dtype)
        return np.where(rng.random(LANES) < 0.3, bits, small)
    limits = np.finfo(dtype)
    edges = [0, 1, np.inf, limits.max, limits.tiny, limits.smallest_subnormal, 1 + limits.eps]
    kinds = [rng.normal(size=LANES), rng.integers(-2, 3, LANES), rng.choice(edges, LANES)]
    signs = rng.choice([-1, 1], LANES)
    return np.choose(rng.integers(0, 4, LANES), [bits, *((k * signs).astype(dtype) for k in kinds)])


def program_for(text, architecture="gfx90a", **modes):
    """Each lane has sources in v[2:3], v[4:5] and v[6:7], and stores v[8:9], which starts as the
    third source."""
    body = f"""v_lshl_add_u32 v0, s2, 6, v0\nv_lshlrev_b32 v1, 5, v0\nv_lshlrev_b32 v0, 3, v0
        global_load_dwordx4 v[2:5], v1, s[4:5]\nglobal_load_dwordx2 v[6:7], v1, s[4:5] offset:16
        s_waitcnt vmcnt(0)\nv_mov_b32 v8, v6\nv_mov_b32 v9, v7\n{text}
        global_store_dwordx2 v0, v[8:9], s[6:7]"""
    return link(kernel_text(body, architecture, **modes), architecture)


def results_of(program, sources, dtype, fourth_word=0):
    given, out = np.full((LANES, 4), fourth_word, "u8"), np.zeros((LANES, 1), "u8")
    for place, each in enumerate(sources):
        given[:, place] = each.view(f"u{each.itemsize}")
    launch(program, "k", LANES // 64, 64, given, out)
    return out.view(dtype)[:, 0]


def set_modes(single, other):
    return f"s_setreg_imm32_b32 hwreg(HW_REG_MODE, 0, 4), {single | other << 2}\n"


def operations():
    """The instruction, the types of its result and sources, and its exact result."""
    for name, t in (("f16", "f2"), ("f32", "f4"), ("f64", "f8")):
        d, a, b, c = (f"v[{n}:{n + 1}]" if t == "f8" else f"v{n}" for n in (8, 2, 4, 6))
        yield f"v_add_{name} {d}, {a}, {b}", [t] * 3, lambda a, b, to: fma(a, 1.0, b, to)
        yield f"v_mul_{name} {d}, {a}, {b}", [t] * 3, lambda a, b, to: scale(a, b)
        yield f"v_fma_{name} {d}, {a}, {b}, {c}", [t] * 4, fma
        yield f"v_fract_{name} {d}, {a}", [t] * 2, fraction(t)
        integer = "i2" if t == "f2" else "i4"
        yield f"v_ldexp_{name} {d}, {a}, v4", [t, t, integer], lambda a, n, to: ldexp(a, n)
        if t != "f8":
            yield f"v_sub_{name} v8, v2, v4", [t] * 3, lambda a, b, to: fma(b, -1.0, a, to)
            yield f"v_subrev_{name} v8, v2, v4", [t] * 3, lambda a, b, to: fma(a, -1.0, b, to)
            yield f"v_mad_{name} v8, v2, v4, v6", [t] * 4, mad(t)
            d, a, b, c = (f"v[{n}:{n + 1}]" if t == "f4" else f"v{n}" for n in (8, 2, 4, 6))
            yield f"v_pk_add_{name} {d}, {a}, {b}", [t] * 3, lambda a, b, to: fma(a, 1.0, b, to)
            yield f"v_pk_mul_{name} {d}, {a}, {b}", [t] * 3, lambda a, b, to: scale(a, b)
            yield f"v_pk_fma_{name} {d}, {a}, {b}, {c}", [t] * 4, fma
    yield "v_fmac_f32 v8, v2, v4", ["f4"] * 4, fma
    yield (
        "v_mul_legacy_f32 v8, v2, v4",
        ["f4"] * 3,
        lambda a, b, to: scale(a, b) if a and b else 0.0,
    )
    yield "s_mov_b64 vcc, 0\nv_div_fmas_f32 v8, v2, v4, v6", ["f4"] * 4, fma
    yield "v_fma_mix_f32 v8, v2, v4, v6 op_sel_hi:[1,1,0]", ["f4", "f2", "f2", "f4"], fma
    yield "v_fma_mixlo_f16 v8, v2, v4, v6 op_sel_hi:[1,0,1]", ["f2", "f2", "f4", "f2"], fma
    for name, *types in (
        ("f16_f32", "f2", "f4"), ("f32_f64", "f4", "f8"), ("f32_i32", "f4", "i4"),
        ("f32_u32", "f4", "u4"), ("f16_i16", "f2", "i2"), ("f16_u16", "f2", "u2"),
    ):  # fmt: skip
        source = "v[2:3]" if types[1] == "f8" else "v2"
        yield f"v_cvt_{name} v8, {source}", types, lambda a, to: scale(a, 1)


OPERATIONS = [*operations()]


@pytest.mark.slow
@pytest.mark.parametrize(("text", "types", "exact"), OPERATIONS, ids=[o[0] for o in OPERATIONS])
def test_a_result_is_the_exact_one_rounded_in_its_types_direction(text, types, exact):
    rng, (dtype, *source_types) = np.random.default_rng(0), types
    modes = "s_load_dword s8, s[4:5], 24\ns_waitcnt 0\ns_setreg_b32 hwreg(HW_REG_MODE, 0, 4), s8\n"
    program = program_for(modes + text)
    for direction in (UP, DOWN, TOWARD_ZERO):
        sources = [draw(rng, each) for each in source_types]
        with np.errstate(all="ignore"):
            if source_types[2:]:  # a sum that nearly cancels
                sources[2][::4] = -(sources[0] * sources[1])[::4]
        other = direction if "f32_f64" in text else direction % 3 + 1
        mode = direction | other << 2 if dtype == "f4" else other | direction << 2
        found = results_of(program, sources, dtype, mode).tolist()
        for *values, result in zip(*(each.tolist() for each in sources), found, strict=True):
            wanted = rounded(exact(*values, direction), dtype, direction)
            assert result.hex() == wanted.hex(), (values, direction)


def result_of(text, value, dtype="f4", architecture="gfx90a", **modes):
    program = program_for(text, architecture, **modes)
    (result,) = set(results_of(program, [np.full(LANES, value, "f4")], dtype).tolist())
    return result


def test_the_descriptor_sets_the_modes_as_misa_does_for_gfx940():
    modes = {"float_round_mode_32": TOWARD_ZERO, "float_round_mode_16_64": TOWARD_ZERO}
    assert result_of("v_cvt_f16_f32 v8, v2", 2051, "f2", "gfx942") == 2052
    assert result_of("v_cvt_f16_f32 v8, v2", 2051, "f2", "gfx942", **modes) == 2050
    assert result_of("v_add_f32 v8, 1.0, v2", -(2.0**-60), "f4", "gfx942", **modes) == 1 - 2.0**-24


def test_an_overflow_follows_the_direction_and_the_modifiers():
    largest, doubling = float(np.finfo("f4").max), "v_add_f32 v8, 0, v2 mul:2"
    modes = {"float_denorm_mode_32": 0, "ieee_mode": 0}
    assert result_of(set_modes(UP, NEAREST) + doubling, largest, **modes) == math.inf
    assert result_of(set_modes(DOWN, NEAREST) + doubling, largest, **modes) == largest
    narrowing = set_modes(NEAREST, UP) + "v_cvt_f16_f32 v8, v2"
    assert result_of(narrowing, 65505, "f2") == math.inf
    assert result_of(narrowing, 65505, "f2", fp16_overflow=1) == 65504


def test_mfma_and_a_conversion_with_its_own_direction_ignore_the_mode():
    mfma = "v_mfma_f32_4x4x1f32 v[8:11], v2, v2, 0\ns_nop 4"
    assert result_of(set_modes(UP, UP) + mfma, 4097) == 4097**2 - 1
    assert result_of(set_modes(UP, UP) + "v_cvt_pkrtz_f16_f32 v8, v2, 0", 2051, "f2") == 2050


def test_narrowing_float64_under_two_different_modes_is_not_guessed():
    with pytest.raises(UnsupportedError, match="has two rounding modes"):
        result_of(set_modes(UP, NEAREST) + "v_cvt_f32_f64 v8, v[2:3]", 0)
