"""Calls that reduce over no elements. A formula takes them without a listing in `shapes`."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

from kernmill_runtime.errors import ExpressionError
from kernmill_runtime.expressions import parse

from ..errors import BuildError
from .spec import Workload
from .variants import Variant
from .workloads import scalar_value, workload_scope

_OTHER_LENGTHS = (5, 16, 64)  # the later ones are for guards and `requires` that refuse the first
_MAX_ELEMENTS = 1 << 16


def _empty_axes(
    variant: Variant, shape: Workload, guards: Sequence[str], constants: Mapping[str, Any]
) -> set[str]:
    """The axes of length zero, if this is a small call that the variant takes, with a result."""
    signature = variant.signature
    try:
        scope = {**constants, **workload_scope(signature, variant.types, shape)}
        if not all(parse(guard)(scope) for guard in guards):
            return set()
        for clause in (
            each for launch in variant.implementation.launches for each in launch.call or ()
        ):
            if scope.keys() >= set(clause.expression.names):
                clause.expression(scope)  # the formula may divide by the size
    except (BuildError, ExpressionError):
        return set()
    elements = {tensor.name: math.prod(scope[tensor.name].shape) for tensor in signature.tensors}
    has_result = any(elements[tensor.name] for tensor in signature.written)
    is_small = sum(elements.values()) <= _MAX_ELEMENTS
    return signature.zero_sizes(scope) if has_result and is_small else set()


def empty_calls(variant: Variant, guards: Sequence[str] = ()) -> dict[str, Workload]:
    """For generated code: each axis that may be empty, and a call that verifies this."""
    signature, implementation = variant.signature, variant.implementation
    if not implementation.generated:
        return {}
    constants = variant.constants(implementation.call_clauses)
    if len(implementation.launches) == 1:  # a config's own grid may be empty, and write nothing
        guards = [*guards, *(axis.expression.text for axis in implementation.launches[0].grid)]
    read = {name for expression in signature.expressions() for name in expression.names}
    read.update(name for guard in guards for name in parse(guard).names)
    fixed = {
        a.name: scalar_value(a, variant.types, {}) for a in signature.scalars if a.name in read
    }
    starts = [dict.fromkeys(signature.free_sizes, length) for length in _OTHER_LENGTHS]
    starts += map(dict, variant.applicable_shapes(implementation.shapes)[:1])
    found: dict[str, Workload] = {}
    # A size of 1 may empty an axis that is computed from it, such as `n - 1`.
    for length, start, size in itertools.product((0, 1), starts, signature.free_sizes):
        shape = {**fixed, **start, size: length}
        if size not in found:
            found = dict.fromkeys(_empty_axes(variant, shape, guards, constants), shape) | found
    return dict(sorted(found.items()))
