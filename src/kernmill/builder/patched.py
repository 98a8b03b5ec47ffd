"""Verifies the binaries that a wheel has pointed at its own copies of their libraries."""

import concurrent.futures
import dataclasses
import functools
from collections.abc import Mapping, Sequence

from kernmill_runtime.variant import EVIDENCE

from ..cache.outputs import Outputs
from ..errors import BuildError
from ..execute.action import HERE, Action
from ..execute.runner import Runner
from ..model.project import SCRATCH, kernel_folder
from ..package.wheel import Patched
from ..util.files import digest
from ..util.machine import at_once
from ..verify.action import with_binary
from .build import Build
from .kernel import run_steps
from .variant import VariantBuild

_FOLDER = f"{SCRATCH}/wheel"


def _originals(build: Build, binaries: Sequence[Patched]) -> list[VariantBuild | None]:
    """For each, the project's variant that compiles to the bytes which were patched."""
    build.load(dict.fromkeys(each.kernel for each in binaries if each.kernel in build.kernels))
    known = {each.name: each for kernel in build.loaded.values() for each in kernel.variants}
    found = [known.get(f"{each.kernel}/{each.variant}") for each in binaries]
    for variant in filter(None, found):
        variant.shop.outputs.make_folder(kernel_folder(variant.variant.kernel.name))
    run_steps([variant.compile for variant in found if variant])
    return [
        variant
        if variant
        and variant.compile.is_done
        and variant.compile.artifact().binary_digest == each.as_built
        else None
        for variant, each in zip(found, binaries, strict=True)
    ]


def _evidence(
    runner: Runner, libraries: Sequence[str], binary: Patched, original: VariantBuild | None
) -> str:
    """Raises BuildError if the binary is wrong."""
    plan = original and original.shop.planner.plan(original.compile.artifact(), original.backend)
    if not isinstance(plan, Action) or HERE not in plan.devices:
        return EVIDENCE[0]
    action = with_binary(plan, f"{_FOLDER}/{binary.path}", binary.sha256)
    action = action._replace(key=dataclasses.replace(action.key, libraries=libraries))
    try:
        return runner.obtain(action).result.value.evidence
    except BuildError as error:
        name = f"{binary.kernel}/{binary.variant}"
        raise BuildError(f"{name} fails with the wheel's own libraries: {error}") from None


def verify_patched(
    build: Build, binaries: Sequence[Patched], libraries: Mapping[str, bytes]
) -> list[str]:
    """Returns each one's evidence. `libraries` are by their paths in the wheel's package."""
    runner, outputs = build.runner(), Outputs(build.root)
    originals = _originals(build, binaries)
    for path, content in {**libraries, **{each.path: each.content for each in binaries}}.items():
        outputs.write(f"{_FOLDER}/{path}", content)
    digests = sorted(map(digest, libraries.values()))
    threads = concurrent.futures.ThreadPoolExecutor(at_once())
    try:
        found = list(
            threads.map(functools.partial(_evidence, runner, digests), binaries, originals)
        )
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
    outputs.remove(_FOLDER)
    require = build.settings.require
    for binary, evidence in zip(binaries, found, strict=True):
        if EVIDENCE.index(evidence) < EVIDENCE.index(require):
            raise BuildError(
                f"require={require}, but {binary.kernel}/{binary.variant} is patched for the "
                f"wheel's own libraries, and its evidence is then only `{evidence}`. Write the "
                "wheel in the project that built it, on a machine that runs it"
            )
    return found
