"""Watches a NumPy reference while it runs, and changes what a right kernel may do differently.

The reference gets `Traced` arrays, whose operations go through the active `Trace`. Positions from
`np.arange` and the like are traced too, so an angle that is computed from an index is rounded like
any other intermediate result. What a reference computes outside NumPy is not seen.
"""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .data import Array
from .work import STEPS_PER_ELEMENT, STEPS_PER_OPERATION

_POSITION_FUNCTIONS = ("arange", "linspace", "indices")
_CONVERSIONS = ("array", "asarray", "ascontiguousarray")  # these would strip the subclass
_REMAINDERS = ("floor_divide", "remainder", "fmod")
_NEVER_ROUNDED = {
    *("absolute", "fabs", "negative", "positive", "sign", "copysign", "conjugate", "heaviside"),
    *("maximum", "minimum", "fmax", "fmin", "clip", "rint", "floor", "ceil", "trunc"),
    *("ldexp", "nextafter", *_REMAINDERS),
}
_CORRECTLY_ROUNDED = ("add", "subtract", "multiply", "square", "sqrt")
# The usual approximations of these, such as 2 * sigmoid(2 * x) - 1, have an absolute error.
_ABSOLUTE_ERROR = ("tanh", "erf", "sin", "cos")
_SUMS_OF_PRODUCTS = {
    *("matmul", "vecdot", "matvec", "vecmat", "dot", "vdot", "inner", "tensordot", "einsum"),
    *("convolve", "correlate"),
}
_MAX_ELEMENTS = 1 << 28
_HASH_FACTOR = np.uint64(0x9E3779B97F4A7C15)


def _is_float(value: Any) -> bool:
    return isinstance(value, np.ndarray | np.generic) and value.dtype.kind == "f"


def fits(value: Any, dtype: Any) -> Array:
    return np.asarray(np.asarray(value).astype(dtype).astype(np.float64) == value)


@dataclass
class Rounding:
    """Random errors of the size that a kernel's intermediate results have."""

    rng: np.random.Generator
    epsilon: float
    terms: Any = None  # a narrower NumPy dtype that the terms of a sum may be rounded to
    terms_epsilon: float = 0

    def __post_init__(self) -> None:
        self._salt = self.rng.integers(1 << 63, dtype=np.uint64)
        self._lets_terms_overflow = int(self._salt) % 2 == 0  # only in some runs, as kernels differ

    def _steps(self, values: Any, salt: int = 0) -> Array:
        """From 0.5 to 1.5, of either sign. As in real rounding, equal values get equal errors."""
        values = np.asarray(values, np.float32 if self.epsilon > 2.0**-52 else np.float64)
        bits = values.astype(np.float64).view(np.uint64) + self._salt + np.uint64(salt)
        for _ in range(2):
            bits = (bits ^ bits >> np.uint64(32)) * _HASH_FACTOR
        steps = (bits >> np.uint64(40)) / 2.0**23 - 1
        return np.asarray(steps + np.copysign(0.5, steps))

    def alike(self, values: Array) -> Array:
        """Errors of about `epsilon`, which are equal for the equal values of this one array."""
        steps = self._steps(values, int(self.rng.integers(1 << 32)))
        return np.asarray(values * (1 + self.epsilon * steps))

    def of_result(self, name: str, operands: list[Any], result: Array) -> Array:
        if name in _NEVER_ROUNDED:
            return result
        size = 1.0 if name in _ABSOLUTE_ERROR else np.where(np.isfinite(result), result, 0)
        error = 2 * self.epsilon * size * self._steps(result, sum(name.encode()))
        if name in _CORRECTLY_ROUNDED:
            fitting = (fits(each, np.float32) for each in (result, *operands))
            error = np.where(functools.reduce(np.logical_and, fitting), 0, error)
        elif name == "divide":  # a kernel may multiply by the reciprocal
            error = np.where(np.abs(np.frexp(operands[1])[0]) == 0.5, 0, error)
        return np.asarray(result + error, result.dtype)

    def of_terms(self, terms: Any, is_factor: bool) -> Any:
        if not _is_float(terms):
            return terms
        size = self.epsilon * self.rng.uniform(-2, 2, terms.shape)
        if self.terms is not None:
            steps = self._steps(terms)
            if is_factor:  # it is the products that are rounded, each in its own way
                steps = steps + self.rng.uniform(-1, 1, terms.shape)
            else:
                steps = np.where(fits(terms, self.terms), 0, steps)
            size = size + self.terms_epsilon / 2 * steps
            if self._lets_terms_overflow:  # a factor counts as if it were multiplied by its equal
                narrowed = np.asarray(terms * terms if is_factor else terms).astype(self.terms)
                size = np.where(np.isfinite(narrowed.astype(np.float64)), size, np.inf)
        return np.asarray(terms * (1 + size), terms.dtype)

    def of_binned(self, values: Array, edges: Array) -> Array:
        """A kernel finds a bin from `value - low`, whose error does not shrink with the value.
        All values move one way, and those at the outer edges stay."""
        low, high = edges[0], edges[-1]
        is_exact = fits(values - low, np.float32) & (np.frexp(edges[1] - low)[0] == 0.5)
        shift = 2 * self.epsilon * max(abs(low), abs(high)) * self.rng.choice((-1, 1))
        is_moved = (low < values) & (values < high) & ~is_exact
        return np.where(is_moved, np.clip(values + shift, low, high), values)

    def of_sum(self, total: Array, operands: list[Any]) -> Array:
        count = max(np.size(each) for each in operands) / max(total.size, 1)
        size = self.epsilon * math.sqrt(max(count, 4)) * self.rng.uniform(-1, 1, total.shape)
        return np.asarray(total * (1 + size), total.dtype)


class NarrowedTerms(Rounding):
    """Really rounds the terms of each sum to `terms`. Its epsilon should be 0."""

    def of_terms(self, terms: Any, is_factor: bool) -> Any:
        is_rounded = _is_float(terms) and not is_factor
        return np.asarray(terms).astype(self.terms).astype(terms.dtype) if is_rounded else terms


@dataclass
class Trace:
    """What one run of the reference does differently, and what it was seen to call."""

    rounding: Rounding | None = None
    # Replaces an argsort that leaves the order of ties open. It gets the keys and the axis.
    argsort: Callable[[Array, int], Array] | None = None
    # Whether a maximum or minimum skips NaN: over an axis, and also between two arrays.
    skips_nan: bool = False
    skips_nan_in_pairs: bool = False
    is_too_large: bool = False  # it was stopped before an array of gigabytes
    steps: int = 0  # the work of its NumPy operations
    inputs: list[Array] = field(default_factory=list)
    called: set[str] = field(default_factory=set)
    called_on_inputs: set[str] = field(default_factory=set)

    @property
    def is_opaque(self) -> bool:
        """Whether the reference is known to compute where tracing does not see it."""
        return not self.called or any(name.endswith("(vectorized)") for name in self.called)

    def watch(self, argument: Any) -> Any:
        if not isinstance(argument, np.ndarray):
            return argument
        self.inputs.append(argument)
        return argument.view(Traced)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        def positions(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
            result = function(*_plain(arguments), **keywords)
            is_fractional = self.rounding and _is_float(result) and (result % 1).any()
            if self.rounding and is_fractional and not fits(result, np.float32).all():
                result = self.rounding.of_result(function.__name__, [], result)
            return _traced(result)

        def converted(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
            result = function(*arguments, **keywords)
            return _traced(result) if arguments and isinstance(arguments[0], Traced) else result

        originals = {name: getattr(np, name) for name in (*_POSITION_FUNCTIONS, *_CONVERSIONS)}
        for name, function in originals.items():
            wrapper = converted if name in _CONVERSIONS else positions
            setattr(np, name, functools.partial(wrapper, function))
        _active.append(self)
        try:
            yield
        finally:
            _active.pop()
            self.inputs.clear()
            vars(np).update(originals)

    def note(self, name: str, operands: Any) -> None:
        self.called.add(name)
        arrays = [each for each in operands if isinstance(each, np.ndarray)]
        if any(np.may_share_memory(a, b) for a in _plain(arrays) for b in self.inputs):
            self.called_on_inputs.add(name)

    def compute(
        self, name: str, method: str, function: Callable[..., Any], operands: list[Any]
    ) -> Any:
        is_product = name in _SUMS_OF_PRODUCTS
        is_elementwise = method == "__call__" and not is_product
        sizes = (each.size for each in operands if isinstance(each, np.ndarray))
        size = np.broadcast(*operands, 0).size if is_elementwise else max(sizes, default=0)
        self.steps += STEPS_PER_OPERATION + STEPS_PER_ELEMENT * size
        if is_elementwise and size > _MAX_ELEMENTS:
            self.is_too_large = True
            raise MemoryError
        if name in ("maximum", "minimum") and self.skips_nan:
            is_pair = self.skips_nan_in_pairs and all(map(np.ndim, operands))
            if is_pair or not is_elementwise:
                operands = [np.nan_to_num(a) if _is_float(a) else a for a in operands]
        if not self.rounding or method == "at":
            return function(*operands)
        is_sum = is_product or (name == "add" and not is_elementwise and method != "outer")
        if name in _REMAINDERS and is_elementwise:  # the divisor may be a rounded constant
            divisor = np.asarray(operands[1])
            if _is_float(divisor):
                operands = [operands[0], self.rounding.of_result("add", [], divisor)]
        if name == "clip" and len(operands) == 3:  # where the bounds cross, either may win
            operands = [*operands[:2], np.maximum(*operands[1:])]
        if is_sum:
            operands = [self.rounding.of_terms(each, is_product) for each in operands]
        if not _is_float(result := function(*operands)):
            return result
        if is_sum:
            return self.rounding.of_sum(np.asarray(result), operands)
        return self.rounding.of_result(
            name if is_elementwise or name in _NEVER_ROUNDED else method,
            operands,
            np.asarray(result),
        )


_active: list[Trace] = []


def _trace() -> Trace:
    """A reference may keep a traced array, such as a cached table, for a later plain run."""
    return _active[-1] if _active else Trace()


def _plain(value: Any) -> Any:
    if isinstance(value, Traced):
        return value.view(np.ndarray)
    return type(value)(map(_plain, value)) if type(value) in (list, tuple) else value


def _traced(value: Any) -> Any:
    if type(value) is np.ndarray or _is_float(value):
        return np.asarray(value).view(Traced)
    return type(value)(map(_traced, value)) if type(value) in (list, tuple) else value


class Traced(np.ndarray[Any, Any]):
    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
        keywords = {key: _plain(value) for key, value in keywords.items()}
        name, out = ufunc.__name__, keywords.get("out")
        if out and "where" not in keywords and len(out) == 1:
            del keywords["out"]  # it may be an operand, which is still needed
        function = functools.partial(getattr(ufunc, method), **keywords)
        _trace().note(name, inputs)
        result = _trace().compute(name, method, function, _plain(list(inputs)))
        if out and len(out) == 1:
            out[0][...] = result
            return _traced(out[0])
        return _traced(result)

    def __array_function__(self, function: Any, types: Any, arguments: Any, keywords: Any) -> Any:
        name = function.__name__
        _trace().note(name, arguments)
        rounding = _trace().rounding
        if name == "histogram" and rounding and arguments and _is_float(arguments[0]):
            values, *rest = _plain(arguments)
            plain = functools.partial(function, **{k: _plain(v) for k, v in keywords.items()})
            return _traced(plain(rounding.of_binned(values, plain(values, *rest)[1]), *rest))
        if name not in _SUMS_OF_PRODUCTS:
            return _traced(super().__array_function__(function, types, arguments, keywords))
        plain = functools.partial(function, **{k: _plain(v) for k, v in keywords.items()})
        return _traced(_trace().compute(name, "__call__", plain, _plain(list(arguments))))

    def dot(self, other: Any, out: Any = None) -> Any:
        return np.dot(self, other, out=out)

    def argmax(self, *arguments: Any, **keywords: Any) -> Any:
        _trace().note("argmax", [self])
        return super().argmax(*arguments, **keywords)

    def argmin(self, *arguments: Any, **keywords: Any) -> Any:
        _trace().note("argmin", [self])
        return super().argmin(*arguments, **keywords)

    def argsort(self, axis: Any = -1, kind: Any = None, order: Any = None, **keywords: Any) -> Any:
        is_stable = kind in ("stable", "mergesort") or keywords.get("stable")
        _trace().note("stable argsort" if is_stable else "unstable argsort", [self])
        if is_stable or not (replacement := _trace().argsort):
            return super().argsort(axis, kind, order, **keywords)
        keys = _plain(self)
        return _traced(replacement(keys.ravel(), 0) if axis is None else replacement(keys, axis))

    def argpartition(self, kth: Any, axis: Any = -1, *arguments: Any, **keywords: Any) -> Any:
        if _trace().argsort:
            return self.argsort(axis)
        _trace().note("unstable argsort", [self])
        return super().argpartition(kth, axis, *arguments, **keywords)
