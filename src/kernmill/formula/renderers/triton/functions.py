"""The functions that generated Triton calls. None needs libdevice."""

import re

_LIBRARY = """
def maximum(a, b):
    return tl.maximum(a, b, tl.PropagateNan.ALL)

def minimum(a, b):
    return tl.minimum(a, b, tl.PropagateNan.ALL)

def carry(total, partial):
    # Returns their sum and its rounding error, which starts the next partial sum.
    both = total + partial
    lost = partial - (both - total)
    return both, tl.where(tl.abs(lost) < float("inf"), lost, 0.0)

def sqrt(x, is_rounded: tl.constexpr):
    # The GPU's instruction takes a subnormal number for zero, so small ones are scaled up.
    is_small = x < 2.0**-96
    x = tl.where(is_small, x * 2.0**64, x)
    root = tl.sqrt_rn(x) if is_rounded else tl.sqrt(x)
    return tl.where(is_small, root * 2.0**-32, root)

def exp2(x):
    # The GPU's instruction gives zero for a subnormal result, so that is reached in two steps.
    is_small = x < -126.0
    power_of_two = tl.exp2(tl.where(is_small, x + 64.0, x))
    return tl.where(is_small, power_of_two * 2.0**-64, power_of_two)

def divide(a, b):
    # A zero above the line would take a slow path, and masked lanes hold zeros.
    return tl.where(a == 0, a * (0.0 / b), tl.div_rn(tl.where(a == 0, 1.0, a), b))

def divide_by_shared(a, b):
    # In float64, the product is nearer than any quotient of float32s is to a rounding's edge.
    return (a.to(tl.float64) * (1 / b.to(tl.float64))).to(tl.float32)

def floor_divide(a, b):
    divisor = tl.where((b == 0) | (b == -1), 1, b)
    below = (a % divisor != 0) & ((a < 0) != (b < 0))
    return tl.where((b == 0) | (b == -1), a * b, a // divisor - below.to(a.dtype))

def remainder(a, b):
    rest = a % tl.where((b == 0) | (b == -1), 1, b)
    return tl.where((rest != 0) & ((rest < 0) != (b < 0)), rest + b, rest)

def unsigned_floor_divide(a, b):
    return tl.where(b == 0, 0, a // tl.where(b == 0, 1, b))

def unsigned_remainder(a, b):
    return a % tl.where(b == 0, 1, b)

def fmod(a, b):
    # On NVIDIA, % is exact only for small quotients, and may be one divisor short.
    a, b = tl.broadcast(a, b)
    rest = a % b
    if tl.max(tl.zeros([1], tl.int32) + (tl.abs(a) > tl.abs(b) * 4194304.0).to(tl.int32)) > 0:
        wide = a.to(tl.float64)
        for step in range(41 if a.dtype == tl.float64 else 5, -1, -1):
            scale = ((tl.cast(step, tl.int64) * 17 + 1023) << 52).to(tl.float64, bitcast=True)
            wide = wide % (b.to(tl.float64) * scale * scale * scale)
        rest = wide.to(a.dtype)
    towards_a = tl.where((a < 0) == (b < 0), b, -1.0 * b)
    return tl.where((rest != 0) & ((rest < 0) != (a < 0)), rest + towards_a, rest)

def float_remainder(a, b):
    rest = fmod(a, b)
    return tl.where((rest != 0) & ((rest < 0) != (b < 0)), rest + b, rest)

def float_floor_divide(a, b):
    rest = fmod(a, b)
    whole = (a - rest) / b - ((rest != 0) & ((rest < 0) != (b < 0))).to(a.dtype)
    return tl.where(b == 0, a / b, rint(whole))

def left_shift(a, b):
    fits = (b >= 0) & (b < a.dtype.primitive_bitwidth)
    return tl.where(fits, a << tl.where(fits, b, 0), 0)

def right_shift(a, b):
    last: tl.constexpr = a.dtype.primitive_bitwidth - 1
    fits = (b >= 0) & (b <= last)
    return a >> tl.where(fits, b, last) >> (~fits).to(a.dtype)

def integer_power(base, exponent):
    base, exponent = tl.broadcast(base, exponent)
    result = ((exponent >= 0) | (base == 1) | (base + 1 == 0)).to(base.dtype)
    for _ in range(base.dtype.primitive_bitwidth):
        result *= tl.where((exponent & 1) == 1, base, 1)
        base, exponent = base * base, exponent >> 1
    return result

def rint(x):
    # From this size on, floats have no fraction.
    whole: tl.constexpr = 2.0**x.dtype.fp_mantissa_width
    size = tl.abs(x)
    rounded = tl.where(size < whole, size + whole - whole, size)
    bits: tl.constexpr = tl.int64 if x.dtype == tl.float64 else tl.int32
    sign = x.to(bits, bitcast=True) ^ size.to(bits, bitcast=True)
    return (rounded.to(bits, bitcast=True) | sign).to(x.dtype, bitcast=True)

def power(x, y):
    a = tl.abs(x)
    magnitude = tl.exp2(y.to(tl.float64) * tl.log2(a.to(tl.float64))).to(x.dtype)
    magnitude = tl.where((y == 0) | ((a == 1) & (y == y)) | (x == 1), 1.0, magnitude)
    is_whole = tl.floor(y) == y
    is_odd = is_whole & (tl.floor(y * 0.5) != y * 0.5)
    result = tl.where(is_odd & ((x < 0) | (1 / x < 0)), -1.0 * magnitude, magnitude)
    return tl.where((x < 0) & (a < float("inf")) & ~is_whole, float("nan"), result)

def tanh(x):
    # Near 0, where the exponential would cancel, it is Lambert's continued fraction.
    z = x * x
    if x.dtype == tl.float64:
        above = ((z + 378.0) * z + 17325.0) * z + 135135.0
        below = ((28.0 * z + 3150.0) * z + 62370.0) * z + 135135.0
    else:
        above, below = tl.fma(z, 10.0, 105.0), tl.fma(z + 45.0, z, 105.0)
    fall = tl.exp2(tl.abs(x) * -2.8853900817779268)
    above = tl.where(z < 0.16, x * above, tl.where(x < 0, fall - 1, 1 - fall))
    below = tl.where(z < 0.16, below, 1 + fall)
    return above / below if x.dtype == tl.float64 else above * tl.rsqrt(below * below)

def to_float8_e4m3fn(x):
    # Triton would saturate, where NumPy overflows to NaN.
    return tl.where(tl.abs(x) > 464.0, float("nan"), x).to(tl.float8e4nv)

def to_uint64(x):
    return tl.where(x < 0, x.to(tl.int64).to(tl.uint64), x.to(tl.uint64))
"""
_DEFINITIONS = {re.findall(r"def (\w+)", each)[0]: each for each in _LIBRARY.strip().split("\n\n")}
NAMES = tuple(_DEFINITIONS)
_CALLED = re.compile(rf"(?<![\w.])(?<!def )({'|'.join(NAMES)})[()]")


def definitions(code: str) -> list[str]:
    """The definitions of the functions that this code calls, directly or not."""
    called = _CALLED.findall(code)
    called += (name for each in called.copy() for name in _CALLED.findall(_DEFINITIONS[each]))
    return [f"@triton.jit\n{text}" for name, text in _DEFINITIONS.items() if name in called]
