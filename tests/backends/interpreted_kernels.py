"""Small kernels in Triton's interpreter. test_triton_interpreter.py runs this file in a process
of its own, since the interpreter must be turned on before Triton is imported."""

import math

import ml_dtypes
import numpy as np
import pytest
import triton
import triton.language as tl
from triton.language import exp
from triton.language.extra import libdevice

from kernmill.backends.emulation import Extent
from kernmill.backends.triton.interpreter import _as_tensor, run_programs
from kernmill.backends.triton.interpreter.faults import KernelFaultError
from kernmill.backends.triton.interpreter.memory import TensorRaceError

BF16 = ml_dtypes.bfloat16
NOTHING = tl.constexpr(None)


def run(kernel, programs, *arrays, **constants):
    pointers = [_as_tensor(each.dtype.name, each.ctypes.data, True) for each in arrays]
    tensors = [Extent(f"t{n}", a.ctypes.data, a.nbytes, True) for n, a in enumerate(arrays)]
    run_programs(lambda: kernel(*pointers, **constants), (programs, 1, 1), tensors)


def zeros(count=16, dtype=np.int32):
    memory = np.zeros(count * np.dtype(dtype).itemsize + 16, np.uint8)
    return np.ndarray(count, dtype, memory, -memory.ctypes.data % 16)


@triton.jit
def racing(x, flag, HOW: tl.constexpr):
    me = tl.program_id(0)
    if HOW == "same address":
        tl.store(x, me + 1)
    elif HOW == "neighbour":
        tl.store(x + me, tl.load(x + me + 1) + 1)
    elif HOW == "zeroed by the first":
        if me == 0:
            tl.store(x, 0)
        tl.atomic_add(x, 1)
    elif HOW == "read while summed":
        tl.atomic_add(x, 1, sem="relaxed")
        tl.store(flag + me, tl.load(x))
    elif HOW == "bytes of a word":
        tl.store(x + me, 7)
        tl.load(x.to(tl.pointer_type(tl.int8)) + 4 * me + 5)
    elif HOW == "descriptor":
        tiles = tl.make_tensor_descriptor(x, [16], [1], [8])
        tiles.store([me % 2 * 4], tl.full([8], 1, tl.int32) + me)
    elif HOW == "stored after the counter":
        arrived = tl.atomic_add(flag, 1)
        tl.store(x + me, 1)
        if arrived == tl.num_programs(0) - 1:
            tl.load(x + tl.arange(0, 2))
    elif HOW == "released too early":
        while tl.atomic_cas(flag, 0, 1) == 1:
            pass
        total = tl.load(x)
        tl.atomic_xchg(flag, 0)
        tl.store(x, total + 1)


@pytest.mark.parametrize("programs", [2, 3])
@pytest.mark.parametrize(
    "how",
    [
        "same address",
        "neighbour",
        "zeroed by the first",
        "read while summed",
        "bytes of a word",
        "descriptor",
        "stored after the counter",
        "released too early",
    ],
)
def test_races(how, programs):
    with pytest.raises(TensorRaceError, match="of t0") as caught:
        run(racing, programs, zeros(), zeros(), HOW=how)
    assert caught.value.earlier.program != caught.value.later.program
    assert caught.value.later.place[0] == __file__


@triton.jit
def ordered(x, flag, out, HOW: tl.constexpr):
    me, count = tl.program_id(0), tl.num_programs(0)
    if HOW == "same value":
        tl.store(out, count)
    elif HOW == "lock":
        while tl.atomic_cas(flag, 0, 1) == 1:
            pass
        tl.store(out, tl.load(out) + 1)
        tl.atomic_xchg(flag, 0)
    elif HOW == "last arriver":
        tl.store(x + me, 1)
        if tl.atomic_add(flag, 1) == count - 1:
            tl.store(out, tl.sum(tl.load(x + tl.arange(0, 16))))
            tl.store(flag, 0)
    elif HOW == "chain":
        before = 0
        if me > 0:
            while tl.load(flag + me - 1, volatile=True) == 0:
                pass
            before = tl.load(x + me - 1)
        tl.store(x + me, before + 1)
        tl.store(flag + me, 1)
        tl.atomic_max(out, before + 1)
    elif HOW == "two barriers":
        for stage in range(2):
            tl.store(x + 8 * stage + me, 1)
            tl.atomic_add(flag + stage, 1)
            while tl.atomic_add(flag + stage, 0) < count:
                pass
            total = tl.sum(tl.load(x + 8 * stage + tl.arange(0, 8)))
        tl.store(out, total)
    elif HOW == "one address in all lanes":
        tl.atomic_add(out + tl.zeros([4], tl.int32), tl.arange(0, 4) * 2 - 1, tl.arange(0, 4) < 2)
        tl.atomic_add(out, 1)


@pytest.mark.parametrize("programs", [1, 4, 5])
@pytest.mark.parametrize(
    "how",
    ["same value", "lock", "last arriver", "chain", "two barriers", "one address in all lanes"],
)
def test_no_races(how, programs):
    run(ordered, programs, zeros(), zeros(), out := zeros(), HOW=how)
    assert out[0] == programs


@triton.jit
def faulty(x, HOW: tl.constexpr):
    lanes = tl.arange(0, 16)
    if HOW == "past the end":
        tl.load(x + lanes + 1)
    elif HOW == "before the start":
        tl.atomic_add(x - 1, 1)
    elif HOW == "fails an assertion":
        assert lanes < 15
    elif HOW == "assertion: lanes":
        tl.device_assert(lanes < 15, "lanes")
    elif HOW == "16-byte aligned":
        tl.make_tensor_descriptor(x, [16], [1], [4]).load([1])


@pytest.mark.parametrize(
    "how",
    [
        "past the end",
        "before the start",
        "fails an assertion",
        "assertion: lanes",
        "16-byte aligned",
    ],
)
def test_faults(how):
    with pytest.raises(KernelFaultError, match=how):
        run(faulty, 1, zeros(), HOW=how)


@triton.jit
def python_syntax(out, STEP: tl.constexpr):
    lanes = tl.arange(0, 4)
    first, second = 0, 1.5
    tl.store(out + lanes, (lanes > 0 and lanes < 3) or not lanes < 3)
    tl.store(out + 4 + lanes, min(lanes, 2) + max(lanes, STEP.value, 1))
    for index in range(-3, -2):
        tl.store(out + 8, index.to(tl.int64) // 2 + first.to(tl.int32))
    for index in tl.range(9, 10, num_stages=2):
        tl.store(out + index.to(tl.int64), exp(second.to(tl.float32)))
    tl.store(out + 10, NOTHING is None)


def test_python_means_what_it_means_to_the_compiler():
    run(python_syntax, 1, out := zeros(11), STEP=2)
    assert out.tolist() == [0, 1, 1, 1, 2, 3, 4, 5, -1, 4, 1]


@triton.jit
def convert(x, out, ROUNDING: tl.constexpr):
    lanes = tl.arange(0, 8)
    tl.store(out + lanes, tl.load(x + lanes).to(out.dtype.element_ty, ROUNDING))


@pytest.mark.parametrize(
    ("dtype", "rounding", "wanted"),
    [
        (BF16, "rtne", [1, 1.015625, 1.0625, -1.1875, 2, 999424, -math.inf, math.nan]),
        (BF16, "rtz", [1, 1.0078125, 1.0625, -1.1875, 1.9921875, 999424, -math.inf, math.nan]),
        (ml_dtypes.float8_e4m3fn, "rtne", [1, 1, 1, -1.25, 2, 448, -448, math.nan]),
        (ml_dtypes.float8_e5m2, "rtz", [1, 1, 1, -1, 1.75, 57344, -57344, math.nan]),
    ],
)
def test_conversions(dtype, rounding, wanted):
    x = np.float32([1 + 2**-8, 1 + 3 * 2**-8, 1.0625, -1.1875, 1.9999, 1e6, -math.inf, math.nan])
    run(convert, 1, x, out := zeros(8, dtype), ROUNDING=rounding)
    np.testing.assert_array_equal(out.astype(np.float32), wanted)


@triton.jit
def affine_step(scale, shift, next_scale, next_shift):
    return scale * next_scale, shift * next_scale + next_shift


@triton.jit
def narrow(x, out):
    lanes = tl.arange(0, 32)
    square = tl.load(x + 32 * lanes[:, None] + lanes)
    tl.atomic_add(out + lanes, tl.sum(tl.dot(square, square), 1).to(tl.bfloat16))
    wide = square.to(tl.bfloat16)
    tl.store(out + 32 + lanes, tl.sum(-tl.abs(wide) * 2 + 1, 0))
    tl.store(out + 64 + lanes, tl.argmax(wide, 1))
    shifts = tl.associative_scan((tl.full([32, 32], -1, tl.bfloat16), wide), 1, affine_step)[1]
    tl.store(out + 96 + lanes, tl.max(shifts, 1))


@pytest.mark.parametrize("dtype", [BF16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2])
def test_arithmetic_in_narrow_types(dtype):
    x = np.random.default_rng(0).integers(-1, 2, (32, 32))
    run(narrow, 2, x.astype(dtype), out := zeros(128, BF16))
    signs = (-1) ** np.arange(32)
    scanned = np.cumsum(x * signs, 1) * signs
    wanted = 2 * (x @ x).sum(1), (1 - 2 * abs(x)).sum(0), x.argmax(1), scanned.max(1)
    np.testing.assert_array_equal(out.astype(np.float32), np.concatenate(wanted))


@triton.jit
def apply(x, out, FUNCTION: tl.constexpr):
    tl.store(out + tl.arange(0, 4), FUNCTION(tl.load(x + tl.arange(0, 4))))


@pytest.mark.parametrize(
    ("name", "wanted"),
    [
        ("tanh", math.tanh),
        ("fast_expf", math.exp),
        ("erfc", math.erfc),
        ("exp2", lambda x: 2**x),
        ("atan", math.atan),
        ("round", lambda x: math.copysign(math.floor(abs(x) + 0.5), x)),
        ("rint", round),
        ("float2int_rd", math.floor),
        ("llrint", round),
        ("signbit", lambda x: x < 0),
        ("rcp_rz", lambda x: 1 / x),
    ],
)
def test_libdevice(name, wanted):
    x = np.float32([-2.5, 0.25, 0.5, 3])
    run(apply, 1, x, out := zeros(4, np.float32), FUNCTION=getattr(libdevice, name))
    np.testing.assert_allclose(out, [wanted(float(each)) for each in x], 2e-7)


@triton.jit
def methods(x, out):
    values = tl.load(x + tl.arange(0, 4))
    tl.store(out + tl.arange(0, 4), values.floor().exp2() + ((values > 0) + (values > 1)))


def test_math_functions_as_methods_and_a_sum_of_bits():
    run(methods, 1, np.float32([-1.5, 0.25, 1.5, 3]), out := zeros(4, np.float32))
    np.testing.assert_array_equal(out, [0.25, 2, 2, 8])


@pytest.mark.skipif(triton.__version__ >= "3.7", reason="block pointers may be gone")
def test_a_race_through_block_pointers():
    @triton.jit
    def overlapping(x):
        block = tl.make_block_ptr(x, [16], [1], [tl.program_id(0) * 4], [8], [0])
        tl.store(block, tl.load(block, boundary_check=[0]) + 1, boundary_check=[0])

    run(overlapping, 1, x := zeros())
    assert x.sum() == 8
    with pytest.raises(TensorRaceError, match="element 4 of t0"):
        run(overlapping, 2, x)
