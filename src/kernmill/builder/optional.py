"""Leaves out the optional implementations whose compilers are missing."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ..backends.interface import Backend
from ..errors import BuildError, MissingToolError
from ..model.target_selection import targets_of
from ..model.targets import HOST, Target
from ..model.variants import Variant


class Availability(NamedTuple):
    kept: list[Variant]
    left_out: list[Variant]
    remarks: dict[str, str]  # by implementation and target


def _missing_tool(variant: Variant, backend: Backend[Any]) -> str | None:
    with contextlib.suppress(BuildError):  # the variant's steps report any other error
        try:
            backend.compile_action(variant)
        except MissingToolError as error:
            remedy = f" ({error.remedy})" if error.remedy else ""
            return error.trouble.partition("\n")[0] + remedy
    return None


def check_compilers(
    variants: Sequence[Variant], backends: Mapping[str, Backend[Any]], selection: Sequence[str]
) -> Availability:
    """A target that `selection` names is kept, so that its missing compiler is an error."""
    named = [selector for selector in selection if selector != HOST]
    missing: dict[tuple[str, Target], str | None] = {}
    found = Availability([], [], {})
    for variant in variants:
        implementation, target = variant.implementation, variant.target
        if implementation.is_optional and (implementation.name, target) not in missing:
            is_named = named and target in targets_of(variant.kernel, implementation, named, True)
            backend = backends[implementation.backend.name]
            missing[implementation.name, target] = (
                None if is_named else _missing_tool(variant, backend)
            )
        if reason := missing.get((implementation.name, target)):
            found.left_out.append(variant)
            found.remarks[f"{implementation.name} for {target.name}"] = f"left out, since {reason}"
        else:
            found.kept.append(variant)
    return found
