"""Matches what a caller passes to the names of a signature."""

import numbers
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

from .errors import ArgumentTypeError, ArgumentValueError
from .signature import Signature, presence_option


class MatchedArguments(NamedTuple):
    named: dict[str, Any]  # as the caller passed them, without defaults
    arrays: dict[str, Any]  # in the signature's order
    numbers: dict[str, float]
    options: dict[str, Any]


def _unwrap(name: str, value: Any) -> Any:
    """The value in a NumPy scalar or a 0-dimensional array. Other values are left as they are."""
    if getattr(value, "ndim", None) != 0 or not hasattr(value, "item"):
        return value
    # For a time or a masked value, `item` gives a number that is not the value.
    is_time = getattr(getattr(value, "dtype", None), "kind", None) in ("m", "M")
    if is_time or getattr(value, "mask", False):
        raise ArgumentTypeError(f"{name} must be a number, not {value!r}")
    try:
        return value.item()
    except (RuntimeError, TypeError) as error:  # it is traced, or on the meta device
        raise ArgumentTypeError(f"{name} has no value to read: {error}") from None


def _as_number(name: str, value: Any) -> float:
    if type(value) is float or type(value) is int:
        return value
    value = _unwrap(name, value)
    if isinstance(value, numbers.Integral):
        return operator.index(value)
    if not isinstance(value, numbers.Real):
        raise ArgumentTypeError(f"{name} must be a number, not {type(value).__name__}")
    try:
        return float(value)
    except OverflowError:
        raise ArgumentValueError(f"{name} is huge, which does not fit any float") from None


def _as_option(name: str, value: Any, choices: Sequence[Any]) -> Any:
    plain = _unwrap(name, value)
    if isinstance(plain, str | int | float) and plain in choices:
        return choices[choices.index(plain)]
    raise ArgumentValueError(f"{name} must be {' or '.join(map(repr, choices))}, not {value!r}")


class Matcher:
    def __init__(self, signature: Signature) -> None:
        self._signature = signature
        arguments = signature.arguments.values()
        self.positional = [a.name for a in arguments if a.role != "output"]
        self.outputs = [a.name for a in arguments if a.role == "output"]

    def by_name(self, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
        signature = self._signature
        if len(args) > len(self.positional):
            by_name = "outputs and options" if signature.keywords else "outputs"
            raise ArgumentTypeError(
                f"takes {len(self.positional)} arguments by position "
                f"({', '.join(self.positional)}), not {len(args)}; {by_name} go by name"
            )
        named = dict(zip(self.positional, args, strict=False))
        for name, value in kwargs.items():
            if name not in signature.arguments and name not in signature.keywords:
                known = ", ".join([*signature.arguments, *signature.keywords])
                raise ArgumentTypeError(f"has no argument {name}; it has {known}")
            if name in named:
                raise ArgumentTypeError(f"{name} is given twice")
            named[name] = value
        return named

    def match(self, args: Sequence[Any], kwargs: dict[str, Any]) -> MatchedArguments:
        passed = named, arrays, scalars, options = MatchedArguments(
            self.by_name(args, kwargs), {}, {}, {}
        )
        for name, choices in self._signature.keywords.items():
            options[name] = _as_option(name, named.get(name, choices[0]), choices)
        for name, argument in self._signature.arguments.items():
            may_be_absent = argument.is_optional or argument.role == "output"
            if name not in named and argument.default is None and not may_be_absent:
                raise ArgumentTypeError(f"{name} is missing")
            if argument.shape is None:
                scalars[name] = _as_number(name, named.get(name, argument.default))
            elif named.get(name) is not None or not may_be_absent:
                arrays[name] = named[name]
            if argument.is_optional:
                options[presence_option(name)] = name in arrays
        return passed
