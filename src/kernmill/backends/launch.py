"""A GPU launch's grid, block and shared memory, as far as they are known at build time."""

from collections.abc import Sequence
from typing import Any

from kernmill_runtime.errors import ExpressionError
from kernmill_runtime.signature import type_names

from ..errors import BuildError
from ..model.spec import Clause
from ..model.variants import Variant
from .parameters import c_parameters


def texts(clauses: Sequence[Clause]) -> list[str]:
    return [clause.expression.text for clause in clauses]


def describe_launch(launch: Variant, symbol: str) -> dict[str, Any]:
    """The launch as the manifest holds it."""
    parameters = [parameter.to_json() for parameter in c_parameters(launch)]
    return {"symbol": symbol, "parameters": parameters, **launch.launch_spec.manifest_geometry()}


def constant_sizes(clauses: Sequence[Clause], launch: Variant, least: int) -> list[int] | None:
    """The clauses' values, which must be at least `least`, or None if they depend on the call."""
    known = launch.constants(clauses) | type_names(launch.types)
    if not all(known.keys() >= set(clause.expression.names) for clause in clauses):
        return None
    numbers = []
    for expression, place in clauses:
        try:
            numbers.append(expression.integer(known))
        except ExpressionError as error:
            raise BuildError(f"{place}: {error}") from None
        if numbers[-1] < least:
            raise BuildError(f"{place}: `{expression.text}` is {numbers[-1]}, less than {least}")
    return numbers


def dynamic_shared(launch: Variant) -> int:
    """0 if the call decides them."""
    shared = launch.launch_spec.shared
    return sum(constant_sizes([shared] if shared else [], launch, 0) or ())


def check_expressions(launch: Variant) -> None:
    """Reports a tensor or a descriptor that is used as a number. Without a GPU nothing evaluates
    these expressions, so the mistake would otherwise show only at the first call."""
    descriptors = set(launch.implementation.backend_options.defined_names) - launch.tensors.keys()
    geometry = launch.launch_spec.geometry
    for expression, place in geometry:
        if (name := expression.bare_name) in {*launch.tensors, *descriptors}:
            raise BuildError(f"{place}: {name} is not a number, so it cannot be a launch size")
    for expression, place in (*geometry, *(launch.launch_spec.call or ())):
        for name in () if expression.bare_name else descriptors.intersection(expression.names):
            raise BuildError(f"{place}: the descriptor {name} cannot be part of an expression")


def depends_on_call(clauses: Sequence[Clause], launch: Variant) -> bool:
    """False if they name a workspace, since guards are evaluated before workspaces exist."""
    workspace = {each.tensor.name for each in launch.implementation.workspace}
    names = {name for clause in clauses for name in clause.expression.names}
    return workspace.isdisjoint(names) and constant_sizes(clauses, launch, 0) is None
