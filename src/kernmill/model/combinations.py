"""The combinations of types, targets and tunables that an implementation's constraints admit."""

import contextlib
import dataclasses
import itertools
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from kernmill_runtime.dtypes import find_dtype
from kernmill_runtime.signature import Signature, type_names

from ..errors import BuildError
from .flavors import shapes_of_flavor
from .spec import Clause, Implementation, Types, Value
from .targets import Target, find_target
from .workloads import workload_scope

MAX_PRODUCT = 1_000_000


class Combination(NamedTuple):
    types: Types
    target: Target
    tunables: Mapping[str, Value]
    options: Mapping[str, Value]
    specialized: Mapping[str, Value]


def constants(
    tunables: Mapping[str, Value], target: Target, clauses: Sequence[Clause], taken: Collection[str]
) -> dict[str, Any]:
    """The values of the names in `clauses`, other than those that a call or a type has `taken`."""
    known = {f"target.{fact}": value for fact, value in target.facts.items()}
    known |= {"target": target.name}
    found: dict[str, Any] = {}
    for name in (name for clause in clauses for name in clause.expression.names):
        if name in tunables or name in known:
            found[name] = tunables.get(name, known.get(name))
        elif name not in taken and (dtype := find_dtype(name)):
            found[name] = dtype.name
    return found


def _tunings(implementation: Implementation) -> Iterator[dict[str, Value]]:
    """Each choice of tunables once, even where the products of a union overlap."""
    groups, seen = implementation.tunables, set()
    for group in groups:
        for values in itertools.product(*group.values()):
            tuning = dict(zip(group, values, strict=True))
            if len(groups) > 1:
                if (spelling := repr(sorted(tuning.items()))) in seen:
                    continue
                seen.add(spelling)
            yield tuning


def calls_to_specialize(
    implementation: Implementation, signature: Signature, types: Types, options: Mapping[str, Value]
) -> list[dict[str, Any]]:
    """The scope of each valid shape for these options. If every shape names other values of the
    options, all the shapes count."""
    shapes, calls = implementation.shapes, []
    for shape in shapes_of_flavor(signature, options, shapes) or shapes:
        with contextlib.suppress(BuildError):
            calls.append(workload_scope(signature, types, {**shape, **options}))
    return calls


def _specializations(
    implementation: Implementation, calls: Sequence[Mapping[str, Any]], known: Mapping[str, Any]
) -> list[dict[str, Value]]:
    """The distinct values that these calls give the names in `specialize`."""
    found = {}
    for call in calls:
        values: dict[str, Value] = {}
        for name, clause in implementation.specialize.items():
            values[name] = value = clause({**known, **call, **values})
            if not isinstance(value, int | float) or not math.isfinite(value):
                raise BuildError(f"{clause.place}: {name} must be a finite number to specialize")
        found[repr(values)] = values
    return list(found.values())


def combinations(
    implementation: Implementation, targets: Sequence[Target], signature: Signature | None = None
) -> Iterator[Combination | Clause]:
    """Yields each combination, or in its place the first constraint that it violates.

    Only an implementation with `specialize` needs the kernel's signature.
    """
    constraints, specialize = implementation.constraints, implementation.specialize
    flavors = itertools.product(implementation.types, implementation.options, targets)
    for types, options, target in flavors:
        clauses = *constraints, *specialize.values()
        fixed = constants(options, target, clauses, types) | type_names(types)
        calls: Sequence[Mapping[str, Any]] = [{}]
        if specialize and signature:
            calls = calls_to_specialize(implementation, signature, types, options)
        for tunables in _tunings(implementation):
            scope = fixed | tunables
            for values in _specializations(implementation, calls, scope):
                scope |= values
                violated = next((clause for clause in constraints if not clause(scope)), None)
                yield violated or Combination(types, target, tunables, options, values)


def _violated(
    implementation: Implementation, constraints: tuple[Clause, ...], signature: Signature | None
) -> list[Clause]:
    """The constraints that exclude every variant, or none if a variant is left.

    For speed, it varies only the tunables that the constraints read.
    """
    clauses = *constraints, *implementation.specialize.values()
    read = {name for clause in clauses for name in clause.expression.names}
    groups = tuple({k: v for k, v in each.items() if k in read} for each in implementation.tunables)
    narrowed = dataclasses.replace(implementation, tunables=groups, constraints=constraints)
    violated: dict[Clause, None] = {}
    for outcome in combinations(
        narrowed, [find_target(name) for name in narrowed.targets], signature
    ):
        if isinstance(outcome, Combination):
            return []
        violated[outcome] = None
    return list(violated)


def check_space(implementation: Implementation, signature: Signature | None = None) -> None:
    """Raises BuildError if there are too many variants, or none.

    It uses the listed targets, so that `targets=` cannot make a config wrong.
    """
    tunings = sum(math.prod(map(len, group.values())) for group in implementation.tunables)
    flavors = len(implementation.types) * len(implementation.options)
    if (count := tunings * flavors * len(implementation.targets)) > MAX_PRODUCT:
        raise BuildError(
            f"{implementation.place}: {implementation.name} has {count:,} "
            f"combinations of tunables, types and targets; the limit is {MAX_PRODUCT:,}"
        )
    if violated := _violated(implementation, implementation.constraints, signature):
        for clause in reversed(violated):
            # Name one constraint if that alone excludes everything. Without the constraints before
            # it, it may fail, as by dividing by zero.
            with contextlib.suppress(BuildError):
                violated = _violated(implementation, (clause,), signature) or violated
        quoted = " and ".join(f"`{clause.expression.text}`" for clause in violated)
        place = violated[0].place
        raise BuildError(f"{place}: {implementation.name} has no variant that meets {quoted}")
