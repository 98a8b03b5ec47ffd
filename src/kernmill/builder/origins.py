"""The manifest's `origins`: the toolchains and sources that made a kernel's binaries.

Nothing here names this machine, or changes with an edit that leaves the binaries as they were.
"""

import os
from collections.abc import Sequence
from typing import Any

from .. import __version__
from ..cache.snapshot import Snapshot
from ..execute.tracking.installed import is_installed
from ..model.project import GENERATED
from .variant import VariantResult


def _is_project_file(path: str, root: str) -> bool:
    """Excludes a toolchain that is installed in a virtual environment inside the project."""
    return not path.startswith(("/", f"{GENERATED}/")) and not is_installed(f"{root}/{path}")


def _included(snapshot: Snapshot, variants: Sequence[VariantResult]) -> set[str]:
    """The project's files that the compiler opened."""
    inputs = {each.compiled.run.result.inputs for each in variants if each.compiled}
    read = (path for name in inputs for path in snapshot.inputs_read(name))
    return {os.path.normpath(path) for path in read if _is_project_file(path, snapshot.root)}


def _origin(snapshot: Snapshot, variants: Sequence[VariantResult]) -> dict[str, Any]:
    first, included = variants[0].source, _included(snapshot, variants)
    implementation = first.variant.implementation
    is_generated = first.backend.traits.generates_source or implementation.generated
    named = () if is_generated else (*implementation.sources, *first.renderer.digests)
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


def origins(snapshot: Snapshot, shipped: Sequence[VariantResult]) -> list[dict[str, Any]]:
    """One for each implementation and target."""
    groups: dict[tuple[str, str], list[VariantResult]] = {}
    for each in shipped:
        key = each.source.variant.implementation.name, each.source.variant.target.name
        groups.setdefault(key, []).append(each)
    return [_origin(snapshot, groups[key]) for key in sorted(groups)]
