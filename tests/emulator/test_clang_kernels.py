"""The emulator on OpenCL C: what Triton does not make LLVM write."""

import math

import ml_dtypes
import numpy as np
import pytest

from amd import WAVE_KINDS, assembly_of, launch, link, wave_flags
from needs import needs_zig

pytestmark = needs_zig

PRELUDE = """
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#define AMD(name) __builtin_amdgcn_##name
#define VECTOR(type, n) type __attribute__((ext_vector_type(n)))
#define AS(type, x) __builtin_astype(x, type)
#define BARRIER AMD(fence)(__ATOMIC_SEQ_CST, "workgroup"); AMD(s_barrier)()
typedef unsigned uint;
typedef unsigned long ulong;
typedef VECTOR(half, 2) half2;
typedef VECTOR(short, 2) short2;
typedef VECTOR(unsigned short, 2) ushort2;
typedef VECTOR(float, 2) float2;
"""
LANE = np.arange(64)
HALF = LANE // 32 * 32  # the first lane of its wave of 32


def compiled(source, architecture, lanes, *flags):
    flags = *wave_flags(architecture, lanes), *flags
    return link(assembly_of(PRELUDE + source, architecture, *flags), architecture)


def parts(x, dtype):
    return x.view(dtype).reshape(len(x), -1)


def whole(x, dtype):
    return np.ascontiguousarray(x.astype(dtype)).view("u4").reshape(-1)


def per_lane(function):
    return lambda *arrays: [function(*map(int, each)) for each in zip(*arrays, strict=True)]


def signed(x, width=32):
    return (x % 2**width ^ 2 ** (width - 1)) - 2 ** (width - 1)


def wide(x, dtype):
    return parts(x, dtype).astype(np.int64)


def halves(x):
    return parts(x & 0xC3FFC3FF, "f2")


def shifted(x, sources, is_valid, otherwise):
    return np.where(is_valid, x[sources % 64], otherwise)


HALVES = {name: f"AS(half2, {name} & 0xC3FFC3FF)" for name in "abc"}
# An expression of the words a, b and c in each lane, and the same in NumPy.
EXPRESSIONS = {
    "a ? __builtin_clz(a) : 77": per_lane(lambda a, b, c: 32 - a.bit_length() if a else 77),
    "__builtin_ctz(a | 1 << 31) + __builtin_popcount(b)": per_lane(
        lambda a, b, c: ((a | 2**31) & -(a | 2**31)).bit_length() - 1 + b.bit_count()
    ),
    "__builtin_bitreverse32(a)": per_lane(lambda a, b, c: int(f"{a:032b}"[::-1], 2)),
    "__builtin_bswap32(a)": lambda a, b, c: a.byteswap(),
    "__builtin_rotateright32(a, b)": per_lane(lambda a, b, c: (a << 32 | a) >> b % 32),
    "AMD(alignbyte)(a, b, c & 3)": per_lane(lambda a, b, c: (a << 32 | b) >> c % 4 * 8),
    "AMD(sbfe)(a, b, c % 31 + 1)": per_lane(
        lambda a, b, c: signed(signed(a) >> b % 32, c % 31 + 1)
    ),
    "AMD(ubfe)(a, b, c)": per_lane(lambda a, b, c: (a >> b % 32) % 2 ** (c % 32)),
    "a & b | ~a & c": lambda a, b, c: a & b | ~a & c,
    "(a ^ b) + c": lambda a, b, c: (a ^ b) + c,
    "~(a ^ b)": lambda a, b, c: ~(a ^ b),
    "((int)a << 8 >> 8) * (long)((int)b << 8 >> 8) >> 32": per_lane(
        lambda a, b, c: signed(a, 24) * signed(b, 24) >> 32
    ),
    "(a & 0xffffff) * (b & 0xffffff) + c": lambda a, b, c: (a & 0xFFFFFF) * (b & 0xFFFFFF) + c,
    "(int)a * (long)(int)b + (int)c >> 20": per_lane(
        lambda a, b, c: signed(a) * signed(b) + signed(c) >> 20
    ),
    "__builtin_elementwise_add_sat(a, b)": per_lane(lambda a, b, c: min(a + b, 2**32 - 1)),
    "__builtin_elementwise_sub_sat((int)a, (int)b)": per_lane(
        lambda a, b, c: max(min(signed(a) - signed(b), 2**31 - 1), -(2**31))
    ),
    "AMD(sad_u8)(a, b, c)": lambda a, b, c: abs(wide(a, "u1") - wide(b, "u1")).sum(1) + c,
    "AMD(sad_u16)(a, b, c)": lambda a, b, c: abs(wide(a, "u2") - wide(b, "u2")).sum(1) + c,
    "AMD(sdot4)(a, b, c, 0)": lambda a, b, c: (wide(a, "i1") * wide(b, "i1")).sum(1) + c,
    "AMD(udot4)(a, b, c, 1)": lambda a, b, c: np.minimum(
        (wide(a, "u1") * wide(b, "u1")).sum(1) + c, 2**32 - 1
    ),
    "AMD(sdot8)(a, b, c, 0)": per_lane(
        lambda a, b, c: c + sum(signed(a >> n, 4) * signed(b >> n, 4) for n in range(0, 32, 4))
    ),
    "AMD(sdot2)(AS(short2, a), AS(short2, b), c, 0)": lambda a, b, c: (
        (wide(a, "i2") * wide(b, "i2")).sum(1) + c
    ),
    "AS(uint, AMD(fdot2)({a}, {b}, 0.0f, 0))".format(**HALVES): lambda a, b, c: whole(
        (halves(a).astype(float) * halves(b)).sum(1), "f4"
    ),
    "AS(uint, AS(short2, a).yx * AS(short2, b) - AS(short2, c).xx)": lambda a, b, c: whole(
        wide(a, "i2")[:, ::-1] * wide(b, "i2") - wide(c, "i2")[:, :1], "i2"
    ),
    "AS(uint, __builtin_elementwise_add_sat(AS(short2, a), AS(short2, b) >> (short)3))": (
        lambda a, b, c: whole((wide(a, "i2") + (wide(b, "i2") >> 3)).clip(-32768, 32767), "i2")
    ),
    "AS(uint, __builtin_elementwise_fma(-{a}, {b}.yx, {c}) * (half)0.5)".format(**HALVES): (
        lambda a, b, c: whole(
            (halves(c) - halves(a).astype(float) * halves(b)[:, ::-1]).astype("f2") / 2, "f2"
        )
    ),
    "AS(uint, __builtin_fmaf({a}.y, -{b}.x, __builtin_fabsf({c}.y)))".format(**HALVES): (
        lambda a, b, c: whole(
            abs(halves(c)[:, 1]) - halves(a)[:, 1].astype(float) * halves(b)[:, 0], "f4"
        )
    ),
    "AS(uint, {a} / ({b} * (half)0 + (half)3))".format(**HALVES): lambda a, b, c: whole(
        halves(a) / np.float16(3), "f2"
    ),
    "AS(uint, __builtin_fminf(__builtin_fmaxf((int)a * 1e-9f, 0.0f), 1.0f))": lambda a, b, c: whole(
        (a.view("i4").astype("f4") * np.float32(1e-9)).clip(0, 1), "f4"
    ),
    "(int)AMD(fmed3f)(a >> 16, b >> 16, c >> 16)": lambda *all: np.median(np.array(all) >> 16, 0),
    "AS(uint, AMD(cvt_pkrtz)(a % 4096 + 4096.0f, -(b % 4096 + 4096.0f)))": lambda a, b, c: whole(
        np.stack([a % 4096 // 4 * 4 + 4096.0, -(b % 4096 // 4 * 4 + 4096.0)], 1), "f2"
    ),
    "AMD(classf)(AS(float, a), 0x150)": lambda a, b, c: (
        (a >> 31 == 0) & (a >> 23 != 255) & ((a == 0) | (a >> 23 != 0))
        | (a >> 23 == 256) & (a != 2**31)
    ),
    "a % 3 ? a / (b | 1) : (int)c % (int)(b >> 9 | 1)": per_lane(
        lambda a, b, c: a // (b | 1) if a % 3 else int(math.fmod(signed(c), b >> 9 | 1))
    ),
    "((ulong)a << 32 | b) / (c | 1) - ((ulong)b << 32 | c) >> 7": per_lane(
        lambda a, b, c: (a << 32 | b) // (c | 1) - (b << 32 | c) >> 7
    ),
    "AS(uint, (float)a / (float)(b | 1))": lambda a, b, c: whole(
        a.astype("f4") / (b | 1).astype("f4"), "f4"
    ),
    "AS(uint, (float)((double)a / (b | 1)))": lambda a, b, c: whole(a / (b | 1), "f4"),
    "a ^ b ^ c ^ 0x12345678": lambda a, b, c: a ^ b ^ c ^ 0x12345678,
    "(unsigned short)((short)a * (short)b + 5) >> (c & 7)": per_lane(
        lambda a, b, c: (a * b + 5) % 2**16 >> c % 8
    ),
    "AMD(udot8)(a, b, c, 0)": per_lane(
        lambda a, b, c: c + sum((a >> n & 15) * (b >> n & 15) for n in range(0, 32, 4))
    ),
    "AMD(ds_swizzle)(a, 0x401f) + AMD(ds_swizzle)(b, 0x801b)": lambda a, b, c: (
        a[LANE ^ 16] + b[LANE ^ 3]
    ),
    "AMD(update_dpp)(b, a, 0x103, 15, 15, 0)": lambda a, b, c: shifted(
        a, LANE + 3, LANE % 16 < 13, b
    ),
    "AMD(update_dpp)(b, a, 0x112, 5, 14, 1)": lambda a, b, c: np.where(
        (LANE // 16 % 2 == 0) & (LANE % 16 > 3), a[LANE - 2], b
    ),
    "AMD(mov_dpp)(a, 0x121, 15, 15, 1)": lambda a, b, c: np.roll(a.reshape(4, 16), 1, 1).ravel(),
    "AMD(mov_dpp)(a, 0x140, 15, 15, 1)": lambda a, b, c: a.reshape(4, 16)[:, ::-1].ravel(),
}
IN_WAVES_OF_64 = {
    "AMD(mbcnt_hi)(~0, AMD(mbcnt_lo)(~0, 0))": lambda a, b, c: LANE,
    "AMD(ballot_w64)(a > b) >> 20": lambda a, b, c: (
        [sum(1 << n for n in range(64) if a[n] > b[n]) >> 20] * 64
    ),
    "AMD(readlane)(a, 41) + AMD(readfirstlane)(b)": lambda a, b, c: [int(a[41]) + int(b[0])] * 64,
}
IN_WAVES_OF_32 = {
    "AMD(mbcnt_lo)(~0, 0)": lambda a, b, c: LANE % 32,
    "AMD(ballot_w32)(a > b)": lambda a, b, c: (
        np.packbits(a > b, bitorder="little").view("u4").repeat(32)
    ),
    "AMD(readlane)(a, 21) + AMD(readfirstlane)(b)": lambda a, b, c: a[HALF + 21] + b[HALF],
}
ON_GFX9 = {
    "AMD(ds_bpermute)(b << 2, a)": lambda a, b, c: a[b % 64],
    "AMD(ds_permute)((lane * 5 + 1) << 2, a)": lambda a, b, c: a[np.argsort((LANE * 5 + 1) % 64)],
    "AMD(mov_dpp)(a, 0x138, 15, 15, 1)": lambda a, b, c: shifted(a, LANE - 1, LANE > 0, 0),
}
SELECTED = np.array([7, 0, 0, 3, 1, 6, 2, 5])
DPP8 = f"AMD(mov_dpp8)(a, {sum(int(n) << 3 * place for place, n in enumerate(SELECTED))})"
FROM_DPP8 = LANE // 8 * 8 + SELECTED[LANE % 8]
ON_GFX10 = {
    "AMD(ds_bpermute)(b << 2, a)": lambda a, b, c: a[HALF + b % 32],
    "AMD(ds_permute)((lane * 5 + 1) << 2, a)": lambda a, b, c: a[
        np.argsort(HALF + (LANE * 5 + 1) % 32)
    ],
    DPP8: lambda a, b, c: a[FROM_DPP8],
    f"AMD(sdot4)({DPP8}, b, c, 0)": lambda a, b, c: (
        (wide(a[FROM_DPP8], "i1") * wide(b, "i1")).sum(1) + c
    ),
    "AMD(mov_dpp)(a, 0x155, 15, 15, 1)": lambda a, b, c: a[LANE // 16 * 16 + 5],
    "AMD(mov_dpp)(a, 0x169, 15, 15, 1) + b": lambda a, b, c: a[LANE ^ 9] + b,
    "AMD(permlane16)(b, a, 0x89abcdef, 0x01234567, 0, 0)": lambda a, b, c: a[LANE ^ 15],
    "AMD(permlanex16)(b, a, 0x76543210, 0xfedcba98, 0, 0)": lambda a, b, c: a[LANE ^ 16],
}
ON_GFX942 = {
    "AS(uint, AMD(cvt_f32_fp8)(a & 0x7f7f7f7f, 2))": lambda a, b, c: whole(
        parts(a & 0x7F7F7F7F, ml_dtypes.float8_e4m3fnuz)[:, 2], "f4"
    ),
    "AS(uint, AMD(cvt_pk_f32_bf8)(a & 0x7f7f7f7f, 1)[1])": lambda a, b, c: whole(
        parts(a & 0x7F7F7F7F, ml_dtypes.float8_e5m2fnuz)[:, 3], "f4"
    ),
    "AMD(cvt_pk_fp8_f32)(a % 200, b % 99, c, 1)": lambda a, b, c: (
        whole(np.stack([0 * a, 0 * a, a % 200, b % 99], 1) * 1.0, ml_dtypes.float8_e4m3fnuz)
        | c & 0xFFFF
    ),
}


def random_words(count):
    rng = np.random.default_rng(0)
    words = rng.integers(0, 2**32, (3, count), np.uint32)
    words[:, ::5] >>= rng.integers(0, 32, words[:, ::5].shape, np.uint32)
    words[:, :4] = rng.permuted([[0, 2**31, 2**32 - 1, 2**31 + 5]] * 3, axis=1)
    return words


@pytest.mark.slow
@pytest.mark.parametrize(("architecture", "lanes"), WAVE_KINDS)
@pytest.mark.parametrize("is_uniform", [False, True])
def test_builtins_and_idioms(architecture, lanes, is_uniform):
    """With one value for a whole wave, LLVM takes the scalar unit where it can."""
    table = EXPRESSIONS | (ON_GFX942 if architecture == "gfx942" else {})
    table |= ON_GFX10 if architecture == "gfx1030" else ON_GFX9
    table |= IN_WAVES_OF_32 if lanes == 32 else IN_WAVES_OF_64
    if is_uniform:
        across = ("lane", "dpp", "ds_", "mbcnt", "ballot")
        table = {text: f for text, f in table.items() if not any(word in text for word in across)}
    source = "".join(
        f"""kernel void k{number}(global const uint *restrict in, global uint *restrict out) {{
            int lane = AMD({"workgroup" if is_uniform else "workitem"}_id_x)();
            uint a = in[lane], b = in[64 + lane], c = in[128 + lane];
            out[lane] = {text};
        }}\n"""
        for number, text in enumerate(table)
    )
    program = compiled(source, architecture, lanes, "-w", "-cl-fp32-correctly-rounded-divide-sqrt")
    words, out = random_words(64), np.zeros(64, "u4")
    for number, (text, function) in enumerate(table.items()):
        launch(program, f"k{number}", *((64, 1) if is_uniform else (1, 64)), words, out)
        assert out.tolist() == [int(each) % 2**32 for each in function(*words)], text


PLUMBING = """
constant short primes[] = {2, 3, 5, 7, 11, 13, 17, -19};
__attribute__((noinline)) int fetch(int *anywhere, int place) { return anywhere[place]; }
__attribute__((noinline)) int fibonacci(int n) {
    int numbers[9] = {0, 1};
    for (int i = 2; i <= n; i++)
        numbers[i] = fetch(numbers, i - 1) + numbers[i - 2];
    return numbers[n];
}

kernel void spaces(global int *in, global int *out, char step, long far) {
    local int shared[96];
    int own[40], x = AMD(workitem_id_x)(), y = AMD(workitem_id_y)(), z = AMD(workitem_id_z)();
    int thread = (z * AMD(workgroup_size_y)() + y) * AMD(workgroup_size_x)() + x;
    int group = (AMD(workgroup_id_z)() * 3 + AMD(workgroup_id_y)()) * 2 + AMD(workgroup_id_x)();
    for (int i = 0; i < 40; i++)
        own[i] = in[i] * thread;
    shared[thread] = in[thread] + group;
    BARRIER;
    int *chosen = thread % 3 == 0 ? (int *)own : thread % 3 == 1 ? (int *)shared : (int *)in;
    out[group * 96 + thread] = fetch(chosen, thread * step % 40) + primes[thread % 8]
        + fibonacci(thread % 7) + (int)(far >> 40) + AMD(grid_size_y)();
}
"""


@pytest.mark.slow
@pytest.mark.parametrize(("architecture", "lanes"), WAVE_KINDS)
@pytest.mark.parametrize("level", ["-O0", "-O2"])
def test_calls_scratch_flat_addresses_and_three_axes(architecture, lanes, level):
    given, out = np.arange(100, 196, dtype="int32"), np.zeros((12, 96), "int32")
    arguments = given, out, np.int8(7), np.int64(5 << 40)
    launch(
        compiled(PLUMBING, architecture, lanes, level), "spaces", (2, 3, 2), (8, 4, 3), *arguments
    )
    group, thread = np.indices(out.shape)
    fetched = given[thread * 7 % 40]
    wanted = np.choose(thread % 3, [fetched * thread, fetched + group, fetched])
    wanted += np.array([2, 3, 5, 7, 11, 13, 17, -19])[thread % 8]
    np.testing.assert_array_equal(
        out, wanted + np.array([0, 1, 1, 2, 3, 5, 8])[thread % 7] + 5 + 12
    )


ATOMICS = """
#define EACH(p, x) \\
    __sync_fetch_and_add(p, x); __sync_fetch_and_sub(p + 1, x); __sync_fetch_and_or(p + 2, x); \\
    __sync_fetch_and_and(p + 3, x | 0x5a); __sync_fetch_and_xor(p + 4, x); \\
    __atomic_fetch_min(p + 5, x, 0); __atomic_fetch_max(p + 6, x, 0); \\
    __sync_fetch_and_add(p + 7, __sync_bool_compare_and_swap(p + 8, 0xff, 1))
kernel void k(global T *in, global T *out) {
    local T shared[36];
    int i = AMD(workitem_id_x)();
    if (i < 36)
        shared[i] = 0xff;
    BARRIER;
    EACH(shared + i % 4 * 9, in[i]);
    EACH(out + i % 4 * 9, in[i]);
    BARRIER;
    if (i < 36)
        out[36 + i] = shared[i];
}
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("architecture", "lanes", "name", "dtype"),
    [
        ("gfx906", 64, "uint", "u4"),
        ("gfx908", 64, "int", "i4"),
        ("gfx90a", 64, "ulong", "u8"),
        ("gfx942", 64, "long", "i8"),
        ("gfx942", 64, "uint", "u4"),
        ("gfx1030", 32, "int", "i4"),
        ("gfx1030", 64, "ulong", "u8"),
    ],
)
def test_atomics_in_the_lds_and_in_memory(architecture, lanes, name, dtype):
    given, out = (
        random_words(400)[0].view(dtype)[:200].reshape(-1, 4),
        np.full((2, 4, 9), 0xFF, dtype),
    )
    launch(compiled(ATOMICS, architecture, lanes, f"-DT={name}"), "k", 1, 200, given, out)
    start = np.full((1, 4), 0xFF, dtype)
    both = np.concatenate([start, given])
    wanted = [both.sum(0, dtype), start[0] - given.sum(0, dtype), np.bitwise_or.reduce(both)]
    wanted += [np.bitwise_and.reduce(both | 0x5A), np.bitwise_xor.reduce(both)]
    wanted += [both.min(0), both.max(0), start[0] + 1, start[0] // 0xFF]
    np.testing.assert_array_equal(out, [np.array(wanted).T] * 2)


MATMUL = """
kernel void k(global uint *a, global uint *b, global T *out, int m, int n, int depth) {
    local uint tiles[2][16][17];
    int x = AMD(workitem_id_x)(), y = AMD(workitem_id_y)();
    int row = AMD(workgroup_id_y)() * 16 + y, first_column = AMD(workgroup_id_x)() * 16;
    __amdgpu_buffer_rsrc_t left = AMD(make_buffer_rsrc)(a, 0, 4 * m * depth, FLAGS);
    __amdgpu_buffer_rsrc_t right = AMD(make_buffer_rsrc)(b, 0, 4 * n * depth, FLAGS);
    T sum = 0;
    for (int k = 0; k < depth; k += 16) {
        uint at = k + x < depth ? 4 * (k + x) : 1u << 31;
        tiles[0][y][x] = AMD(raw_buffer_load_b32)(left, 4 * row * depth + at, 0, 0);
        tiles[1][y][x] = AMD(raw_buffer_load_b32)(right, 4 * (first_column + y) * depth + at, 0, 0);
        BARRIER;
        for (int i = 0; i < 16; i++) {
            uint p = tiles[0][y][i], q = tiles[1][x][i];
            sum = STEP;
        }
        BARRIER;
    }
    if (row < m && first_column + x < n)
        out[row * n + first_column + x] = sum;
}
"""
STEPS = {
    "float32": "__builtin_fmaf(AS(float, p), AS(float, q), sum)",
    "float16": "AMD(fdot2)(AS(half2, p), AS(half2, q), sum, 0)",
    "int8": "AMD(sdot4)(p, q, sum, 0)",
    "int4": "AMD(sdot8)(p, q, sum, 0)",
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("architecture", "lanes"), [("gfx906", 64), ("gfx1030", 32), ("gfx1030", 64)]
)
@pytest.mark.parametrize("dtype", STEPS)
def test_a_tiled_matmul_whose_edges_rely_on_the_range_check(architecture, lanes, dtype):
    a, b = (np.random.default_rng(rows).integers(-8, 8, (rows, 168)) for rows in (19, 37))
    nibbles = (x[:, ::2] & 15 | x[:, 1::2] << 4 for x in (a, b))
    given = (
        [x.astype("i1") for x in nibbles] if dtype == "int4" else [a.astype(dtype), b.astype(dtype)]
    )
    total, fourth_word = (
        dtype.rstrip("0123456789"),
        0x31014000 if architecture == "gfx1030" else 0x20000,
    )
    flags = f"-DT={total}", f"-DSTEP={STEPS[dtype]}", f"-DFLAGS={fourth_word}"
    out, sizes = np.zeros((19, 37), f"{total}32"), np.int32([19, 37, given[0][0].nbytes // 4])
    launch(
        compiled(MATMUL, architecture, lanes, *flags), "k", (3, 2), (16, 16), *given, out, *sizes
    )
    np.testing.assert_array_equal(out, a @ b.T)
