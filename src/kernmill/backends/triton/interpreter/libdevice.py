"""The functions of libdevice, computed in float64 and rounded once."""

import math
import re
import statistics
from collections.abc import Callable
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime.interpreter import TensorHandle, interpreter_semantic

from ....errors import StandInLimitError
from .builder import numpy_dtype

Array = Any


def _by_element(function: Callable[[float], float], at_pole: float = math.nan) -> Any:
    def guarded(x: float) -> float:
        try:
            return function(x)
        except OverflowError:
            return math.inf
        except ValueError:
            return at_pole

    return np.vectorize(guarded, [np.float64])


def _normal_quantile(p: Array) -> Array:
    inner = _by_element(statistics.NormalDist().inv_cdf)(p)
    return np.select([p == 0, p == 1], [-np.inf, np.inf], inner)


def _round_away(x: Array) -> Array:
    return np.where(abs(x - np.trunc(x)) == 0.5, np.trunc(x) + np.sign(x), np.rint(x))


def _norm(*terms: Array) -> Array:
    return np.hypot.reduce(terms)


_erfc = _by_element(math.erfc)
_SAME_AS_NUMPY = """abs add cbrt ceil copysign cos cosh exp exp2 expm1 floor fmod hypot log log10
    log1p log2 rint sin sinh sqrt tan tanh trunc"""
# By name, without a prefix `fast_` and its suffix `f`, or a suffix for the rounding.
_FLOAT_FUNCTIONS: dict[str, Callable[..., Array]] = {
    **{name: getattr(np, name) for name in _SAME_AS_NUMPY.split()},
    **{f"a{name}": getattr(np, f"arc{name}") for name in "sin cos tan sinh cosh tanh tan2".split()},  # noqa: SIM905
    **dict.fromkeys(("div", "divide"), np.divide),
    **dict.fromkeys(("ldexp", "scalbn"), lambda x, n: np.ldexp(x, n.astype(np.int32))),
    **dict.fromkeys(("norm3d", "norm4d"), _norm),
    **dict.fromkeys(("rhypot", "rnorm3d", "rnorm4d"), lambda *terms: 1 / _norm(*terms)),
    "cospi": lambda x: np.cos(np.pi * np.fmod(x, 2)),
    "cyl_bessel_i0": np.i0,
    "erf": _by_element(math.erf),
    "erfc": _erfc,
    "erfcinv": lambda x: -_normal_quantile(x / 2) / math.sqrt(2),
    "erfinv": lambda x: np.where(
        abs(x) < 1e-5, x * math.sqrt(math.pi) / 2, _normal_quantile((1 + x) / 2) / math.sqrt(2)
    ),
    "exp10": lambda x: 10**x,
    "fdim": lambda x, y: np.where(x <= y, 0, x - y),
    "fma": lambda x, y, z: x * y + z,
    "lgamma": _by_element(math.lgamma, math.inf),
    "logb": lambda x: np.where(np.isfinite(x) & (x != 0), np.frexp(x)[1] - 1, np.log2(abs(x))),
    "mul": np.multiply,
    "nearbyint": np.rint,
    "normcdf": lambda x: _erfc(-x / math.sqrt(2)) / 2,
    "normcdfinv": _normal_quantile,
    "pow": np.power,
    "rcbrt": lambda x: 1 / np.cbrt(x),
    "rcp": np.reciprocal,
    "remainder": lambda x, y: np.where(np.isinf(y), x, x - y * np.rint(x / y)),
    "round": _round_away,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "saturatef": lambda x: np.fmin(np.fmax(x, 0), 1),
    "sinpi": lambda x: np.sin(np.pi * np.fmod(x, 2)),
    "sub": np.subtract,
    "tgamma": _by_element(math.gamma),
}


def _on_bits(function: Callable[[int, int], int]) -> Callable[[Array], Array]:
    """`function` gets each element as an unsigned integer, and its width."""
    by_element = np.vectorize(lambda bits, width: function(int(bits), int(width)), [np.uint64])
    return lambda x: by_element(x.view(f"u{x.itemsize}"), 8 * x.itemsize)


# These get their operands as they are. The result has the given type, or else the first operand's.
_EXACT_FUNCTIONS: dict[str, tuple[Callable[..., Array], Any]] = {
    **dict.fromkeys(("finitef", "isfinited"), (np.isfinite, tl.int1)),
    "abs": (np.abs, None),
    "brev": (_on_bits(lambda bits, width: int(f"{bits:0{width}b}"[::-1], 2)), None),
    "clz": (_on_bits(lambda bits, width: width - bits.bit_length()), tl.int32),
    "ffs": (_on_bits(lambda bits, width: (bits & -bits).bit_length()), tl.int32),
    "hadd": (lambda x, y: (x.astype(np.int64) + y) >> 1, None),
    "ilogb": (lambda x: np.frexp(x)[1] - 1, tl.int32),
    "isinf": (np.isinf, tl.int1),
    "isnan": (np.isnan, tl.int1),
    "llrint": (np.rint, tl.int64),
    "llround": (_round_away, tl.int64),
    "nextafter": (np.nextafter, None),
    "popc": (_on_bits(lambda bits, width: bits.bit_count()), tl.int32),
    "rhadd": (lambda x, y: (x.astype(np.int64) + y + 1) >> 1, None),
    "signbit": (np.signbit, tl.int32),
}
_TYPES = {
    "float": tl.float32, "double": tl.float64, "int": tl.int32, "uint": tl.uint32,
    "ll": tl.int64, "longlong": tl.int64, "ull": tl.uint64,
}  # fmt: skip
_TO_INTEGER = {"rn": np.rint, "rz": np.trunc, "rd": np.floor, "ru": np.ceil}
_NAME = re.compile(r"fast_(?P<fast>\w+)f|(?P<plain>\w+?)(?:_(?P<rounding>r[nzdu]))?")


def _round(exact: Array, dtype: Any, rounding: str) -> Array:
    if dtype.kind in "iu":
        whole, limits = _TO_INTEGER[rounding](np.nan_to_num(exact)), np.iinfo(dtype)
        inside = np.maximum(whole, limits.min).astype(dtype)
        return np.where(whole >= limits.max, dtype.type(limits.max), inside)
    nearest = exact.astype(dtype)
    if rounding == "rn":
        return nearest
    goal = dtype.type({"rz": 0, "rd": -np.inf, "ru": np.inf}[rounding])
    is_beyond = np.where(goal < exact, nearest > exact, nearest < exact)
    return np.where(is_beyond, np.nextafter(nearest, goal), nearest)


def _compute(name: str, arrays: list[Array], kind: Any) -> tuple[Array, Any]:
    if name in _EXACT_FUNCTIONS:
        function, own_kind = _EXACT_FUNCTIONS[name]
        return function(*arrays).astype(numpy_dtype(own_kind or kind)), own_kind or kind
    if target := _TYPES.get(name.partition("_as_")[2]):
        return arrays[0].view(numpy_dtype(target)), target
    parts = _NAME.fullmatch(name)
    assert parts is not None
    stem, rounding = parts["fast"] or parts["plain"], parts["rounding"] or "rn"
    wide = [each.astype(np.float64) for each in arrays]
    source, _, result = stem.partition("2")
    if source in _TYPES and result in _TYPES:
        return _round(wide[0], numpy_dtype(_TYPES[result]), rounding), _TYPES[result]
    if stem not in _FLOAT_FUNCTIONS:
        raise StandInLimitError(f"Triton's interpreter lacks libdevice's {name}")
    return _round(_FLOAT_FUNCTIONS[stem](*wide), numpy_dtype(kind), rounding), kind


def call_libdevice(name: str, *arguments: Any, **named: Any) -> Any:
    """The compiler has checked the types of the arguments."""
    tensors = [interpreter_semantic.to_tensor(each) for each in (*arguments, *named.values())]
    arrays = list(np.broadcast_arrays(*(each.handle.data for each in tensors)))
    values, kind = _compute(name, arrays, tensors[0].dtype)
    is_block = any(each.type.is_block() for each in tensors)
    result_type = tl.block_type(kind, list(values.shape)) if is_block else kind
    return tl.tensor(TensorHandle(values, kind), result_type)
