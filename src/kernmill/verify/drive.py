"""Runs one variant on one call that a user has chosen, in a worker, and times it on an AMD GPU."""

from collections.abc import Mapping
from typing import Any

from kernmill_runtime import hip
from kernmill_runtime.call import Call
from kernmill_runtime.errors import DeviceError
from kernmill_runtime.hip_driver import hip_driver

from ..errors import BuildError, StandInLimitError
from ..execute.action import Action, Job, Product
from .cases import Case
from .runs import Memo
from .subject import Subject
from .trial import Trial, open_solver

AMD_GPUS = Action(f"{__name__}:list_amd_gpus", {}, activity="HIP")
_NONE_THERE = ("no usable", "NoDevice")


def list_amd_gpus(job: Job) -> Product:
    try:
        found = [hip.gpu(ordinal) for ordinal in range(hip_driver().get("cuDeviceGetCount"))]
    except DeviceError as error:
        has_none = any(sign in str(error) for sign in _NONE_THERE)
        return Product({"gpus": [], "trouble": None if has_none else str(error)})
    gpus = [{"ordinal": g.ordinal, "target": g.architecture, "model": g.model} for g in found]
    return Product({"gpus": gpus, "trouble": None})


class _Timed(Subject):
    """After a first run, it runs some more times between two events."""

    def __init__(self, parts: Mapping[str, Any], binary_path: str, ordinal: int) -> None:
        super().__init__(parts, binary_path)
        self._gpu, self._iterations = hip.gpu(ordinal), parts["iterations"]
        self.seconds = 0.0

    def run(self, call: Call, workspace: Mapping[str, int]) -> None:
        super().run(call, workspace)
        with self._gpu.current() as driver:
            start, stop = events = [driver.get("cuEventCreate", 0) for _ in range(2)]
            driver.call("cuEventRecord", start, None)
            for _ in range(self._iterations):
                super().run(call, workspace)
            driver.call("cuEventRecord", stop, None)
            driver.call("cuEventSynchronize", stop)
            self.seconds = driver.get("cuEventElapsedTime", start, stop) / 1e3 / self._iterations
            for event in events:
                driver.call("cuEventDestroy_v2", event)


def drive(job: Job) -> Product:
    """Its parts are a verification's, with one of `calls`, `is_checked`, and `iterations`."""
    parts, places, timed = job.parts, job.places, None
    if parts["iterations"] and "hip" in places:
        timed = _Timed(parts, places["binary"], places["hip"])
    trial = Trial(job, open_solver(parts), Memo(), timed)
    case = Case(0, parts["calls"][0], is_tuned=True)
    try:
        (trial.run if parts["is_checked"] else trial.run_unchecked)(case)
    except StandInLimitError as error:
        raise BuildError(str(error)) from None
    return Product({"seconds": timed and timed.seconds})
