"""The emulator on what Triton and LLVM compile. Any alarm of its checks fails these tests too."""

import math
import random
import runpy
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

from amd import ROUNDS, launch
from kernmill.emulator.program import Program

triton = pytest.importorskip("triton", reason="needs Triton")

import oracle_kernels as kernels  # noqa: E402

SPELLINGS = {"float": "fp", "int": "i", "uint": "u", "bfloat": "bf"}
BYTE_FLOATS = {
    "float8_e4m3fn": "fp8e4nv",
    "float8_e5m2": "fp8e5",
    "float8_e4m3fnuz": "fp8e4b8",
    "float8_e5m2fnuz": "fp8e5b16",
}


def spelled(dtype):
    kind = dtype.name.rstrip("0123456789")
    return BYTE_FLOATS.get(dtype.name) or SPELLINGS[kind] + str(8 * dtype.itemsize)


def in_long_runs(*parameters):
    return parameters if ROUNDS > 1 else ()


@pytest.fixture(params=["gfx90a", "gfx942", *in_long_runs("gfx906", "gfx908")])
def architecture(request):
    return request.param


@pytest.fixture
def call(architecture, tmp_path, monkeypatch):
    """Compiles as Triton's own launcher would, with hints, and runs. Returns the assembly."""
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(triton.runtime.cache, "triton_key", str)

    def call(function, grid, *arguments, **named):
        given = [np.int32(each) if isinstance(each, int) else each for each in arguments]
        constants = {name: named.pop(name) for name in function.arg_names[len(given) :]}
        types = [
            ("*" if isinstance(each, np.ndarray) else "") + spelled(each.dtype) for each in given
        ]
        types += ["constexpr"] * len(constants)
        hinted = (
            n for n, each in enumerate(given) if isinstance(each, np.ndarray) or each % 16 == 0
        )
        hints = {(n,): [["tt.divisibility", 16]] for n in hinted}
        if named.pop("buffers", False):  # the promise that lets it use buffer instructions
            hints = {key: [*each, ["tt.pointer_range", 32]] for key, each in hints.items()}
        signature = dict(zip(function.arg_names, types, strict=True))
        source = triton.compiler.ASTSource(function, signature, constants, hints)
        target = triton.backends.compiler.GPUTarget("hip", architecture, 64)
        compiled = triton.compile(source, target, {"enable_fp_fusion": True} | named)
        program, facts = Program(compiled.asm["hsaco"]), compiled.metadata
        given += [np.uint64(0)] * (len(program.code.kernel(facts.name).arguments) - len(given))
        launch(program, facts.name, grid, 64 * facts.num_warps, *given, shared=facts.shared)
        return compiled.asm["amdgcn"]

    return call


@pytest.fixture
def rng():
    return np.random.default_rng(ROUNDS)


def of_any_magnitude(rng, dtype, count):
    """Random bits, with edge values among them."""
    values = np.frombuffer(rng.bytes(count * np.dtype(dtype).itemsize), dtype).copy()
    if values.dtype.kind == "f":
        limits = np.finfo(dtype)
        edges = [0, -0.0, 1, np.inf, -np.inf, np.nan, limits.max, limits.tiny, limits.tiny / 8]
        values[::3] = rng.normal(size=len(values[::3]))
    else:
        values >>= rng.integers(0, 8 * values.itemsize, count).astype(dtype)
        edges = [1, 2, np.iinfo(dtype).max, np.iinfo(dtype).min + 1]
    values[rng.integers(0, count, count // 8)] = rng.choice(np.array(edges, dtype), count // 8)
    return values


@pytest.mark.parametrize("dtype", ["int32", "uint32", "int64", *in_long_runs("uint64", "int16")])
def test_division_and_remainders_of_integers(call, rng, dtype):
    n = 3001
    x, y, out = *(of_any_magnitude(rng, dtype, n) for _ in "xy"), np.zeros((3, n), dtype)
    y[y == 0] = 3
    call(kernels.divide_integers, 12, x, y, out, n, BLOCK=256)
    np.testing.assert_array_equal(out[1], np.fmod(x, y))
    np.testing.assert_array_equal(out[0], (x - np.fmod(x, y)) // y)
    np.testing.assert_array_equal(out[2], x * y + (x - np.fmod(x, 7)) // 7)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_division_roots_and_remainders_are_exact(call, rng, dtype):
    n = 6000
    x, y, out = *(of_any_magnitude(rng, dtype, n) for _ in "xy"), np.zeros((4, n), dtype)
    if triton.__version__.startswith("3.6."):  # its root does not scale small numbers up first
        x[abs(x) < 2.0**-96] = 0
    call(kernels.round_exactly, 24, x, y, out, n, BLOCK=256)
    with np.errstate(all="ignore"):
        wanted = np.array([x / y, np.sqrt(x), np.fmod(x, y)])
        is_ordinary = np.isfinite(2 * (x * y - x)) & (abs(out[3]) > np.finfo(dtype).tiny)
        # The emulator rounds a subnormal float64 twice.
        slack = np.finfo(dtype).smallest_subnormal if dtype == "float64" else 0
        np.testing.assert_allclose(out[:3], wanted, rtol=0, atol=slack)
    for a, b, got in zip(x[is_ordinary], y[is_ordinary], out[3, is_ordinary], strict=True):
        exact = Fraction(float(a)) * (Fraction(float(b)) - 1)
        assert 2 * abs(exact - Fraction(float(got))) <= abs(float(np.spacing(got)))


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "error"), [("float32", 3e-6), ("float64", 2e-15)])
def test_exp_and_other_functions(call, rng, dtype, error):
    n = 1000
    x = (4 * rng.normal(size=n)).astype(dtype)
    y = (rng.normal(size=n) * 10.0 ** rng.integers(-3, 20, n)).astype(dtype)
    out = np.zeros((9, n), dtype)
    # Triton would also fuse the exact sums by which its library reduces a large angle.
    call(kernels.functions, 4, x, y, out, n, BLOCK=256, enable_fp_fusion=False)
    a, b = x.astype(float), y.astype(float)
    wanted = [np.exp(a), np.log(abs(b)), np.sin(b), np.cos(b), abs(b) ** -0.5]
    wanted += [[*map(math.erf, a)], np.tanh(a), abs(a) ** a, np.floor(a) + a / b]
    np.testing.assert_allclose(out, wanted, rtol=error, atol=error / 8)


@pytest.mark.parametrize(
    ("source", "result"),
    [
        ("float32", "bfloat16"),
        ("float32", "float8_e4m3fn"),
        ("float8_e5m2", "float16"),
        ("int64", "float32"),
        ("float64", "int64"),
        ("float16", "int8"),
    ],
)
def test_conversions(call, rng, source, result):
    x = (rng.normal(size=2048) * 2.0 ** rng.integers(-12, 5, 2048)).astype(source)
    x = x * 2**50 + 12345 if "64" in source else x
    call(kernels.convert, 2, x, out := np.zeros(2048, result), 2048, BLOCK=1024)
    np.testing.assert_array_equal(out.view("u1"), x.astype(result).view("u1"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dtype", "shape", "warps"),
    [("float32", (4, 512), 4), ("int64", (32, 32), 8), ("float16", (64, 16), 2)],
)
def test_reductions_scans_and_a_transpose(call, rng, dtype, shape, warps):
    (m, n), x = shape, rng.integers(-50, 50, shape).astype(dtype)
    by_row, by_column, both = (np.zeros((2, size), dtype) for size in (m, n, m * n))
    call(kernels.reduce, 1, x, by_row, by_column, both, M=m, N=n, num_warps=warps)
    np.testing.assert_array_equal(by_row, [x.sum(1), x.argmax(1)])
    np.testing.assert_array_equal(by_column, [x.max(0), x.min(0)])
    np.testing.assert_array_equal(both, [x.cumsum(1).ravel(), x.T.ravel()])


@pytest.mark.parametrize(
    ("dtype", "n", "buffers"), [("float32", 777, False), ("float16", 1008, True)]
)
def test_softmax(call, rng, dtype, n, buffers):
    x = (3 * rng.normal(size=(70, n))).astype(dtype)
    call(kernels.softmax, 70, x, out := np.zeros_like(x), n, BLOCK=1024, buffers=buffers)
    powers, limits = np.exp(x.astype(float)), np.finfo(dtype)
    wanted = powers / powers.sum(1, keepdims=True)
    np.testing.assert_allclose(out, wanted, 2e-6 + limits.eps, limits.smallest_subnormal)


def test_norms(call, rng):
    x, weight = (rng.normal(size=shape).astype(ml_dtypes.bfloat16) for shape in ((9, 1234), 1234))
    layer, rms = np.zeros((2, *x.shape), "float32")
    call(kernels.norms, 9, x, weight, layer, rms, 1234, BLOCK=512, buffers=True)
    x, weight = x.astype(float), weight.astype(float)
    centred = (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True)
    np.testing.assert_allclose(layer, centred * weight, 1e-5, 1e-6)
    np.testing.assert_allclose(rms, x / np.sqrt((x * x).mean(1, keepdims=True)) * weight, 1e-5)


@pytest.mark.parametrize(
    ("dtype", "buffers"), [("float32", False), ("int64", True), ("float16", False)]
)
def test_atomics(call, rng, dtype, buffers):
    n = 700
    x, bins = rng.integers(-9, 9, n).astype(dtype), rng.integers(0, 16, n).astype("int32")
    if dtype == "int64":  # Triton 3.9 compares these as unsigned, in its code for gfx942
        x = abs(x)
    sums, most, tickets = np.zeros(16, dtype), np.full(16, -99, dtype), np.zeros(n, "int32")
    total = np.zeros(16, "int32")
    call(kernels.scatter, 3, x, bins, sums, most, tickets, total, n, BLOCK=256, buffers=buffers)
    for each in range(16):
        assert sums[each] == x[bins == each].sum()
        assert most[each] == (-99 if dtype == "float16" else x[bins == each].max())
        assert sorted(tickets[bins == each]) == list(range(total[each]))


def test_a_lock_between_workgroups(call, rng):
    x, out = rng.integers(0, 99, (12, 256)).astype("int32"), np.zeros(256, "int32")
    call(kernels.add_under_a_lock, 12, x, out, np.zeros(1, "int32"), BLOCK=256)
    np.testing.assert_array_equal(out, x.sum(0))


DOTS = [
    *((dtype, size) for dtype in ("float16", "bfloat16", "float32", "int8") for size in (16, 32)),
    *(("xf32", 16), ("xf32", 32), ("float8_e4m3fnuz", 32), ("float8_e5m2fnuz", 16)),
    ("float64", 16),
]


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "size"), DOTS)
def test_dot_in_each_dtype_and_shape(call, architecture, rng, dtype, size):
    if (dtype == "xf32" or "fnuz" in dtype) and architecture != "gfx942":
        pytest.skip("only gfx942 has it")
    (m, n, k), buffers = ((70, 96, 80), True) if size == 32 else ((33, 67, 45), False)
    held = "float32" if dtype == "xf32" else dtype
    a, b = (rng.integers(-7, 8, shape).astype(held) for shape in ((m, k), (k, n)))
    out = np.zeros((m, n), {"int8": "int32", "float64": "float64"}.get(dtype, "float32"))
    tiles = {"BM": 64, "BN": 64, "BK": 32, "PRECISION": "tf32" if dtype == "xf32" else "ieee"}
    assembly = call(
        kernels.matmul,
        (2, 2),
        a,
        b,
        out,
        m,
        n,
        k,
        **tiles,
        matrix_instr_nonkdim=size,
        buffers=buffers,
    )
    lacks_mfma = architecture == "gfx906" or (dtype, architecture) == ("float64", "gfx908")
    assert f"_{size}x{size}x" in assembly or lacks_mfma
    np.testing.assert_array_equal(out, a.astype(float) @ b.astype(float))


def test_a_matmul_that_spills(call, rng):
    a, b = rng.integers(-7, 8, (2, 128, 128)).astype("float16")
    tiles = {"BM": 128, "BN": 128, "BK": 32, "PRECISION": "ieee"}
    out = np.zeros((128, 128), "float32")
    assembly = call(kernels.matmul, 1, a, b, out, 128, 128, 128, **tiles, waves_per_eu=8)
    assert "Folded Spill" in assembly
    np.testing.assert_array_equal(out, a.astype(float) @ b)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float16", *in_long_runs("bfloat16")])
def test_attention(call, rng, dtype):
    q, k, v = (rng.normal(size=(3, 2, 150, 32)) / 2).astype(dtype)
    call(kernels.attention, (3, 2), q, k, v, out := np.zeros_like(q), 150, BM=64, BN=32, D=32)
    weights = np.tril(np.exp(q.astype(float) @ k.astype(float).swapaxes(1, 2)))
    wanted = weights / weights.sum(2, keepdims=True) @ v.astype(float)
    np.testing.assert_allclose(out.astype(float), wanted, atol=float(ml_dtypes.finfo(dtype).eps))


# Each as Triton and NumPy spell it. All are exact, so results must agree to the bit.
OF_ANY = {
    "{0} + {1}": None,
    "{0} - {1}": None,
    "{0} * {1}": None,
    "-{0}": None,
    "tl.where({0} < {1}, {2}, {0})": None,
    "tl.where(({0} == {1}) | ({1} >= {2}), {1}, {2})": None,
    "tl.abs({0})": None,
}
OF_INTEGERS = OF_ANY | {
    **dict.fromkeys(["{0} & {1}", "{0} | {1}", "{0} ^ {1}", "~{0} & {1}", "{0} * 37 + 5"]),
    **dict.fromkeys(["{0} << ({1} & 7)", "{0} >> ({1} & 7)", "{0} >> 3 & 15", "{0} << 5 | {1}"]),
    **dict.fromkeys(["tl.minimum({0}, {1})", "tl.maximum(tl.minimum({0}, 99), {1})"]),
    "({0} & 127) // ({1} & 15 | 1)": None,
    "({0} & 127) % 10": None,
}
OF_FLOATS = OF_ANY | {
    "tl.minimum({0}, {1})": "np.fmin({0}, {1})",
    "tl.maximum({0}, {1})": "np.fmax({0}, {1})",
    "{0} * 0.5 - 3.25": None,
    "tl.floor({0}.to(tl.float64))": "np.floor({0}.astype(float))",
}
PROGRAM_TYPES = ("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64")
PROGRAM_TYPES += ("float16", "float32", "float64")


def random_program(rng, dtypes, length):
    """Lines of Triton and of NumPy, which make v3, v4 and so on from v0, v1 and v2."""
    dtypes, lines = list(dtypes), []
    for number in range(3, 3 + length):
        dtype = rng.choice([dtypes[-1], dtypes[-1], rng.choice(PROGRAM_TYPES)])
        # A float that no integer holds has no defined conversion.
        usable = [n for n, each in enumerate(dtypes) if "float" in dtype or "float" not in each]
        names = [f"v{rng.choice(usable[-4:] + usable)}" for _ in range(3)]
        text, in_numpy = rng.choice([*(OF_FLOATS if "float" in dtype else OF_INTEGERS).items()])
        # By way of a type that holds all, since LLVM and NumPy may round twice in between.
        way = "float32" if dtype == "float16" else dtype
        ours = text.format(*(f"{name}.to(tl.{way}).to(tl.{dtype})" for name in names))
        theirs = (in_numpy or text.replace("tl.", "np.")).format(
            *(f"{name}.astype('{way}').astype('{dtype}')" for name in names)
        )
        lines.append(
            (f"v{number} = ({ours}).to(tl.{dtype})", f"v{number} = ({theirs}).astype('{dtype}')")
        )
        dtypes.append(dtype)
    return lines, dtypes


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3 * ROUNDS))
def test_random_elementwise_programs(call, architecture, rng, tmp_path, seed):
    choices, n = random.Random(f"{architecture} {seed}"), 1024 - 16 * (seed % 2) - seed % 2 * 3
    given = [choices.choice(PROGRAM_TYPES[:8]), *choices.choices(PROGRAM_TYPES, k=2)]
    lines, dtypes = random_program(choices, given, 24)
    source = [
        "import triton\nimport triton.language as tl\n@triton.jit",
        f"def program({', '.join(f'p{place}' for place in range(len(dtypes)))}, n):",
        "    i = tl.program_id(0) * 512 + tl.arange(0, 512)",
        *(f"    v{place} = tl.load(p{place} + i, i < n)" for place in range(3)),
        *(f"    {ours}" for ours, _ in lines),
        *(f"    tl.store(p{place} + i, v{place}, i < n)" for place in range(3, len(dtypes))),
    ]
    (tmp_path / "program.py").write_text("\n".join(source))
    scope = {f"v{place}": of_any_magnitude(rng, dtype, n) for place, dtype in enumerate(given)}
    for each in scope.values():  # a signalling NaN would win a minimum on some machines
        each[each != each] = np.nan if each.dtype.kind == "f" else 0
    arrays = [*scope.values(), *(np.zeros(n, dtype) for dtype in dtypes[3:])]
    program = runpy.run_path(str(tmp_path / "program.py"))["program"]
    call(program, 2, *arrays, n, num_warps=2, enable_fp_fusion=False, buffers=seed % 3 == 0)
    with np.errstate(all="ignore"):
        for (ours, theirs), got in zip(lines, arrays[3:], strict=True):
            exec(theirs, {"np": np}, scope)
            np.testing.assert_array_equal(got, scope[theirs.split()[0]], ours)
