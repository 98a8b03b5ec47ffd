"""The devices that a kernel is tuned or benchmarked on."""

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple

from kernmill_runtime.cpu import cpu

from ..execute.action import HERE
from ..execute.gpus import GpuListing
from ..model.targets import find_target
from ..records.record import DeviceModel
from ..select.candidates import Candidate

ListGpus = Callable[[], GpuListing]


class TuningDevice(NamedTuple):
    """A device of this machine, or of a cluster."""

    model: DeviceModel
    provides: frozenset[str]
    gpu: int | None
    identity: str = HERE


def local_devices(targets: Iterable[str], list_gpus: ListGpus) -> list[TuningDevice]:
    """This machine's CPU, and its GPUs if any of the targets is NVIDIA's."""
    devices = [TuningDevice(DeviceModel(cpu().model, cpu().architecture), cpu().provides, None)]
    if any(find_target(target).kind == "nvidia" for target in targets):
        for gpu in list_gpus().gpus:
            model = DeviceModel(gpu.model, gpu.architecture)
            devices.append(TuningDevice(model, gpu.provides, gpu.ordinal))
    return devices


def devices_with(needs: Collection[str], devices: Iterable[TuningDevice]) -> list[TuningDevice]:
    return [device for device in devices if device.provides.issuperset(needs)]


def assign_devices(
    candidates: Sequence[Candidate], list_gpus: ListGpus, of_cluster: Sequence[TuningDevice]
) -> list[tuple[TuningDevice, list[Candidate]]]:
    """A candidate goes to each cluster device that runs it, or else to the first local one."""
    local = local_devices((candidate.target for candidate in candidates), list_gpus)
    assigned: dict[TuningDevice, list[Candidate]] = {device: [] for device in (*of_cluster, *local)}
    for candidate in candidates:
        needs = find_target(candidate.target).needs
        for device in devices_with(needs, of_cluster) or devices_with(needs, local)[:1]:
            assigned[device].append(candidate)
    return [(device, own) for device, own in assigned.items() if own]
