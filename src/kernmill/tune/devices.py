"""The devices that a kernel is tuned on."""

from collections.abc import Callable, Sequence

from kernmill_runtime.cpu import cpu

from ..execute.action import Action
from ..execute.gpus import LIST_GPUS, GpuListing
from ..model.targets import find_target
from ..records.record import DeviceModel
from ..select.candidates import Candidate
from .supply import TuningDevice


def divide(
    candidates: Sequence[Candidate],
    ask: Callable[[Action[None, None, GpuListing]], GpuListing],
    offered: Sequence[TuningDevice] = (),
) -> list[tuple[TuningDevice, list[Candidate]]]:
    """A candidate goes to each offered device that runs it, or else to the first such one here."""
    places = [TuningDevice(DeviceModel(cpu().model, cpu().architecture), cpu().provides, None)]
    targets = {name: find_target(name) for name in {candidate.target for candidate in candidates}}
    if any(target.kind == "nvidia" for target in targets.values()):
        for gpu in ask(LIST_GPUS).gpus:
            model = DeviceModel(gpu.model, gpu.architecture)
            places.append(TuningDevice(model, gpu.provides, gpu.ordinal))
    homes = {
        name: [p for p in offered if p.provides >= {*target.needs}]
        or [p for p in places if p.provides >= {*target.needs}][:1]
        for name, target in targets.items()
    }
    divided = [(p, [c for c in candidates if p in homes[c.target]]) for p in (*offered, *places)]
    return [(place, own) for place, own in divided if own]
