"""Reads `shapes`, and `spread`: more shapes to tune on, drawn evenly on a log scale from ranges."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from kernmill_runtime.dispatch import convert_scalar
from kernmill_runtime.dtypes import DTYPES
from kernmill_runtime.errors import KernmillError
from kernmill_runtime.signature import Signature

from ..model.flavors import find_value
from ..model.spec import Types, Value, Workload
from . import keys
from .document import Fields, YamlNode
from .signature import KernelScope

MAX_SHAPES = 1000
_DRAWS_FOR_EACH = 20
_MAX_SIZE = 2**53


def _read_option(name: str, node: YamlNode, signature: Signature) -> Value:
    choices = signature.options[name]
    is_boolean = node.is_boolean and node.text() not in choices
    given = node.boolean() if is_boolean else node.value()
    with node.locating_errors():
        return find_value(name, given, choices)


def _checked_call(kernel: KernelScope, shape: Workload) -> dict[str, Any] | None:
    """The shape with its derived sizes. Raises KernmillError if it does not meet `requires`.

    Returns None if that depends on a type, or on a scalar that has no value.
    """
    signature = kernel.signature
    scope = {a.name: a.default for a in signature.scalars if a.default is not None} | dict(shape)
    known = {*scope, *signature.sizes, *(tensor.name for tensor in signature.tensors)}
    read = {name for expression in signature.expressions() for name in expression.names}
    if not kernel.is_valid or not read <= known:
        return None
    signature.complete(scope)
    signature.check_requires(scope)
    return scope


def _read_shape(node: YamlNode, kernel: KernelScope, types: Sequence[Types]) -> Workload:
    signature = kernel.signature
    scalars = {scalar.name: scalar for scalar in signature.scalars}
    given: dict[str, Any] = dict(signature.default_sizes)
    for name, value in node.mapping([*signature.sizes, *scalars, *signature.options]).items():
        if name in signature.options:
            given[name] = _read_option(name, value, signature)
            continue
        number = value.number()
        if name not in scalars:
            if not 0 <= number < 2**63 or number % 1 != 0:
                raise value.error(f"the size {name} must be a whole number, not {value.text()}")
            number = int(number)
        given[name] = number
    if missing := [name for name in signature.free_sizes if name not in given]:
        raise node.error(f"this shape lacks {', '.join(missing)}")
    with node.locating_errors():
        for combination, name in itertools.product(types, scalars.keys() & given.keys()):
            convert_scalar(name, scalars[name].dtype(combination), given[name])
        scope = _checked_call(kernel, given)
    for name in signature.derived:
        if scope and given.get(name, scope[name]) != scope[name]:
            raise node.error(f"{name} is derived, and comes to {scope[name]} for this shape")
    return {name: number for name, number in given.items() if name not in signature.derived}


def read_shapes(
    node: YamlNode, kernel: KernelScope, types: Sequence[Types]
) -> tuple[Workload, ...]:
    if not kernel.namespace.is_complete:  # the sizes that a shape must give are unknown
        return ()
    return node.read_items(lambda item: _read_shape(item, kernel, types))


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


def _why_invalid(kernel: KernelScope, shape: Workload) -> str | None:
    """Why the shape is not a valid call. If that depends on a type or scalar, the tuner decides."""
    try:
        scope = _checked_call(kernel, shape)
    except KernmillError as error:
        return str(error)
    zeros = kernel.signature.zero_sizes(scope) if scope else ()
    return f"{min(zeros)} is 0" if zeros else None


def _read_scalar(name: str, node: YamlNode, signature: Signature) -> float:
    number = node.number()
    if dtype := DTYPES.get(signature.arguments[name].type):
        with node.locating_errors():
            convert_scalar(name, dtype, number)
    return number


def _read_part(node: YamlNode, kernel: KernelScope) -> list[Workload]:
    signature, fields = kernel.signature, Fields(node, keys.SPREAD)
    fields.require("count", "ranges")
    if "count" not in fields or "ranges" not in fields:
        return []
    count = _read_positive_integer(fields["count"], MAX_SHAPES)
    step = fields.read("step", lambda each: _read_positive_integer(each, _MAX_SIZE), 1)
    scalars = [scalar.name for scalar in signature.scalars]
    given = fields["ranges"].mapping([*signature.free_sizes, *scalars, *signature.options])
    fixed: dict[str, Any] = dict(signature.default_sizes)
    if missing := [name for name in signature.free_sizes if name not in {*given, *fixed}]:
        raise fields["ranges"].error(f"ranges lacks {', '.join(missing)}")
    ranges: dict[str, _Range | _Choice] = {}
    for name in sorted(given, key=lambda name: (name in signature.options, name)):
        if name in signature.options:
            if not (
                values := [_read_option(name, each, signature) for each in given[name].items()]
            ):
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
        sizes = tuple(each.at(x) for each, x in zip(ranges.values(), point, strict=True))
        shape = fixed | dict(zip(ranges, sizes, strict=True))
        if sizes not in shapes and not (reason := _why_invalid(kernel, shape)):
            shapes[sizes] = shape
            if len(shapes) == count:
                break
    if not shapes:
        advice = "change them, or set a step"
        raise node.error(f"no shape from these ranges is a call ({reason}); {advice}")
    return list(shapes.values())


def read_spread(node: YamlNode, kernel: KernelScope) -> tuple[Workload, ...]:
    if not kernel.namespace.is_complete:
        return ()
    shapes: list[Workload] = []
    for item in node.items():
        with node.collecting_errors():
            shapes += _read_part(item, kernel)
        if len(shapes) > MAX_SHAPES:
            raise node.error(f"spread may have at most {MAX_SHAPES:,} shapes in all")
    return tuple(shapes)
