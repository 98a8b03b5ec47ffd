"""The functions that generated C calls. To vectorise, those on floats have no branches."""

import re
from collections.abc import Iterator

from kernmill_runtime.dtypes import DTYPES, DType, find_dtype

# A definition whose name ends in _$t serves each dtype of the kinds in its tag.
_LIBRARY = r"""
[float int uint bool]
INLINE $T where_$t(int condition, $T a, $T b) { return condition ? a : b; }

[float]
INLINE $T minimum_$t($T a, $T b) { return ((a < b) | (a != a)) ? a : b; }

[float]
INLINE $T maximum_$t($T a, $T b) { return ((a > b) | (a != a)) ? a : b; }

[int uint]
INLINE $T minimum_$t($T a, $T b) { return a < b ? a : b; }

[int uint]
INLINE $T maximum_$t($T a, $T b) { return a > b ? a : b; }

[float int uint]
INLINE $T add_$t($T a, $T b) { return a + b; }

[float int uint]
INLINE $T fold_$op_$t($T *lanes, int count) {
    _Pragma("GCC unroll 16") for (int half = count / 2; half > 0; half /= 2)
        _Pragma("omp simd") for (int lane = 0; lane < half; lane++)
            lanes[lane] = $op_$t(lanes[lane], lanes[lane + half]);
    return lanes[0];
}

[float]
/* Adds a partial sum to the total, and returns the rounding error, which starts the next one. */
INLINE $T carry_$t($T *total, $T partial) {
    $T sum = *total + partial, lost = partial - (sum - *total);
    /* NaN if the sum is not finite. A test with constants would cost the loop two registers. */
    $T nothing = lost - lost;
    *total = sum;
    return where_$t(nothing == nothing, lost, 0);
}

[int]
INLINE $T absolute_$t($T a) { return a < 0 ? -a : a; }

[int]
INLINE $T floor_divide_$t($T a, $T b) {
    if (b == 0 || b == -1)
        return a * b;
    return a / b - (a % b != 0 && (a < 0) != (b < 0));
}

[int]
INLINE $T remainder_$t($T a, $T b) {
    $T rest = b == 0 || b == -1 ? 0 : a % b;
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

[uint]
INLINE $T floor_divide_$t($T a, $T b) { return b ? a / b : 0; }

[uint]
INLINE $T remainder_$t($T a, $T b) { return b ? a % b : 0; }

[int uint]
INLINE $T left_shift_$t($T a, $T b) { return ($U)b < $BITS ? ($T)(($U)a << b) : 0; }

[int uint]
INLINE $T right_shift_$t($T a, $T b) { return ($U)b < $BITS ? a >> b : a >> ($BITS - 1) >> 1; }

[int uint]
INLINE $T power_$t($T base, $T exponent) {
    uint64_t result = exponent > 0 || exponent == 0 || base == 1 || base + 1 == 0;
    for (uint64_t factor = base, rest = ($U)exponent; rest; rest >>= 1, factor *= factor)
        result *= rest & 1 ? factor : 1;
    return ($T)result;
}

[float]
INLINE uint64_t to_uint64_$t($T a) { return a < 0 ? (uint64_t)(int64_t)a : (uint64_t)a; }

[float]
INLINE $T remainder_$t($T a, $T b) {
    $T rest = __builtin_fmod$f(a, b);
    return rest == 0 ? __builtin_copysign$f(0, b) : (rest < 0) != (b < 0) ? rest + b : rest;
}

[float]
INLINE $T floor_divide_$t($T a, $T b) {
    $T rest = __builtin_fmod$f(a, b), whole = (a - rest) / b - (rest != 0 && (rest < 0) != (b < 0));
    $T below = __builtin_floor$f(whole);
    $T nearest = whole == 0 ? __builtin_copysign$f(0, a / b) : below + (whole - below > 0.5$f);
    return b == 0 ? a / b : nearest;
}

[float]
INLINE $T fused_$t($T a, $T b, $T c) {
#if defined(__FMA__) || defined(__aarch64__)
    return __builtin_fma$f(a, b, c);
#else
    return a * b + c;
#endif
}

[float]
INLINE $U bits_of_$t($T value) { return (union { $T value; $U bits; }){value}.bits; }

[float]
INLINE $T from_bits_$t($U bits) { return (union { $U bits; $T value; }){bits}.value; }

INLINE float from_float16_f32(uint16_t stored) {
    uint32_t magnitude = (stored & 0x7fffu) << 13;
    float tiny = from_bits_f32(magnitude + 0x38800000) - 0x1p-14f;
    uint32_t normal = magnitude + (magnitude < 0x0f800000 ? 0x38000000 : 0x70000000);
    uint32_t sign = (stored & 0x8000u) << 16;
    return from_bits_f32(sign | (magnitude < 0x800000 ? bits_of_f32(tiny) : normal));
}

INLINE uint16_t to_float16_f32(float value) {
    uint32_t bits = bits_of_f32(value) & 0x7fffffff;
    uint32_t tiny = bits_of_f32(from_bits_f32(bits) + 0.5f) - 0x3f000000;
    uint32_t normal = (bits - 0x38000000 + 0xfff + (bits >> 13 & 1)) >> 13;
    uint32_t finite = bits < 0x38800000 ? tiny : normal;
    uint32_t beyond = bits > 0x7f800000 ? 0x7e00 : 0x7c00;
    return (uint16_t)((bits < 0x47800000 ? finite : beyond) | (bits_of_f32(value) >> 16 & 0x8000));
}

/* e^r - 1, for |r| up to log(2) / 2. These polynomials are minimax fits. */
INLINE float small_expm1_f32(float r) {
    float p = $horner(r: 0.0013946432 0.008366583 0.04166628 0.16666543 0.5);
    return fused_f32(p, r * r, r);
}

/* e^r - 1, for |r| up to log(2) / 2. These polynomials are minimax fits. */
INLINE double small_expm1_f64(double r) {
    double p = $horner(r: 2.5113276628780042e-08 2.762635382544914e-07 2.7557231702372833e-06
        2.48015043629339e-05 0.00019841269898884876 0.001388888893246637 0.008333333333316472
        0.04166666666657326 0.16666666666666682 0.5000000000000006);
    return fused_f64(p, r * r, r);
}

[float]
/* Times 2^n. `rounded` is n + $ROUNDER + 2 * $BIAS. Two steps reach the subnormal numbers. */
INLINE $T scaled_$t($T value, $T rounded) {
    $U both = bits_of_$t(rounded), first = both >> 1;
    return value * from_bits_$t(first << $FRACTION) * from_bits_$t((both - first) << $FRACTION);
}

[float]
INLINE $T exp_$t($T x) {
    int vanishes = x < -$EXP_LEAST;
    x = where_$t(vanishes, 0, where_$t(x > $EXP_MOST, $EXP_MOST, x));
    $T rounded = fused_$t(x, 1.4426950408889634$f, $ROUNDER + 2 * $BIAS);
    $T n = rounded - ($ROUNDER + 2 * $BIAS);
    $T r = fused_$t(n, -$LOG_LOW, fused_$t(n, -$LOG_HIGH, x));
    return where_$t(vanishes, 0, scaled_$t(1 + small_expm1_$t(r), rounded));
}

[float]
INLINE $T exp2_$t($T x) {
    int vanishes = x < -$BIAS - $FRACTION - 1;
    x = where_$t(vanishes, 0, where_$t(x > $BIAS + 1, $BIAS + 1, x));
    $T rounded = x + ($ROUNDER + 2 * $BIAS), r = x - (rounded - ($ROUNDER + 2 * $BIAS));
    return where_$t(vanishes, 0, scaled_$t(1 + small_expm1_$t(r * 0.6931471805599453$f), rounded));
}

[float]
INLINE $T tanh_$t($T x) {
    $T twice = 2 * __builtin_fabs$f(x);
    twice = where_$t(twice > 40, 40, twice);
    $T rounded = fused_$t(twice, 1.4426950408889634$f, $ROUNDER + $BIAS);
    $T n = rounded - ($ROUNDER + $BIAS), power = from_bits_$t(bits_of_$t(rounded) << $FRACTION);
    $T r = fused_$t(n, -$LOG_LOW, fused_$t(n, -$LOG_HIGH, twice));
    $T expm1 = fused_$t(power, small_expm1_$t(r), power - 1);
    return __builtin_copysign$f(expm1 / (expm1 + 2), x);
}

INLINE float atanh_series_f32(float z) {
    return $horner(z: 0.29871875 0.39977536 0.66666776);
}

INLINE double atanh_series_f64(double z) {
    return $horner(z: 0.14796103085104778 0.15314035948459043 0.18183564867830093
        0.22222198563333112 0.2857142874247798 0.399999999994143 0.6666666666666734);
}

[float]
/* For x = 2^n * m, with m near 1: n * per_octave + log(m) * per_unit. */
INLINE $T logarithm_$t($T x, $T per_octave, $T per_unit) {
    int is_tiny = x < $TINY;
    $U root = bits_of_$t(0.7071067811865476$f);
    $U bits = bits_of_$t(x * where_$t(is_tiny, 0x1p$FRACTION$f, 1)) + (bits_of_$t(1) - root);
    $T n = (int32_t)(bits >> $FRACTION) - where_$t(is_tiny, $BIAS + $FRACTION, $BIAS);
    $T f = from_bits_$t((bits & ((($U)1 << $FRACTION) - 1)) + root) - 1, s = f / (2 + f);
    $T near_one = fused_$t(-s, fused_$t(-s * s, atanh_series_$t(s * s), f), f);
    $T outside = where_$t(x == 0, -__builtin_inf$f(), where_$t(x < 0, __builtin_nan$f(""), x));
    int is_inside = (x > 0) & (x < __builtin_inf$f());
    return where_$t(is_inside, fused_$t(n, per_octave, near_one * per_unit), outside);
}

[float]
INLINE $T log_$t($T x) { return logarithm_$t(x, 0.6931471805599453$f, 1); }

[float]
INLINE $T log2_$t($T x) { return logarithm_$t(x, 1, 1.4426950408889634$f); }

INLINE float erf_f32(float x) {
    float a = __builtin_fabsf(x), z = x * x;
    float near = $horner(z: -0.0006111281 0.0050162263 -0.026781956 0.1128223 -0.37612534
        0.12837915);
    a = where_f32(a > 4, 4, a);
    float log2_rest = $horner(a: 0.0002389045 -0.0039956286 0.03062146 -0.14719105 -0.92213315
        -1.625328 -0.0006292791);
    float rounded = log2_rest + (0x1.8p23f + 127), r = log2_rest - (rounded - (0x1.8p23f + 127));
    float power = $horner(r: 0.0013276472 0.009675541 0.05550713 0.2402212 0.69314694 1.0000001);
    float far = fused_f32(-power, from_bits_f32(bits_of_f32(rounded) << 23), 1);
    return where_f32(a < 0.9f, fused_f32(near, x, x), __builtin_copysignf(far, x));
}

INLINE double erf_f64(double x) {
    double a = __builtin_fabs(x), z = x * x;
    double near = $horner(z: -8.497779356058856e-10 1.4053167486525174e-08 -1.627685092279891e-07
        1.6455364004286369e-06 -1.4925309916246917e-05 0.00012055321485752813
        -0.0008548326767343458 0.005223977621820336 -0.026866170644828793 0.1128379167095382
        -0.3761263890318373 0.1283791670955126);
    a = where_f64(a > 6, 6, a);
    double t = (a - 3) / (a + 3);
    double rest = $horner(t: -6.9156227753683395e-06 -7.860243169080322e-06 6.907112186930332e-05
        4.762891149961e-05 -0.0005966397899222233 0.0007076329651632113 0.004269055002419295
        -0.024392518369098354 0.071665835304204 -0.15011593648570945 0.24560380173176638
        -0.3262335600416415 0.17900115118141624);
    double far = fused_f64(-rest, exp_f64(-a * a), 1);
    return where_f64(a < 0.9, fused_f64(near, x, x), __builtin_copysign(far, x));
}

INLINE double fraction_f64(double x) { return x - __builtin_rint(x); }

/* x / 2 pi, less the nearest whole number. Each piece of 1 / 2 pi has 29 bits, so that its product
 * with a float is exact, however large that is. */
INLINE double turns_f32(float x) {
    double turns = fraction_f64(x * 0x1.45f306dp-3) + fraction_f64(x * 0x1.9391054p-32);
    turns = fraction_f64(turns + fraction_f64(x * 0x1.4fe13abp-61));
    turns += fraction_f64(x * 0x1.d1f534dp-90) + fraction_f64(x * 0x1.b81b6c5p-119);
    return fraction_f64(fused_f64(x, 0x1.5993c439041fep-150, turns));
}

/* Of up to a quarter turn. */
INLINE double sine_of_turns_f64(double t) {
    double z = t * t;
    double p = $horner(z: 39.76161431872309 -76.58139607556811 81.60248509819397
        -41.34168072249024 6.283185280367669);
    return p * t;
}

INLINE float sin_f32(float x) {
    double t = turns_f32(x), mirrored = __builtin_copysign(0.5, t) - t;
    return sine_of_turns_f64(where_f64(__builtin_fabs(t) > 0.25, mirrored, t));
}

INLINE float cos_f32(float x) { return sine_of_turns_f64(0.25 - __builtin_fabs(turns_f32(x))); }

INLINE float power_f32(float x, float y) {
    float a = __builtin_fabsf(x), magnitude = exp2_f64(y * log2_f64(a));
    int is_whole = __builtin_rintf(y) == y, is_odd = is_whole & (__builtin_rintf(y / 2) != y / 2);
    magnitude = where_f32((y == 0) | ((a == 1) & (y == y)) | (x == 1), 1, magnitude);
    float result = where_f32(is_odd, __builtin_copysignf(magnitude, x), magnitude);
    return where_f32((x < 0) & (a < __builtin_inff()) & !is_whole, __builtin_nanf(""), result);
}
"""
_OF_A_FLOAT = {
    "float32": {
        "f": "f", "FRACTION": "23", "BIAS": "127", "ROUNDER": "0x1.8p23f", "TINY": "0x1p-126f",
        "EXP_LEAST": "104", "EXP_MOST": "89", "LOG_HIGH": "0.69314575f", "LOG_LOW": "1.4286068e-6f",
    },
    "float64": {
        "f": "", "FRACTION": "52", "BIAS": "1023", "ROUNDER": "0x1.8p52", "TINY": "0x1p-1022",
        "EXP_LEAST": "746", "EXP_MOST": "710", "LOG_HIGH": "0x1.62e42feep-1",
        "LOG_LOW": "0x1.a39ef35793c76p-33",
    },
}  # fmt: skip
INLINE = "#define INLINE static inline __attribute__((always_inline))"
SUFFIX = r"_(?:[fiu]\d+|bool)"
_CALLED = re.compile(rf"\b[a-z]\w*{SUFFIX}(?=\()")
_HORNER = re.compile(r"(?m)^    (?:(\w+) (\w+) =|return) \$horner\((\w+): ([^)]*)\);")


def _horner(found: re.Match[str], dtype: DType) -> str:
    name, suffix = found[2] or "p", _OF_A_FLOAT[dtype.name]["f"]
    first, *others = (number + suffix for number in found[4].split())
    lines = [f"    {dtype.c} {name} = {first};"]
    lines += (f"    {name} = fused_{dtype.short}({name}, {found[3]}, {each});" for each in others)
    return "\n".join(lines if found[2] else [*lines, f"    return {name};"])


def _instances(dtype: DType, operation: str) -> Iterator[str]:
    words = {"T": dtype.c, "t": dtype.short, "U": f"uint{dtype.bits}_t", "BITS": str(dtype.bits)}
    words |= {"op": operation, **_OF_A_FLOAT.get(dtype.name, {})}
    placeholder = re.compile(rf"\$({'|'.join(sorted(words, key=len, reverse=True))})")
    for block in _LIBRARY.strip().split("\n\n"):
        tag, _, rest = block.partition("\n") if block[0] == "[" else ("", "", block)
        if not tag or dtype.kind in tag.strip("[]").split():
            yield placeholder.sub(lambda found: words[found[1]], rest)


def _definition(name: str) -> str:
    stem, _, suffix = name.rpartition("_")
    dtype = find_dtype(suffix) or DTYPES["bool"]
    heading = re.compile(rf"(?m)^INLINE \w+ {name}\(")
    text = next(filter(heading.search, _instances(dtype, stem.removeprefix("fold_"))))
    return _HORNER.sub(lambda found: _horner(found, dtype), text)


def definitions(code: str) -> list[str]:
    """The definitions of the functions that this code calls, each after those that it calls."""
    found: dict[str, str] = {}

    def add(text: str, own: str) -> None:
        for name in _CALLED.findall(text):
            if name != own and name not in found:
                add(definition := _definition(name), name)
                found[name] = definition

    add(code, "")
    return list(found.values())
