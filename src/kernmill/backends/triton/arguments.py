"""The values that a variant can pass to a Triton function, with their divisibility hints.

Only the worker sees the function's parameters, so it is the one to bind these to them.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from kernmill_runtime.errors import ExpressionError
from kernmill_runtime.expressions import Expression, parse
from kernmill_runtime.signature import Argument, presence_option

from ...model.strides import as_layout_read, leading_reads, offset_range
from ...model.variants import Variant
from ..descriptor_options import declared_descriptors
from ..descriptors import describe_descriptor
from ..parameters import Parameter, call_parameters, elements_of, named_parameters, typed_parameter
from .divisors import (
    JIT_DIVISOR,
    VECTOR_BYTES,
    assumed_divisor,
    certain_divisor,
    configured_calls,
    counts_rows,
    innermost_axes,
    known_values,
    promised_divisors,
    row_divisors,
    stride_axes,
    with_sizes_for_strides,
)

IS_ONE = 0  # in `TritonArgument.seen`
_MAX_TESTED = 500  # the characters of an expression that the choice of a binary may test


class Constexpr(NamedTuple):
    """A value or a dtype that is known when the variant is compiled."""

    value: Any = None
    dtype: str | None = None
    guard: str | None = None  # if it is a hint, the guard that makes it true


class TritonArgument(NamedTuple):
    """An expression that can be passed to a parameter."""

    text: str
    type: str
    divisor: int = 1  # what the compiler may assume to divide it, or a pointer's alignment
    pointee: str | None = None
    descriptor: Mapping[str, Any] | None = None  # as the manifest has it
    needs_guard: bool = True  # False if the divisor holds for every call
    constant: Constexpr | None = None
    always_constant: bool = False  # even for a parameter that is not a tl.constexpr
    parameter: str = ""  # the name of the parameter that it is bound to
    width: int = 1  # the number of the binary's parameters that it takes
    # For each configured shape: IS_ONE, or the largest divisor of 16 that divides this integer.
    seen: Sequence[int] = ()
    counts_rows: bool = False  # if so, few calls may have its divisor
    buffer_condition: str | None = None  # on AMD, that its tensor is under 2 GB, as in the shapes
    is_buffer: bool = False  # whether the compiler may assume that condition


class LaunchArguments(NamedTuple):
    entry: str
    is_named: bool  # whether the config names the entry
    by_name: Mapping[str, TritonArgument]
    in_order: Sequence[TritonArgument]  # those of `call`, if it is a list
    keywords: Sequence[str]  # the names in `call`, if it is a mapping
    scalars: Sequence[str]  # scalar arguments and dynamic options; all other integers are sizes


class Bindings(NamedTuple):
    """What a function's parameters get. Those in neither field keep their defaults."""

    passed: Sequence[TritonArgument]  # at each launch, in order
    constants: Mapping[str, Constexpr]


def _compile_time_value(expression: Expression, variant: Variant) -> Constexpr | None:
    """Its value, if that is the same in every call that the variant takes."""
    known, name = known_values(variant), expression.bare_name or ""
    if isinstance(known.get(name), str) and name not in (*variant.choices, "target"):
        return Constexpr(dtype=str(known[name]))
    if not variant.implementation.generated and len(expression.text) <= _MAX_TESTED:
        expression = with_sizes_for_strides(expression, variant)
    try:
        return Constexpr(expression(known))
    except ExpressionError:  # it depends on the call
        return None


def _buffer_condition(tensor: Argument, variant: Variant) -> str:
    """That every element lies within 2 GB after the first, as AMD's buffer instructions need."""
    limit = f"2 ** 31 // {tensor.dtype(variant.types).size}"
    if not tensor.is_strided:
        return f"{elements_of(tensor)} < {limit}"
    return f"{offset_range(tensor)} < {limit} - 1 and {offset_range(tensor, 'min({}, 0)')} == 0"


def _pointer(argument: TritonArgument, variant: Variant) -> TritonArgument:
    tensor = variant.tensors[argument.text]
    if tensor.is_optional and not variant.options.get(presence_option(tensor.name), True):
        return argument._replace(constant=Constexpr(None), always_constant=True)
    is_workspace = tensor.role == "workspace" or tensor.is_list  # the runtime aligns those
    argument = argument._replace(pointee="int64") if tensor.is_list else argument
    divisor = VECTOR_BYTES if variant.hinted or is_workspace else 1
    return argument._replace(divisor=divisor, needs_guard=not is_workspace)


def _argument(parameter: Parameter, variant: Variant) -> TritonArgument:
    expression = parameter.expression
    argument = TritonArgument(parameter.text, parameter.type, pointee=parameter.pointee)
    for descriptor in declared_descriptors(variant.implementation):
        if descriptor.name == expression.text:
            return argument._replace(descriptor=describe_descriptor(descriptor, variant))
    if parameter.pointee:
        return _pointer(argument, variant)
    if expression.text in variant.implementation.dynamic:
        return argument
    if stride_axes(expression.tree, variant) == []:
        return argument._replace(constant=Constexpr(1), always_constant=True)  # it is contiguous
    read = as_layout_read(expression.tree, variant.kernel.signature) if variant.hinted else None
    if read and read.function == "stride" and innermost_axes(read, variant) == [read.axis]:
        unit = Constexpr(1, guard=f"{read.text} == 1")
        return argument._replace(constant=unit, always_constant=True)
    if constant := _compile_time_value(expression, variant):
        is_number = isinstance(constant.value, int | float)  # unlike None, a dtype or a string
        return argument._replace(constant=constant, always_constant=not is_number)
    if variant.hinted and "int" in parameter.type:
        divisor = assumed_divisor(expression.tree, variant, row_divisors(variant))
        return argument._replace(divisor=divisor)
    return argument


class _JitHints:
    """Adds to an argument what Triton's JIT would find out about it in the configured calls."""

    def __init__(self, variant: Variant) -> None:
        self._variant = variant
        self._promised = promised_divisors(variant)
        self._calls = configured_calls(variant) if variant.hinted else []

    def _values(self, text: str) -> Iterator[Any]:
        for call in self._calls:
            try:
                yield parse(text)(call)
            except ExpressionError:  # it reads a workspace
                yield None

    def _for_pointer(self, argument: TritonArgument) -> TritonArgument:
        variant = self._variant
        if variant.target.kind != "amd":
            return argument
        condition = _buffer_condition(variant.tensors[argument.text], variant)
        is_small = all(self._values(condition)) and bool(self._calls)
        return argument._replace(buffer_condition=condition if is_small else None)

    def add(self, argument: TritonArgument) -> TritonArgument:
        variant, constant = self._variant, argument.constant
        if variant.implementation.generated:  # its code is written for the hints that it has
            return argument
        if argument.pointee:
            return argument if constant else self._for_pointer(argument)
        if argument.type not in ("int32", "int64") or argument.always_constant:
            return argument
        if constant:
            divisor = math.gcd(constant.value, JIT_DIVISOR) if type(constant.value) is int else 1
            # Without `specialize`, a size would have had the divisor that aligns its rows.
            is_useful = divisor == JIT_DIVISOR or variant.specialized
            return argument._replace(divisor=divisor if is_useful else 1, needs_guard=False)
        expression = parse(argument.text)
        if not set(variant.implementation.dynamic).isdisjoint(expression.names):
            return argument  # `dynamic` asks for one binary that serves all of an option's values
        is_short = len(argument.text) <= _MAX_TESTED
        if is_short and certain_divisor(expression.tree, variant, self._promised) == JIT_DIVISOR:
            argument = argument._replace(divisor=JIT_DIVISOR, needs_guard=False)
        seen = [
            1 if type(value) is not int else IS_ONE if value == 1 else math.gcd(value, JIT_DIVISOR)
            for value in (self._values(argument.text) if is_short else ())
        ]
        return argument._replace(seen=seen, counts_rows=counts_rows(argument.text, variant))


def launch_arguments(launch: Variant) -> LaunchArguments:
    spec, hints = launch.launch_spec, _JitHints(launch)
    given = call_parameters(launch, "int32", "float32") or ()
    call = [hints.add(_argument(each, launch)) for each in given]
    named = named_parameters(launch, "int32")
    for tensor in (each for each in launch.kernel.signature.tensors if each.is_strided):
        for read in leading_reads(tensor):
            named.setdefault(read.parameter, Parameter(parse(read.text), "int32"))
    for name in launch.specialized:
        named[name] = typed_parameter(parse(name), launch, "int32", "float32")
    by_name = {name: hints.add(_argument(each, launch)) for name, each in named.items()}
    by_name |= zip(spec.keywords, call, strict=False)
    for name, constant in spec.constants.items():
        by_name[name] = TritonArgument(name, "", constant=constant, always_constant=True)
    keywords = [*spec.keywords, *spec.constants]
    in_order = [] if spec.keywords else call
    scalars = [scalar.name for scalar in launch.kernel.signature.scalars]
    scalars += [named[option].text for option in launch.implementation.dynamic]
    is_named = launch.launch_spec.entry is not None
    return LaunchArguments(launch.symbol, is_named, by_name, in_order, keywords, scalars)
