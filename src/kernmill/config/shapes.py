"""Reads `shapes`."""

import itertools
from collections.abc import Sequence
from typing import Any

from kernmill_runtime.dispatch import convert_scalar
from kernmill_runtime.signature import Signature

from ..model.flavors import find_value
from ..model.spec import Types, Value, Workload
from .document import YamlNode


def read_option(name: str, node: YamlNode, signature: Signature) -> Value:
    choices = signature.options[name]
    is_boolean = node.is_boolean and node.text() not in choices
    given = node.boolean() if is_boolean else node.value()
    with node.locating_errors():
        return find_value(name, given, choices)


def _read_workload(
    node: YamlNode, signature: Signature, types: Sequence[Types], is_valid: bool
) -> Workload:
    scalars = {scalar.name: scalar for scalar in signature.scalars}
    given: dict[str, Any] = {signature.optional_axis: 1} if signature.optional_axis else {}
    for name, value in node.mapping([*signature.sizes, *scalars, *signature.options]).items():
        if name in signature.options:
            given[name] = read_option(name, value, signature)
            continue
        number = value.number()
        if name not in scalars:
            if not 0 <= number < 2**63 or number % 1 != 0:
                raise value.error(f"the size {name} must be a whole number, not {value.text()}")
            number = int(number)
        given[name] = number
    if missing := [name for name in signature.free_sizes if name not in given]:
        raise node.error(f"this shape lacks {', '.join(missing)}")
    known = {a.name: a.default for a in scalars.values() if a.default is not None} | given
    read = {name for expression in signature.expressions() for name in expression.names}
    with node.locating_errors():
        for combination, name in itertools.product(types, scalars.keys() & given.keys()):
            convert_scalar(name, scalars[name].dtype(combination), given[name])
    # `requires` cannot be checked here if it reads a type, or a scalar that has no value.
    is_decidable = read <= {
        *known,
        *signature.sizes,
        *(tensor.name for tensor in signature.tensors),
    }
    if is_decidable and is_valid:
        scope = dict(known)
        with node.locating_errors():
            signature.complete(scope)
            signature.check_requires(scope)
        for name in signature.derived:
            if given.get(name, scope[name]) != scope[name]:
                raise node.error(f"{name} is derived, and comes to {scope[name]} for this shape")
    return {name: number for name, number in given.items() if name not in signature.derived}


def read_shapes(
    node: YamlNode, signature: Signature, types: Sequence[Types], is_valid: bool
) -> tuple[Workload, ...]:
    """The shapes are checked against `requires` only if the signature `is_valid`."""
    return node.read_items(lambda item: _read_workload(item, signature, types, is_valid))
