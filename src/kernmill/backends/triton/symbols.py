"""Runs a function of a launch's arguments, such as a heuristic, before any call is known.

An argument that only a call can tell is a Symbol. Computing with it builds an expression, and where
the function branches on it, the function is run once for each way.
"""

import itertools
import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

from kernmill_runtime.dtypes import DTYPES

_MAX_RUNS = 1024
_MAX_CHARACTERS = 20_000
_ARITHMETIC = {
    "add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%", "pow": "**",
    "lshift": "<<", "rshift": ">>", "and": "&", "or": "|", "xor": "^",
}  # fmt: skip
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}


class _Condition(NamedTuple):
    text: str
    comparison: tuple[str, str, float] | None  # such as ("n", "lt", 32)


_decisions: dict[_Condition, bool] = {}  # those of the current run


class NeedsCallError(Exception):
    """The function does something with a call's argument that no expression can say."""


class _Undecided(BaseException):
    """Holds a condition that the current run has no answer for."""


def _implied(subject: str, name: str, limit: float) -> bool | None:
    """A comparison's result, if the run's other comparisons of its subject settle it."""
    decided = [(c.comparison, way) for c, way in _decisions.items() if c.comparison]
    earlier = [(getattr(operator, n), to, way) for (of, n, to), way in decided if of == subject]
    limits = sorted({limit, *(to for _, to, _ in earlier)})
    between = ((low + high) / 2 for low, high in itertools.pairwise(limits))
    points = (limits[0] - 1, *limits, *between, limits[-1] + 1)
    possible = (x for x in points if all(test(x, to) == way for test, to, way in earlier))
    results = {getattr(operator, name)(x, limit) for x in possible}
    return bool(results.pop()) if len(results) == 1 else None


class Symbol:
    comparison: tuple[str, str, float] | None = None

    def __init__(self, text: str, is_boolean: bool = False) -> None:
        if len(text) > _MAX_CHARACTERS:
            raise NeedsCallError("its expression is too long")
        self.text, self.is_boolean = text, is_boolean

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # for isinstance
        return bool if self.is_boolean else int

    def __bool__(self) -> bool:
        if not self.is_boolean:
            return bool(_operator("ne", "!=")(self, 0))
        condition = _Condition(self.text, self.comparison)
        way = _decisions.get(condition, self.comparison and _implied(*self.comparison))
        if way is None:
            raise _Undecided(condition)
        return way

    def __neg__(self) -> "Symbol":
        return Symbol(f"(-{self.text})")

    def __abs__(self) -> "Symbol":
        return Symbol(f"abs({self.text})")

    def bit_length(self) -> "Symbol":
        return Symbol(f"log2(abs({self.text}) + 1)")

    def _needs_value(self, *arguments: Any) -> NoReturn:
        raise NeedsCallError(f"it needs the value of {self.text}")

    __index__ = __int__ = __float__ = __hash__ = __str__ = __format__ = _needs_value


def text_of(value: Any) -> str:
    if isinstance(value, Symbol):
        return value.text
    if not isinstance(value, int | float):
        raise NeedsCallError(f"it is {value!r} for some calls, and that is no number")
    return f"({value})" if value < 0 else str(value)


def _operator(name: str, sign: str, is_reflected: bool = False) -> Callable[[Symbol, Any], Any]:
    def apply(symbol: Symbol, other: Any) -> Any:
        other = getattr(other, "value", other)  # a tl.constexpr
        if not isinstance(other, int | float):
            return NotImplemented
        left, right = (other, symbol) if is_reflected else (symbol, other)
        is_logical = sign in "&|^" and symbol.is_boolean and isinstance(other, bool)
        is_boolean = is_logical or sign in _COMPARISONS.values()
        result = Symbol(f"({text_of(left)} {sign} {text_of(right)})", is_boolean)
        if name in _COMPARISONS and not isinstance(other, Symbol):
            result.comparison = symbol.text, name, other
        return result

    return apply


for _name, _sign in (_ARITHMETIC | _COMPARISONS).items():
    setattr(Symbol, f"__{_name}__", _operator(_name, _sign))
for _name, _sign in _ARITHMETIC.items():
    setattr(Symbol, f"__r{_name}__", _operator(_name, _sign, is_reflected=True))


class Tensor:
    """What a launch's tensor tells without its values. It notes whether it was cleared."""

    def __init__(self, name: str, dtype: str, shape: Sequence[Any], strides: Sequence[Any]) -> None:
        self._name, self._dtype, self._strides = name, DTYPES[dtype], tuple(strides)
        self.shape, self.ndim, self.is_zeroed = tuple(shape), len(shape), False
        self.dtype = getattr(sys.modules.get("torch"), dtype, dtype)

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # for isinstance
        real = getattr(sys.modules.get("torch"), "Tensor", None)
        return real if isinstance(real, type) else Tensor

    def dim(self) -> int:
        return self.ndim

    def size(self, axis: int | None = None) -> Any:
        return self.shape if axis is None else self.shape[axis]

    def stride(self, axis: int | None = None) -> Any:
        return self._strides if axis is None else self._strides[axis]

    def numel(self) -> Any:
        product = 1
        for size in self.shape:
            product = size * product
        return product

    def is_contiguous(self) -> bool:
        """The runtime gives an axis of length 1 the stride that it has in a contiguous tensor."""
        step: Any = 1
        for size, stride in reversed([*zip(self.shape, self._strides, strict=True)]):
            if stride != step:
                return False
            step = step * size
        return True

    def element_size(self) -> int:
        return self._dtype.size

    def zero_(self) -> "Tensor":
        self.is_zeroed = True
        return self

    def __bool__(self) -> NoReturn:
        raise NeedsCallError(f"it needs the values of {self._name}")

    def __getattr__(self, name: str) -> NoReturn:
        problem = AttributeError if name.startswith("_") or name == "value" else NeedsCallError
        raise problem(f"it needs {self._name}.{name}")


def _choice(condition: str, if_true: Any, if_false: Any) -> Any:
    texts = [each.text if isinstance(each, Symbol) else repr(each) for each in (if_true, if_false)]
    if texts[0] == texts[1]:
        return if_true
    first, second = text_of(if_true), text_of(if_false)
    if not (isinstance(if_true, bool) and isinstance(if_false, bool)):
        return Symbol(f"({first} if {condition} else {second})")
    shorter = {
        (first, "False"): f"({condition} and {first})",
        ("False", second): f"(not {condition} and {second})",
        ("True", second): f"({condition} or {second})",
    }
    if {first, second} == {"True", "False"}:
        return Symbol(condition if if_true else f"(not {condition})", True)
    return Symbol(shorter.get((first, second), f"({first} if {condition} else {second})"), True)


def evaluate(function: Callable[[], Any]) -> Any:
    """The function's result, which is a Symbol if it depends on the call."""
    runs = iter(range(_MAX_RUNS))

    def run(decisions: dict[_Condition, bool]) -> Any:
        if next(runs, None) is None:
            raise NeedsCallError("it has too many branches")
        _decisions.clear()
        _decisions.update(decisions)
        try:
            result = function()
            if isinstance(result, Symbol):  # `a and b` gives `a` where that is false
                result = decisions.get(_Condition(result.text, result.comparison), result)
            return getattr(result, "value", result)
        except _Undecided as undecided:
            (condition,) = undecided.args
        return _choice(
            condition.text, *(run(decisions | {condition: way}) for way in (True, False))
        )

    return run({})
