"""The devices that a kernel is tuned on."""

from collections.abc import Callable, Sequence

from kernmill_runtime.cpu import cpu

from ..execute.action import Action
from ..execute.gpus import LIST_GPUS, GpuListing
from ..model.targets import find_target
from ..records.record import DeviceModel
from ..select.candidates import Candidate
from .provider import TuningDevice


def assign_devices(
    candidates: Sequence[Candidate],
    ask: Callable[[Action[None, None, GpuListing]], GpuListing],
    of_cluster: Sequence[TuningDevice] = (),
) -> list[tuple[TuningDevice, list[Candidate]]]:
    """A candidate goes to each cluster device that runs it, or else to the first local one."""
    local = [TuningDevice(DeviceModel(cpu().model, cpu().architecture), cpu().provides, None)]
    targets = {name: find_target(name) for name in {candidate.target for candidate in candidates}}
    if any(target.kind == "nvidia" for target in targets.values()):
        for gpu in ask(LIST_GPUS).gpus:
            model = DeviceModel(gpu.model, gpu.architecture)
            local.append(TuningDevice(model, gpu.provides, gpu.ordinal))
    by_target = {
        name: [d for d in of_cluster if d.provides >= {*target.needs}]
        or [d for d in local if d.provides >= {*target.needs}][:1]
        for name, target in targets.items()
    }
    assigned = [
        (d, [c for c in candidates if d in by_target[c.target]]) for d in (*of_cluster, *local)
    ]
    return [(device, own) for device, own in assigned if own]
