"""Leaves out the optional implementations whose compilers are missing."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ..backends.interface import Backend
from ..errors import BuildError, MissingToolError
from ..model.target_selection import targets_of
from ..model.targets import HOST, Target
from ..model.variants import Variant


class Sifted(NamedTuple):
    kept: list[Variant]
    left_out: list[Variant]
    remarks: dict[str, str]  # by implementation and target


def _lack(variant: Variant, backend: Backend[Any]) -> str | None:
    with contextlib.suppress(BuildError):  # any other trouble is for the variant's steps to tell
        try:
            backend.compile_action(variant)
        except MissingToolError as error:
            remedy = f" ({error.remedy})" if error.remedy else ""
            return error.trouble.partition("\n")[0] + remedy
    return None


def sift(
    variants: Sequence[Variant], backends: Mapping[str, Backend[Any]], selection: Sequence[str]
) -> Sifted:
    """A target that `selection` names is kept, so that its missing compiler is an error."""
    named = [selector for selector in selection if selector != HOST]
    lacks: dict[tuple[str, Target], str | None] = {}
    sifted = Sifted([], [], {})
    for variant in variants:
        implementation, target = variant.implementation, variant.target
        if implementation.is_optional and (implementation.name, target) not in lacks:
            is_named = named and target in targets_of(variant.kernel, implementation, named, True)
            backend = backends[implementation.backend.name]
            lacks[implementation.name, target] = None if is_named else _lack(variant, backend)
        if lack := lacks.get((implementation.name, target)):
            sifted.left_out.append(variant)
            sifted.remarks[f"{implementation.name} for {target.name}"] = f"left out, since {lack}"
        else:
            sifted.kept.append(variant)
    return sifted
