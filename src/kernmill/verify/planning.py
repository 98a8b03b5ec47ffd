"""Chooses what runs an artifact on this machine, and describes that run as an action."""

import functools
import os
import sys
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from kernmill_runtime.cpu import cpu

from ..backends.artifact import Artifact
from ..backends.interface import Backend
from ..execute.action import HERE, Action
from ..execute.delegate import RemoteDevice
from ..execute.gpus import LISTING, ON_GPU
from ..execute.runner import Runner
from ..execute.threads import thread_variables
from ..model.project import Settings
from ..model.variants import Variant
from ..util.machine import cpu_identity, total_memory

_MAX_TILE = 1 << 16


class Verdict(NamedTuple):
    evidence: str
    note: str | None = None  # why nothing ran
    rejected: str | None = None


def _tiles(variant: Variant) -> dict[str, int]:
    """Nothing says which tunables are tile sizes, so every one that could be is taken for one."""
    return {
        name: value
        for name, value in sorted(variant.tunables.items())
        if type(value) is int and 2 <= value <= _MAX_TILE and not name.startswith("num_")
    }


class Planner:
    def __init__(self, runner: Runner, settings: Settings) -> None:
        self._memory = total_memory() * 3 // 4 if settings.cases == "full" else None
        self._runner = runner

    @functools.cached_property
    def _libraries(self) -> list[str | None]:
        """What computes the reference."""
        tracker = self._runner.tracker
        versions: list[str | None] = [sys.version]
        for package, file in (("numpy", "version.py"), ("ml_dtypes", "__init__.py")):
            folder = tracker.package(package, file)
            versions.append(folder and tracker.digest(f"{folder}/{file}"))
        return versions

    def _gpu(self, needs: list[str]) -> Mapping[str, Any] | None:
        found = self._runner.services.ask_once(LISTING)
        if found["trouble"]:
            self._runner.services.warn(f"no GPU is used, since {found['trouble']}")
            self._runner.tracker.inputs_unchanged = False  # the trouble may pass, so ask again
        return next((gpu for gpu in found["gpus"] if set(needs) <= set(gpu["provides"])), None)

    def _offered(self, needs: Sequence[str], is_gpu: bool) -> list[RemoteDevice]:
        """A cluster's devices that have all of `needs`."""
        delegate = self._runner.services.delegate
        devices = delegate.devices() if delegate else ()
        return [d for d in devices if bool(d.driver) == is_gpu and d.provides.issuperset(needs)]

    def question(self, artifact: Artifact) -> dict[str, Any]:
        """The parts of its verification that are the same on any machine."""
        variant, kernel = artifact.variant, artifact.variant.kernel
        implementation = variant.implementation
        return {
            "binary": artifact.binary_digest,
            "launch": artifact.launch_entry(),
            "signature": kernel.signature.to_json(),
            "reference": kernel.reference,
            "shapes": variant.own(implementation.shapes),
            "flops": kernel.flops and kernel.flops.text,
            "temporary": kernel.temporary and kernel.temporary.text,
            "data": kernel.data,
            "tiles": _tiles(variant),
            "memory": self._memory,
            "atomic": implementation.atomic,
            "openmp": bool(implementation.openmp) or "-fopenmp" in implementation.flags,
            "tolerance": kernel.tolerance,
            "timeout": kernel.timeout,
        }

    def plan(self, artifact: Artifact, backend: Backend) -> Action | Verdict:
        """The action that verifies the artifact, or the verdict if nothing here can run it."""
        if artifact.facts.get("rejected"):
            return Verdict("compiled", rejected=artifact.facts["rejected"])
        variant, needs = artifact.variant, list(artifact.calling.needs)
        places: dict[str, Any] = {"binary": artifact.binary_path}
        means: dict[str, Any] = {"evidence": "device", "cpu": cpu_identity()}
        environment: Mapping[str, str] = {}
        tools: Sequence[str] = ()
        devices, is_nvidia = [HERE], variant.target.kind == "nvidia"
        if offered := self._offered(needs, is_nvidia):
            devices = sorted({each.identity for each in offered[: 1 if is_nvidia else None]})
            if is_nvidia:
                means |= {"cpu": None, "gpu": offered[0].model, "driver": offered[0].driver}
                places["gpu"], environment = 0, ON_GPU
            else:
                means["cpu"] = " or ".join(devices)
        elif is_nvidia and (gpu := self._gpu(needs)):
            means |= {"gpu": gpu["model"], "driver": gpu["driver"]}
            places["gpu"], environment = gpu["ordinal"], ON_GPU
        elif not cpu().provides.issuperset(needs):
            if self._runner.services.delegate and variant.target.kind != "amd":
                self._runner.tracker.inputs_unchanged = False  # no stamp sees a worker join
            stand_in = backend.stand_in(variant, artifact.facts)
            if isinstance(stand_in, str):
                return Verdict("compiled", note=stand_in)
            if hosts := sorted({each.identity for each in self._offered((), False)}):
                devices, tools, means["cpu"] = hosts, stand_in.tools, " or ".join(hosts)
            means |= {
                "evidence": stand_in.evidence,
                "stand-in": [stand_in.device, stand_in.settings],
            }
            means |= {"note": stand_in.note} if stand_in.note else {}
            environment, places["stand-in"] = stand_in.environment, dict(stand_in.places)
        parts = self.question(artifact) | {
            "machine": means,
            "Python or NumPy": self._libraries,
        }
        self._runner.tracker.variables("PYTHONPATH")  # so that a cluster's workers are given it
        if calls := backend.calls(variant, self._memory is not None):
            parts["calls"] = calls
        environment = {**environment, **thread_variables(parts)}
        function = f"{__package__}.trial:verify"
        action = Action(function, parts, places, tools, environment, "verification", True)
        return action._replace(folders=[os.path.dirname(artifact.binary_path)], devices=devices)
