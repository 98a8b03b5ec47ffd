"""Chooses what runs an artifact on this machine, and describes that run as an action."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from kernmill_runtime.cpu import cpu

from ..backends.interface import Backend
from ..execute.action import HERE, function_name
from ..execute.cluster.messages import RemoteDevice
from ..execute.gpus import LIST_GPUS, GpuInfo
from ..execute.runner import Runner
from ..model.artifact import Artifact
from ..model.empty_calls import empty_calls
from ..model.project import Settings
from ..model.variants import Variant
from ..samples.index import SampleIndex
from ..util.machine import cpu_identity, total_memory
from .action import (
    Verdict,
    Verification,
    VerifyAction,
    VerifyKey,
    VerifyMachine,
    VerifyPaths,
    verify_action,
)
from .samples.planning import find_samples

_MAX_TILE = 1 << 16


def _tiles(variant: Variant) -> dict[str, int]:
    """The tunables that could be tile sizes. A config does not say which of them are."""
    return {
        name: value
        for name, value in sorted(variant.tunables.items())
        if type(value) is int and 2 <= value <= _MAX_TILE and not name.startswith("num_")
    }


class Planner:
    def __init__(self, runner: Runner, settings: Settings) -> None:
        self._memory = total_memory() * 3 // 4 if settings.cases == "full" else None
        self._runner = runner
        self._versions: dict[str, str | None] = {}

    def _reference_versions(self, reference: tuple[str, ...]) -> list[str | None]:
        tracker = self._runner.tracker
        versions: list[str | None] = [sys.version]
        for package in ("numpy", "ml_dtypes", *reference[2:]):
            if package not in self._versions:
                file = "__init__.py" if package == "ml_dtypes" else "version.py"
                folder = tracker.package(package, file)
                self._versions[package] = folder and tracker.digest(f"{folder}/{file}")
            versions.append(self._versions[package])
        return versions

    def _gpu(self, needs: list[str]) -> GpuInfo | None:
        found = self._runner.services.ask_once(LIST_GPUS)
        if found.trouble:
            self._runner.services.warn(f"no GPU is used, since {found.trouble}")
            self._runner.tracker.inputs_unchanged = False  # the error may be transient
        return next((gpu for gpu in found.gpus if gpu.provides.issuperset(needs)), None)

    def _cluster_devices(self, needs: Sequence[str], is_gpu: bool) -> list[RemoteDevice]:
        """The cluster's devices that provide all of `needs`."""
        cluster = self._runner.services.cluster
        devices = cluster.devices() if cluster else ()
        return [d for d in devices if bool(d.driver) == is_gpu and d.provides.issuperset(needs)]

    def verification(self, artifact: Artifact) -> Verification:
        variant, kernel = artifact.variant, artifact.variant.kernel
        implementation = variant.implementation
        launch, listed = artifact.launch_entry(), artifact.listed_zeros()
        empty = empty_calls(variant, launch["guards"])
        unlisted = {axis: call for axis, call in empty.items() if axis not in listed}
        return Verification(
            binary=artifact.binary_digest,
            launch=launch,
            signature=kernel.signature.to_json(),
            reference=kernel.reference,
            shapes=[*variant.applicable_shapes(implementation.shapes), *unlisted.values()],
            flops=kernel.flops.text if kernel.flops else None,
            temporary=kernel.temporary.text if kernel.temporary else None,
            data=kernel.data,
            tiles=_tiles(variant),
            memory=self._memory,
            atomic=implementation.atomic,
            openmp=implementation.backend_options.uses_openmp,
            tolerance=kernel.tolerance,
            timeout=kernel.timeout,
            source=artifact.code.facts,
            empty_calls=unlisted,
            formula=implementation.generated.formula if implementation.generated else None,
        )

    def plan(
        self, artifact: Artifact, backend: Backend[Any], index: SampleIndex | None = None
    ) -> VerifyAction | Verdict:
        """The action that verifies the artifact, or the verdict if nothing here can run it.

        `index` has the samples of a captured kernel. They never leave this machine.
        """
        if artifact.compiled.rejected:
            return Verdict("compiled", rejected=artifact.compiled.rejected)
        samples = find_samples(artifact, index) if artifact.variant.kernel.captured else None
        if isinstance(samples, str):
            return Verdict("compiled", note=samples)
        variant, needs = artifact.variant, list(artifact.call_spec.needs)
        machine, paths = VerifyMachine(cpu=cpu_identity()), VerifyPaths(artifact.binary_path)
        environment: Mapping[str, str] = {}
        tools: Sequence[str] = ()
        devices, is_nvidia = [HERE], variant.target.kind == "nvidia"
        if (remote := [] if samples else self._cluster_devices(needs, is_nvidia)) and is_nvidia:
            devices, paths = [remote[0].identity], paths._replace(gpu=0)
            machine = VerifyMachine(gpu=remote[0].model, driver=remote[0].driver)
        elif remote:
            devices = sorted({each.identity for each in remote})
            machine = VerifyMachine(cpu=" or ".join(devices))
        elif is_nvidia and (gpu := self._gpu(needs)):
            machine = replace(machine, gpu=gpu.model, driver=gpu.driver)
            paths = paths._replace(gpu=gpu.ordinal)
        elif not cpu().provides.issuperset(needs):
            if self._runner.services.cluster and variant.target.kind != "amd":
                self._runner.tracker.inputs_unchanged = False  # a worker may join later
            stand_in = backend.stand_in(variant, artifact.compiled)
            if isinstance(stand_in, str):
                return Verdict("compiled", note=stand_in)
            workers = [] if samples else self._cluster_devices((), False)
            if hosts := sorted({each.identity for each in workers}):
                devices, tools = hosts, stand_in.tools
            machine = VerifyMachine(
                stand_in.evidence,
                " or ".join(hosts) or cpu_identity(),
                stand_in=function_name(stand_in.open),
                stand_in_settings=stand_in.settings,
                note=stand_in.note,
            )
            environment, paths = stand_in.environment, paths._replace(stand_in=stand_in.local_paths)
        self._runner.tracker.variables("PYTHONPATH")  # tracked, so cluster workers receive it
        calls = backend.verification_calls(variant, self._memory is not None)
        versions = self._reference_versions(variant.kernel.reference)
        key = VerifyKey(self.verification(artifact), machine, versions, calls, samples=samples)
        return verify_action(key, paths, environment)._replace(tools=tools, devices=devices)
