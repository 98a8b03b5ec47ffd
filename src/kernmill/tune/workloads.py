"""The shapes that kernels are timed on: those of their configs, or the one of `shape=`."""

import itertools
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from kernmill_runtime.errors import KernmillError
from kernmill_runtime.signature import Signature, type_names

from ..config.spec import Implementation, KernelSpec, Types, Workload
from ..errors import BuildError, suggestion

# For a scalar with no value and no default. Not 1, for which a library may skip a multiplication.
_OPEN_FLOAT = 0.75
_SHOWN_MISFITS = 8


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
    workload: dict[str, float] = {}
    for item in text.split(","):
        name, colon, value = (part.strip() for part in item.partition(":"))
        if not colon or not name.isidentifier():
            raise BuildError(f"shape={text}: write sizes and scalars as in shape=m:64,n:96")
        if name in workload:
            raise BuildError(f"shape={text}: {name} is given twice")
        try:
            workload[name] = _parse_number(value)
        except ValueError:
            raise BuildError(f"shape={text}: {name} must be a number, not {value!r}") from None
    return workload


def workload_scope(signature: Signature, types: Types, workload: Workload) -> dict[str, Any]:
    """Every size, scalar and layout of the call. Raises BuildError if there is no such call."""
    scope = type_names(types) | dict(workload)
    for scalar in signature.scalars:
        dtype = scalar.dtype(types)
        value = workload.get(scalar.name, scalar.default)
        if value is None:
            value = _OPEN_FLOAT if dtype.is_float else 1
        try:
            scope[scalar.name] = dtype.convert(value)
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


def misfit(kernel: KernelSpec, workload: Workload) -> str | None:
    """Why the workload is no call of this kernel, with any of its types."""
    signature = kernel.signature
    known = [*signature.sizes, *(scalar.name for scalar in signature.scalars)]
    for name, value in workload.items():
        if name not in known:
            return f"it has no size or scalar {name}{suggestion(name, known)}"
        if name in signature.sizes and not (isinstance(value, int) and 0 < value < 2**63):
            return f"the size {name} must be a whole number above 0, not {value}"
    if missing := [name for name in signature.free_sizes if name not in workload]:
        return f"the shape lacks {', '.join(missing)}"
    reasons = []
    for types, options in itertools.product(kernel.types, kernel.implementations[0].options):
        try:
            workload_scope(signature.given(options), types, workload)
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
        if len(lines) > _SHOWN_MISFITS:
            lines[_SHOWN_MISFITS:] = [f"nor the {len(lines) - _SHOWN_MISFITS} other kernels"]
        raise BuildError("\n".join(lines) or f"shape={text} fits no kernel, since there is none")
    return {
        kernel.name: {k: v for k, v in workload.items() if k not in kernel.signature.derived}
        for kernel in kernels
        if not reasons[kernel.name]
    }


def zero_sizes(signature: Signature, types: Types, workload: Workload) -> set[str]:
    try:
        return signature.zero_sizes(workload_scope(signature, types, workload))
    except BuildError:  # the caller meets this again, and can say so
        return {name for name in signature.free_sizes if workload[name] == 0}


def workloads_for(
    kernel: KernelSpec,
    implementation: Implementation,
    types: Types,
    requested: Mapping[str, Workload],
) -> list[Workload]:
    """Leaves out the shapes that have a size of zero. A kernel with no sizes needs no shapes."""
    if kernel.name in requested:
        return [requested[kernel.name]]
    shapes = implementation.shapes or (() if kernel.signature.free_sizes else ({},))
    signature = kernel.signature.given(implementation.options[0])
    return [shape for shape in shapes if not zero_sizes(signature, types, shape)]
