"""v_cmp, and v_cmpx, which also writes EXEC."""

import operator
from typing import Any

import numpy as np

from ..access import bits_of
from ..memory import Array
from .alu import Function, alu

_OF_INTEGERS: dict[str, Function] = {
    "f": lambda a, b: np.zeros((1, 1), bool),
    "lt": operator.lt, "eq": operator.eq, "le": operator.le,
    "gt": operator.gt, "ne": operator.ne, "ge": operator.ge,
    "t": lambda a, b: np.ones((1, 1), bool),
}  # fmt: skip
_ORDERED = {name: _OF_INTEGERS[name] for name in ("f", "lt", "eq", "le", "gt", "ge")} | {
    "lg": lambda a, b: (a < b) | (a > b),
    "o": lambda a, b: (a == a) & (b == b),
}
_OPPOSITES = {"f": "tru", "o": "u"}


def _opposite(test: Function) -> Function:
    return lambda a, b: ~test(a, b)


def _is_in_class(values: Array, classes: Array) -> Any:
    """The bits are signalling and quiet NaN, and then four for each sign, from -inf to inf."""
    limits, size = np.finfo(values.dtype), abs(values)
    rank = (size > 0).astype(np.int64) + (size >= limits.tiny) + np.isinf(size)
    is_quiet = (bits_of(values) >> limits.nmant - 1).astype(np.int64) & 1
    bit = np.where(np.isnan(values), is_quiet, np.where(np.signbit(values), 5 - rank, 6 + rank))
    return classes >> bit & 1 == 1


def _define(name: str, sources: str, test: Function, *traits: str) -> None:
    alu(f"v_cmp_{name}", f"mask = {sources}", test, *traits)
    alu(f"v_cmpx_{name}", f"mask active = {sources}", lambda a, b: (test(a, b),) * 2, *traits)


for width in (16, 32, 64):
    t = f"f{width}"
    _define(f"class_{t}", f"{t} u32", _is_in_class, "keeps subnormals")
    for name, test in _ORDERED.items():
        _define(f"{name}_{t}", f"{t} {t}", test)
        _define(f"{_OPPOSITES.get(name, f'n{name}')}_{t}", f"{t} {t}", _opposite(test))
    for t in (f"i{width}", f"u{width}"):
        for name, test in _OF_INTEGERS.items():
            _define(f"{name}_{t}", f"{t} {t}", test)
