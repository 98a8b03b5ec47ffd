"""A launch's grid, block and shared memory, as far as they are known before a call."""

from collections.abc import Sequence

from kernmill_runtime.errors import ExpressionError
from kernmill_runtime.signature import type_names

from ..errors import BuildError
from ..model.spec import Clause
from ..model.variants import Variant


def fixed(clauses: Sequence[Clause], launch: Variant, least: int) -> list[int] | None:
    """None if they depend on the call."""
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


def check_numbers(launch: Variant) -> None:
    """Without a GPU nothing evaluates these, so the mistake would wait for the first call."""
    descriptors = set(launch.implementation.backend_options.defined_names) - launch.tensors.keys()
    geometry = launch.launch_spec.geometry
    for expression, place in geometry:
        if (name := expression.bare_name) in {*launch.tensors, *descriptors}:
            raise BuildError(f"{place}: {name} is no number")
    for expression, place in (*geometry, *(launch.launch_spec.call or ())):
        for name in () if expression.bare_name else descriptors.intersection(expression.names):
            raise BuildError(f"{place}: the descriptor {name} can only be passed as it is")


def needs_a_guard(clauses: Sequence[Clause], launch: Variant) -> bool:
    """Guards come before workspaces, so they cannot name one."""
    workspace = {each.tensor.name for each in launch.implementation.workspace}
    names = {name for clause in clauses for name in clause.expression.names}
    return workspace.isdisjoint(names) and fixed(clauses, launch, 0) is None
