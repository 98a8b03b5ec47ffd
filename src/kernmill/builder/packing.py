"""`pack`: one file with binaries, their references and the code to verify and tune them."""

import io
import os
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import kernmill_runtime

from ..cache.outputs import Outputs
from ..cache.serialization import dumps
from ..errors import BuildError
from ..model.project import KERNELS, KIT
from ..model.workloads import requested_workloads
from ..samples.storage import memory_file
from ..tune import kit, kit_main
from ..tune.provider import BuiltVariant
from ..util.text import count, say
from ..verify.samples.action import Baseline
from .baselines import baselines_for
from .build import Build
from .kernel import KernelBuild
from .summary import describe_remarks
from .tuning import ProjectProvider, require_samples

_PACKAGE = os.path.dirname(os.path.dirname(__file__))
_FIXED_DATE = (1980, 1, 1, 0, 0, 0)


def _files_under(top: str, *endings: str) -> Iterator[str]:
    for folder, inner, names in os.walk(top, followlinks=True):
        inner[:] = sorted(name for name in inner if name != "__pycache__" and name[0] != ".")
        paths = (os.path.join(folder, name) for name in sorted(names) if name.endswith(endings))
        yield from filter(os.path.isfile, paths)


def _code() -> dict[str, str]:
    """kernmill's own files. The kit carries them, so that both machines run the same code."""
    files = {"__main__.py": kit_main.__file__}
    for top in (_PACKAGE, kernmill_runtime.__path__[0]):
        for path in _files_under(top, ".py", ".so"):
            files[f".code/{os.path.relpath(path, os.path.dirname(top))}"] = path
    return files


def _reference_files(root: str, kernels: Sequence[KernelBuild]) -> list[str]:
    """A reference may import or open anything beside it, and the project's own modules."""
    tops = [KERNELS]
    tops += [name for name in os.listdir(root) if os.path.isfile(f"{root}/{name}/__init__.py")]
    paths = [name for name in os.listdir(root) if name.endswith(".py")]
    for kernel in kernels:
        generators = (
            rule["generator"] for rule in kernel.spec.data.values() if "generator" in rule
        )
        paths += (named := [path for path, *_ in (kernel.spec.reference, *generators)])
        tops += filter(None, map(os.path.dirname, named))
        paths += [path for record in kernel.records.by_path.values() for path in record.references]
    for top in filter(_is_inside, set(tops)):
        paths += [os.path.relpath(path, root) for path in _files_under(f"{root}/{top}", "")]
    return [path for path in paths if _is_inside(path) and os.path.isfile(f"{root}/{path}")]


def _is_inside(path: str) -> bool:
    return not os.path.isabs(path) and os.pardir not in path.split("/")


def _baselines(
    kernel: KernelBuild, built: Mapping[str, BuiltVariant]
) -> dict[str, dict[str, Baseline]]:
    """The configs that the program ran, once for each target and sample."""
    found: dict[str, dict[str, Baseline]] = {}
    for each in kernel.variants:
        if (own := built.get(each.variant.id)) and own.samples:
            known = found.setdefault(each.variant.target.name, {})
            cases = [case for case in own.samples.cases if case.path not in known]
            known |= baselines_for(each.context, each.source, own.samples._replace(cases=cases))
    return found


def _pack_kernel(
    kernel: KernelBuild, requested: Mapping[str, Any]
) -> tuple[kit.PackedKernel, list[str]]:
    provider = ProjectProvider(kernel, requested)
    if not _is_inside(reference := provider.spec.reference[0]):
        raise BuildError(f"{kernel.name}: a kit cannot carry {reference}; move it into the project")
    say(f"{kernel.name}: compiling {count(len(provider.candidates), 'variant')}")
    outcomes = provider.build([candidate.id for candidate in provider.candidates])
    for each in kernel.variants:
        if each.compile.error:
            raise BuildError(f"{each.name}: {each.compile.error}")
    compiled = (each.variant for each in kernel.variants if each.artifact)
    for line in describe_remarks(kernel.remarks(compiled)):
        say(line)
    built = {
        name: outcome for name, outcome in outcomes.items() if isinstance(outcome, BuiltVariant)
    }
    paths = list(kernel.records.contents)
    for verification, binary, *_ in built.values():
        launches = verification.launch["launches"]
        later = (each["binary"]["path"] for each in launches if "binary" in each)
        paths += [binary, *(f"{os.path.dirname(binary)}/{name}" for name in later)]
    if samples := kernel.context.samples:
        cases = (case for each in built.values() if each.samples for case in each.samples.cases)
        for path in {case.path for case in cases}:
            paths += [path, *map(memory_file, samples.by_path[path].digests())]
    contents = kit.PackedKernel(
        signature=provider.signature.to_json(),
        candidates=[each for each in provider.candidates if each.id in built],
        others=provider.others | (outcomes.keys() - built.keys()),
        may_fail=provider.may_fail,
        has_shape=provider.has_shape,
        built=built,
        captured=provider.captured,
        baselines=_baselines(kernel, built),
    )
    return contents, paths


def _archive(files: Mapping[str, str], contents: bytes) -> bytes:
    """Equal contents give equal bytes."""
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as writer:
        writer.writestr(zipfile.ZipInfo(kit.CONTENTS, _FIXED_DATE), contents, zipfile.ZIP_DEFLATED)
        for name in sorted(files):
            with open(files[name], "rb") as file:
                writer.writestr(
                    zipfile.ZipInfo(name, _FIXED_DATE), file.read(), zipfile.ZIP_DEFLATED
                )
    return archive.getvalue()


def pack(build: Build, names: Sequence[str], shape: str | None) -> None:
    kernels = [build.open_kernel(name, "pack") for name in names or build.kernels]
    if errors := [str(kernel.error) for kernel in kernels if kernel.error]:
        raise BuildError("\n".join(errors))
    requested = requested_workloads(shape, [kernel.spec for kernel in kernels])
    kernels = [each for each in kernels if each.variants and (not shape or each.name in requested)]
    for kernel in list(kernels):
        try:
            require_samples(kernel)
        except BuildError as error:
            if names:
                raise
            say(str(error))
            kernels.remove(kernel)
    if not kernels:
        raise BuildError("there is no variant to pack for these targets")
    packed, outputs = {}, Outputs(build.root)
    paths = _reference_files(build.root, kernels)
    for kernel in kernels:
        packed[kernel.name], own = _pack_kernel(kernel, requested)
        paths += own
        build.reload(kernel.name)
    files = {path: outputs.full(path) for path in paths} | _code()
    archive = _archive(files, dumps(packed))
    outputs.ensure(KIT, archive)
    total = sum(len(each.built) for each in packed.values())
    say(f"{KIT} holds {count(total, 'variant')} in {len(archive) / 2**20:.1f} MB")
    if any(each.captured for each in packed.values()):
        say("it holds the samples of captured kernels, which are your program's data")
    say(f"on the device, run `python3 {os.path.basename(KIT)}`; then bring configs/tuned back")
