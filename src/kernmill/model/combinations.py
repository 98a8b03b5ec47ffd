"""The combinations of types, targets and tunables that an implementation's constraints admit."""

import contextlib
import dataclasses
import itertools
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from kernmill_runtime.dtypes import find_dtype
from kernmill_runtime.signature import type_names

from ..errors import BuildError
from .spec import Clause, Implementation, Types, Value
from .targets import Target, find_target

MAX_PRODUCT = 1_000_000


class Combination(NamedTuple):
    types: Types
    target: Target
    tunables: Mapping[str, Value]
    options: Mapping[str, Value]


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
    """Each once, also where the products of a union overlap."""
    groups, seen = implementation.tunables, set()
    for group in groups:
        for values in itertools.product(*group.values()):
            tuning = dict(zip(group, values, strict=True))
            if len(groups) > 1:
                if (spelling := repr(sorted(tuning.items()))) in seen:
                    continue
                seen.add(spelling)
            yield tuning


def combinations(
    implementation: Implementation, targets: Sequence[Target]
) -> Iterator[Combination | Clause]:
    """Each combination, or else the first constraint that it misses."""
    constraints = implementation.constraints
    flavors = itertools.product(implementation.types, implementation.options, targets)
    for types, options, target in flavors:
        fixed = constants(options, target, constraints, types) | type_names(types)
        for tunables in _tunings(implementation):
            scope = fixed | tunables
            missed = next((clause for clause in constraints if not clause(scope)), None)
            yield missed or Combination(types, target, tunables, options)


def product(implementation: Implementation) -> int:
    """The number of combinations before the constraints."""
    tunings = sum(math.prod(map(len, group.values())) for group in implementation.tunables)
    flavors = len(implementation.types) * len(implementation.options)
    return tunings * flavors * len(implementation.targets)


def _missed(implementation: Implementation, constraints: tuple[Clause, ...]) -> list[Clause]:
    """The constraints that leave no variant; none if one is left. Varies only what they read."""
    read = {name for clause in constraints for name in clause.expression.names}
    groups = tuple({k: v for k, v in each.items() if k in read} for each in implementation.tunables)
    narrowed = dataclasses.replace(implementation, tunables=groups, constraints=constraints)
    missed: dict[Clause, None] = {}
    for outcome in combinations(narrowed, [find_target(name) for name in narrowed.targets]):
        if isinstance(outcome, Combination):
            return []
        missed[outcome] = None
    return list(missed)


def _no_variant(implementation: Implementation, missed: Sequence[Clause]) -> BuildError:
    quoted = " and ".join(f"`{clause.expression.text}`" for clause in missed)
    return BuildError(
        f"{missed[0].place}: {implementation.name} has no variant that meets {quoted}"
    )


def check_space(implementation: Implementation) -> None:
    """Judged on the listed targets, so that `targets=` cannot make a config wrong."""
    if product(implementation) > MAX_PRODUCT:
        raise BuildError(
            f"{implementation.place}: {implementation.name} has {product(implementation):,} "
            f"combinations of tunables, types and targets; the limit is {MAX_PRODUCT:,}"
        )
    if missed := _missed(implementation, implementation.constraints):
        for clause in reversed(missed):
            # Alone, it may lack an earlier constraint that keeps it from dividing by zero.
            with contextlib.suppress(BuildError):
                missed = _missed(implementation, (clause,)) or missed
        raise _no_variant(implementation, missed)
