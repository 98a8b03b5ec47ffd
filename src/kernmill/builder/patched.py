"""Verifies the binaries that were patched to load a wheel's own copies of their libraries."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from kernmill_runtime.variant import EVIDENCE

from ..cache.outputs import Outputs
from ..errors import BuildError
from ..execute.action import HERE, Action
from ..execute.runner import Runner
from ..model.project import SCRATCH, kernel_folder
from ..package.wheel import Patched
from ..util.files import digest
from ..verify.action import with_binary
from .build import Build
from .variant import VariantBuild

_FOLDER = f"{SCRATCH}/wheel"


class _Evidence(NamedTuple):
    evidence: str
    cause: str  # why the evidence is no stronger, and what would make it so


def _originals(build: Build, binaries: Sequence[Patched]) -> list[VariantBuild | None]:
    """For each, the project's variant of that name, compiled."""
    build.load(dict.fromkeys(each.kernel for each in binaries if each.kernel in build.kernels))
    known = {(k.name, each.variant.id): each for k in build.loaded.values() for each in k.variants}
    found = [known.get((each.kernel, each.variant)) for each in binaries]
    for variant in filter(None, found):
        variant.context.outputs.make_folder(kernel_folder(variant.variant.kernel.name))
    build.scheduler.run(variant.compile for variant in found if variant)
    return found


def _verify(
    runner: Runner, libraries: Sequence[str], binary: Patched, original: VariantBuild | None
) -> _Evidence:
    """Raises BuildError if the binary is wrong."""
    remedy = "write the wheel in the project that built the bundle, with the same compiler"
    if original is None:
        return _Evidence(EVIDENCE[0], f"this project has no such variant to verify; {remedy}")
    artifact = original.artifact
    if artifact is None or artifact.binary_digest != binary.as_built:
        return _Evidence(EVIDENCE[0], f"this project does not compile it to those bytes; {remedy}")
    plan = original.context.planner.plan(artifact, original.backend)
    cause = (
        f"this machine does not run {artifact.variant.target.name} itself; write the wheel on "
        "one that does, or leave that target out with targets="
    )
    if not isinstance(plan, Action) or HERE not in plan.devices:
        return _Evidence(EVIDENCE[0], cause)
    action = with_binary(plan, f"{_FOLDER}/{binary.path}", binary.sha256)
    action = action._replace(key=dataclasses.replace(action.key, libraries=libraries))
    try:
        return _Evidence(runner.obtain(action).result.value.evidence, cause)
    except BuildError as error:
        raise BuildError(f"{original.name} fails with the wheel's own libraries: {error}") from None


def verify_patched(
    build: Build, binaries: Sequence[Patched], libraries: Mapping[str, bytes]
) -> list[str]:
    """Returns each one's evidence. `libraries` are by their paths in the wheel's package."""
    runner, outputs = Runner(build.services), Outputs(build.root)
    originals = _originals(build, binaries)
    for path, content in {**libraries, **{each.path: each.content for each in binaries}}.items():
        outputs.write(f"{_FOLDER}/{path}", content)
    digests = sorted(map(digest, libraries.values()))
    pairs = list(zip(binaries, originals, strict=True))
    found = list(build.scheduler.map(lambda pair: _verify(runner, digests, *pair), pairs))
    outputs.remove(_FOLDER)
    require = build.settings.require
    for (binary, original), (evidence, cause) in zip(pairs, found, strict=True):
        if EVIDENCE.index(evidence) < EVIDENCE.index(require):
            name = original.name if original else f"{binary.kernel}/{binary.variant}"
            raise BuildError(
                f"require={require}, but {name} is patched for the "
                "wheel's own libraries, so no record or earlier run speaks for it. Its evidence is "
                f"then only `{evidence}`, since {cause}"
            )
    return [outcome.evidence for outcome in found]
