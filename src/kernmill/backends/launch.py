"""Describes a GPU launch's grid, block and shared memory, and checks them against a GPU's limits.

A size that exceeds a limit at build time rejects the variant. One that depends on the call gets a
guard.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from kernmill_runtime.errors import ExpressionError

from ..errors import BuildError
from ..model.spec import Clause
from ..model.variants import Variant
from .parameters import c_parameters, in_parens, product_of

MAX_THREADS = 1024  # in a block


def texts(clauses: Sequence[Clause]) -> list[str]:
    return [clause.expression.text for clause in clauses]


def describe_launch(launch: Variant, symbol: str) -> dict[str, Any]:
    """The launch as the manifest holds it."""
    parameters = [parameter.to_json() for parameter in c_parameters(launch)]
    return {"symbol": symbol, "parameters": parameters, **launch.launch_spec.manifest_geometry()}


def constant_sizes(clauses: Sequence[Clause], launch: Variant, least: int) -> list[int] | None:
    """The clauses' values, which must be at least `least`, or None if they depend on the call."""
    known = launch.known_values(clauses)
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
    """The bytes of dynamic shared memory, or 0 if the call decides them."""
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


def needs_guard(clauses: Sequence[Clause], launch: Variant) -> bool:
    """Whether they depend on the call. A guard cannot name a workspace, which is made later."""
    workspace = {each.tensor.name for each in launch.implementation.workspace}
    names = {name for clause in clauses for name in clause.expression.names}
    return workspace.isdisjoint(names) and constant_sizes(clauses, launch, 0) is None


def thread_guard(launch: Variant, limit: int) -> Iterator[str]:
    if needs_guard(block := launch.launch_spec.block, launch):
        yield f"0 < {product_of(texts(block))} <= {limit}"


def shared_memory_guard(launch: Variant, limit: int) -> Iterator[str]:
    if (shared := launch.launch_spec.shared) and needs_guard([shared], launch):
        yield f"0 <= {in_parens(shared.expression.text)} <= {limit}"


def over_limit(wanted: int, limit: int, what: str, target: str) -> Iterator[str]:
    """Yields the reason for rejecting a variant that needs more than `limit`."""
    if wanted > limit:
        yield f"needs {wanted:,} {what}, and {target} has {limit:,}"


def over_registers(threads: int, registers: int, limit: int, target: str) -> Iterator[str]:
    if threads > limit:
        wanted = f"{threads} threads of {registers} registers each"
        yield f"needs {wanted}, and {target} has room for {limit}"
