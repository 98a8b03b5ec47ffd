"""The devices that this machine can tune on."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from kernmill_runtime.cpu import cpu

from ..targets import find_target
from ..verify.gpus import LISTING
from ..workers.action import Action
from .candidates import Candidate
from .records import DeviceModel
from .supply import Place


def divide(
    candidates: Sequence[Candidate], ask: Callable[[Action], Mapping[str, Any]]
) -> list[tuple[Place, list[Candidate]]]:
    """Each candidate goes to the first device that runs its target, if there is one."""
    places = [Place(DeviceModel(cpu().model, cpu().architecture), cpu().provides, None)]
    targets = {name: find_target(name) for name in {candidate.target for candidate in candidates}}
    if any(target.kind == "nvidia" for target in targets.values()):
        for gpu in ask(LISTING)["gpus"]:
            model = DeviceModel(gpu["model"], gpu["architecture"])
            places.append(Place(model, frozenset(gpu["provides"]), gpu["ordinal"]))
    homes = {
        name: next((p for p in places if p.provides >= {*target.needs}), None)
        for name, target in targets.items()
    }
    divided = [(place, [c for c in candidates if homes[c.target] == place]) for place in places]
    return [(place, own) for place, own in divided if own]
