"""The manifest's `origins`: the toolchains and sources that made a kernel's binaries.

Nothing here names this machine, or changes with an edit that leaves the binaries as they were.
"""

import os
from collections.abc import Sequence
from typing import Any

from .. import __version__
from .variant import VariantResult


def _included(variants: Sequence[VariantResult]) -> set[str]:
    """The project's files that the compiler opened."""
    return {path for each in variants if each.compiled for path in each.compiled.included}


def _origin(variants: Sequence[VariantResult]) -> dict[str, Any]:
    first, included = variants[0].source, _included(variants)
    implementation = first.variant.implementation
    is_generated = first.backend.traits.generates_source or bool(implementation.generated)
    if captured := first.variant.kernel.captured:
        is_generated = bool(captured.function.module)
    has_files = not (is_generated or implementation.module)
    named = (*implementation.sources, *first.renderer.digests) if has_files else ()
    artifacts = (each.compiled.artifact for each in variants if each.compiled)
    by_compiler = {artifact.compiled.compiler: artifact.variant for artifact in artifacts}
    return {
        "implementation": implementation.name,
        "target": first.variant.target.name,
        "kernmill": __version__,
        "toolchains": sorted(
            {
                name
                for compiler, variant in by_compiler.items()
                for name in first.backend.toolchains(variant, compiler)
            }
        ),
        "sources": sorted({*included, *(path for path in named if not os.path.isabs(path))}),
    }


def origins(shipped: Sequence[VariantResult]) -> list[dict[str, Any]]:
    """One for each implementation and target."""
    groups: dict[tuple[str, str], list[VariantResult]] = {}
    for each in shipped:
        key = each.source.variant.implementation.name, each.source.variant.target.name
        groups.setdefault(key, []).append(each)
    return [_origin(groups[key]) for key in sorted(groups)]
