"""What made a kernel's binaries, as its bundle tells it.

Nothing here names this machine, or changes with an edit that leaves the binaries as they were.
"""

import os
from collections.abc import Sequence
from typing import Any

from .. import __version__
from ..cache.snapshot import ABSENT, PRESENT, Snapshot
from ..execute.tracking.installed import is_installed
from ..model.project import GENERATED
from .variant import VariantBuild


def _is_the_projects(path: str, root: str) -> bool:
    """A toolchain may lie in the project too, in its virtual environment."""
    return not path.startswith(("/", f"{GENERATED}/")) and not is_installed(f"{root}/{path}")


def _included(snapshot: Snapshot, variants: Sequence[VariantBuild]) -> set[str]:
    """The project's files that the compiler opened."""
    inputs = {each.compile.result.inputs for each in variants if each.compile.result}
    return {
        os.path.normpath(path)
        for name in filter(None, inputs)
        for path, state in (snapshot.load_states(name) or {}).items()
        if state not in (ABSENT, PRESENT) and _is_the_projects(path, snapshot.root)
    }


def _origin(snapshot: Snapshot, variants: Sequence[VariantBuild]) -> dict[str, Any]:
    first, included = variants[0], _included(snapshot, variants)
    implementation = first.variant.implementation
    is_generated = first.backend.traits.generates_source or implementation.generated
    named = () if is_generated else (*implementation.sources, *first.renderer.digests)
    by_compiler = {
        each.compile.result.value.compiler: each for each in variants if each.compile.result
    }
    return {
        "implementation": implementation.name,
        "target": first.variant.target.name,
        "kernmill": __version__,
        "toolchains": sorted(
            {
                name
                for compiler, each in by_compiler.items()
                for name in each.backend.toolchains(each.variant, compiler)
            }
        ),
        "sources": sorted({*included, *(path for path in named if not os.path.isabs(path))}),
    }


def origins(snapshot: Snapshot, shipped: Sequence[VariantBuild]) -> list[dict[str, Any]]:
    """One for each implementation and target."""
    groups: dict[tuple[str, str], list[VariantBuild]] = {}
    for each in shipped:
        key = each.variant.implementation.name, each.variant.target.name
        groups.setdefault(key, []).append(each)
    return [_origin(snapshot, groups[key]) for key in sorted(groups)]
