"""Reads `spread`: shapes to tune on that cover ranges of sizes, evenly on a log scale."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from kernmill_runtime.dispatch import convert_scalar
from kernmill_runtime.dtypes import DTYPES
from kernmill_runtime.errors import KernmillError
from kernmill_runtime.signature import Signature

from ..model.spec import Value, Workload
from . import keys
from .document import Fields, YamlNode
from .shapes import read_option

MAX_SHAPES = 1000
_DRAWS_FOR_EACH = 20
_MAX_SIZE = 2**53


class _Range(NamedTuple):
    first: int  # `first` and `last` are in units of `step`
    last: int
    step: int

    def at(self, fraction: float) -> int:
        steps = int(self.first * ((self.last + 1) / self.first) ** fraction)
        return min(steps, self.last) * self.step


class _Choice(NamedTuple):
    values: Sequence[Value]

    def at(self, fraction: float) -> Value:
        # Fractions such as 1/3 lie on a boundary, and must not be rounded to below it.
        return self.values[int(fraction * len(self.values) + 1e-9)]


def _read_positive_integer(node: YamlNode, most: int) -> int:
    number = node.number()
    if not 1 <= number <= most or number % 1 != 0:
        raise node.error(f"{node.label} takes whole numbers from 1 to {most:,}, not {node.text()}")
    return int(number)


def _read_range(node: YamlNode, step: int) -> _Range:
    ends = [_read_positive_integer(item, _MAX_SIZE) for item in node.items()]
    if len(ends) != 2 or ends[0] > ends[1]:
        raise node.error(f"write the range of {node.label} as [least, most]")
    first, last = -(-ends[0] // step), ends[1] // step
    if first > last:
        raise node.error(f"the range of {node.label} holds no multiple of the step {step}")
    return _Range(first, last, step)


def _halton(dimensions: int) -> Iterator[list[float]]:
    """Every prefix of the sequence is spread evenly, so a higher count keeps the earlier shapes."""
    is_prime = (n for n in itertools.count(2) if all(n % d for d in range(2, n)))
    bases = list(itertools.islice(is_prime, dimensions))

    def radical_inverse(index: int, base: int) -> float:
        return index and (index % base + radical_inverse(index // base, base)) / base

    return ([radical_inverse(index, base) for base in bases] for index in itertools.count(1))


def _why_invalid(signature: Signature, shape: Workload) -> str | None:
    """Why the shape is not a valid call. If that depends on a type or scalar, the tuner decides."""
    scope = {a.name: a.default for a in signature.scalars if a.default is not None} | dict(shape)
    known = {*scope, *signature.sizes, *(tensor.name for tensor in signature.tensors)}
    if not all(known.issuperset(expression.names) for expression in signature.expressions()):
        return None
    try:
        signature.complete(scope)
        signature.check_requires(scope)
    except KernmillError as error:
        return str(error)
    return next((f"{size} is 0" for size in sorted(signature.zero_sizes(scope))), None)


def _read_scalar(name: str, node: YamlNode, signature: Signature) -> float:
    number = node.number()
    if dtype := DTYPES.get(signature.arguments[name].type):
        with node.locating_errors():
            convert_scalar(name, dtype, number)
    return number


def _read_part(node: YamlNode, signature: Signature, is_valid: bool) -> list[Workload]:
    fields = Fields(node, keys.SPREAD)
    fields.require("count", "ranges")
    if "count" not in fields or "ranges" not in fields:
        return []
    count = _read_positive_integer(fields["count"], MAX_SHAPES)
    step = fields.read("step", lambda each: _read_positive_integer(each, _MAX_SIZE), 1)
    scalars = [scalar.name for scalar in signature.scalars]
    given = fields["ranges"].mapping([*signature.free_sizes, *scalars, *signature.options])
    fixed: dict[str, Any] = {signature.optional_axis: 1} if signature.optional_axis else {}
    if missing := [name for name in signature.free_sizes if name not in {*given, *fixed}]:
        raise fields["ranges"].error(f"ranges lacks {', '.join(missing)}")
    ranges: dict[str, _Range | _Choice] = {}
    for name in sorted(given, key=lambda name: (name in signature.options, name)):
        if name in signature.options:
            if not (values := [read_option(name, each, signature) for each in given[name].items()]):
                raise given[name].error(f"give {name} a value, or several to draw among")
            ranges[name] = _Choice(values)
        elif given[name].is_list:
            ranges[name] = _read_range(given[name], step)
        elif name in scalars:
            fixed[name] = _read_scalar(name, given[name], signature)
        else:
            fixed[name] = _read_positive_integer(given[name], _MAX_SIZE)
    shapes: dict[tuple[Value, ...], Workload] = {}
    reason = None
    for point in itertools.islice(_halton(len(ranges)), _DRAWS_FOR_EACH * count):
        sizes = tuple(
            each.at(fraction) for each, fraction in zip(ranges.values(), point, strict=True)
        )
        shape = fixed | dict(zip(ranges, sizes, strict=True))
        if sizes not in shapes and not (is_valid and (reason := _why_invalid(signature, shape))):
            shapes[sizes] = shape
            if len(shapes) == count:
                break
    if not shapes:
        raise node.error(
            f"no shape from these ranges is a call ({reason}); change them, or set a step"
        )
    return list(shapes.values())


def read_spread(node: YamlNode, signature: Signature, is_valid: bool) -> tuple[Workload, ...]:
    """The shapes are checked against `requires` only if the signature `is_valid`."""
    shapes: list[Workload] = []
    for item in node.items():
        with node.collecting_errors():
            shapes += _read_part(item, signature, is_valid)
        if len(shapes) > MAX_SHAPES:
            raise node.error(f"spread may have at most {MAX_SHAPES:,} shapes in all")
    return tuple(shapes)
