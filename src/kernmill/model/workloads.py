"""The shapes that kernels are timed on: those of their configs, or the one of `shape=`."""

import itertools
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from kernmill_runtime.errors import KernmillError
from kernmill_runtime.signature import Argument, Options, Signature, type_names

from ..errors import BuildError, suggestion
from .flavors import find_value, for_shape, shapes_of_flavor
from .spec import Implementation, KernelSpec, Types, Workload

# For a scalar with no value and no default. Not 1, for which a library may skip a multiplication.
_DEFAULT_FLOAT = 0.75
_MAX_REASONS = 8


def _parse_number(text: str) -> float:
    """Raises ValueError."""
    if text.lower() in ("true", "false"):
        return int(text.lower() == "true")
    number = int(text) if re.fullmatch(r"[-+]?\d{1,30}", text) else float(text)
    if not math.isfinite(number):
        raise ValueError
    return int(number) if number % 1 == 0 and abs(number) < 2**53 else number


def parse_workload(text: str) -> Workload:
    """Reads the value of `shape=`."""
    workload: dict[str, Any] = {}
    for item in text.split(","):
        name, colon, value = (part.strip() for part in item.partition(":"))
        if not colon or not name.isidentifier():
            raise BuildError(f"shape={text}: write sizes and scalars as in shape=m:64,n:96")
        if name in workload:
            raise BuildError(f"shape={text}: {name} is given twice")
        try:
            workload[name] = _parse_number(value)
        except ValueError:
            workload[name] = value  # which only an option takes
    return workload


def scalar_value(scalar: Argument, types: Types, workload: Workload) -> Any:
    if (value := workload.get(scalar.name, scalar.default)) is not None:
        return value
    return _DEFAULT_FLOAT if scalar.dtype(types).is_float else 1


def workload_scope(signature: Signature, types: Types, workload: Workload) -> dict[str, Any]:
    """Every size, scalar and layout of the call. Raises BuildError if there is no such call."""
    signature = for_shape(signature, workload)
    for name, value in workload.items():
        if isinstance(value, str) and name not in signature.constants:
            raise BuildError(f"{name} must be a number, not {value!r}")
    scope = type_names(types) | dict(workload)
    for scalar in signature.scalars:
        try:
            value = scalar_value(scalar, types, workload)
            scope[scalar.name] = scalar.dtype(types).convert(value)
        except (TypeError, OverflowError) as error:
            raise BuildError(f"{scalar.name} {error}") from None
    try:
        signature.complete(scope)
        signature.check_requires(scope)
    except KernmillError as error:
        raise BuildError(str(error)) from None
    for condition in signature.implied(types):
        if not condition(scope):
            raise BuildError(f"int4 is held in pairs, so a call needs `{condition.text}`")
    for name in signature.derived:
        if workload.get(name, scope[name]) != scope[name]:
            raise BuildError(f"{name} is derived, and comes to {scope[name]}")
    return scope


def _normalized(signature: Signature, workload: Workload) -> Workload:
    """The workload in the form that the config's `shapes` have. Raises BuildError."""
    shape: dict[str, Any] = dict(signature.default_sizes)
    for name, value in workload.items():
        if name in signature.options:
            shape[name] = find_value(name, value, signature.options[name])
        elif name not in signature.derived:
            shape[name] = value
    return shape


def misfit(kernel: KernelSpec, workload: Workload) -> str | None:
    """Why the workload is not a valid call of this kernel for any of its types, or None."""
    signature = kernel.signature
    known = [*signature.sizes, *(scalar.name for scalar in signature.scalars), *signature.options]
    for name, value in workload.items():
        if name not in known:
            kinds = "size, scalar or option" if signature.options else "size or scalar"
            return f"it has no {kinds} {name}{suggestion(name, known)}"
        if isinstance(value, str) and name not in signature.options:
            return f"{name} must be a number, not {value!r}"
        if name in signature.sizes and not (isinstance(value, int) and 0 < value < 2**63):
            return f"the size {name} must be a whole number above 0, not {value}"
    given = {*workload, *signature.default_sizes}
    if missing := [name for name in signature.free_sizes if name not in given]:
        return f"the shape lacks {', '.join(missing)}"
    reasons = []
    flavors = (options for each in kernel.implementations for options in each.options)
    for types, options in itertools.product(kernel.types, flavors):
        try:
            shape = _normalized(signature, workload)
            workload_scope(signature, types, {**options, **workload, **shape})
        except BuildError as error:
            reasons.append(str(error))
        else:
            return None
    return reasons[0]


def requested_workloads(text: str | None, kernels: Sequence[KernelSpec]) -> dict[str, Workload]:
    """The workload of `shape=`, by the name of each kernel that it fits. It must fit one."""
    if text is None:
        return {}
    workload = parse_workload(text)
    reasons = {kernel.name: misfit(kernel, workload) for kernel in kernels}
    if all(reasons.values()):
        lines = [f"shape={text} does not fit {name}: {why}" for name, why in reasons.items()]
        if len(lines) > _MAX_REASONS:
            lines[_MAX_REASONS:] = [f"nor the {len(lines) - _MAX_REASONS} other kernels"]
        raise BuildError("\n".join(lines) or f"shape={text} fits no kernel, since there is none")
    return {
        kernel.name: _normalized(kernel.signature, workload)
        for kernel in kernels
        if not reasons[kernel.name]
    }


def zero_sizes(signature: Signature, types: Types, workload: Workload) -> set[str]:
    try:
        scope = workload_scope(signature, types, workload)
        return for_shape(signature, workload).zero_sizes(scope)
    except BuildError:  # the caller gets this error again later, and reports it
        return {name for name in signature.free_sizes if workload[name] == 0}


def workloads_for(
    kernel: KernelSpec,
    implementation: Implementation,
    types: Types,
    options: Options,
    requested: Mapping[str, Workload],
) -> list[Workload]:
    """The shapes to time the flavor on that has these options compiled in.

    Shapes with a size of zero are left out. A kernel with no sizes has one shape, which is empty.
    """
    if kernel.name in requested:
        return shapes_of_flavor(kernel.signature, options, [requested[kernel.name]])
    listed = implementation.shapes or (() if kernel.signature.free_sizes else ({},))
    shapes = shapes_of_flavor(kernel.signature, options, listed)
    signature = kernel.signature.given(options)
    return [shape for shape in shapes if not zero_sizes(signature, types, shape)]
