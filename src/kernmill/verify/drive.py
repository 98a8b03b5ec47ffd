"""Runs one variant on one call that a user has chosen, in a worker, and times it on an AMD GPU."""

from collections.abc import Mapping
from typing import NamedTuple

from kernmill_runtime import hip
from kernmill_runtime.call import Call
from kernmill_runtime.errors import DeviceError
from kernmill_runtime.hip_driver import hip_driver

from ..errors import BuildError, StandInLimitError
from ..execute.action import Action, Job, Product
from ..execute.gpus import GpuInfo, GpuListing
from .action import VerifyKey, VerifyPaths
from .cases import Case
from .runs import Memo
from .subject import Subject
from .trial import Trial, open_solver


def list_amd_gpus(job: Job[None, None]) -> Product[GpuListing]:
    try:
        found = [hip.gpu(ordinal) for ordinal in range(hip_driver().get("cuDeviceGetCount"))]
    except DeviceError as error:
        return Product(GpuListing.after(error))
    return Product(GpuListing([GpuInfo(g.ordinal, g.model, g.architecture) for g in found]))


LIST_AMD_GPUS = Action(list_amd_gpus, None, None, activity="HIP")


class DriveKey(NamedTuple):
    verify: VerifyKey  # with one call
    is_checked: bool
    iterations: int  # how many runs are timed


class _Timed(Subject):
    """After a first run, it runs some more times between two events."""

    def __init__(self, key: DriveKey, binary_path: str, ordinal: int) -> None:
        super().__init__(key.verify, binary_path)
        self._gpu, self._iterations = hip.gpu(ordinal), key.iterations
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


def drive(job: Job[DriveKey, VerifyPaths]) -> Product[float | None]:
    """Returns the seconds that one run takes, if it was timed."""
    key, paths, timed = job.key.verify, job.local_paths, None
    if job.key.iterations and paths.hip is not None:
        timed = _Timed(job.key, paths.binary, paths.hip)
    trial = Trial(
        Job(key, paths, job.sources, job.scratch, job.announce),
        open_solver(key.verification),
        Memo(),
        timed,
    )
    case = Case(0, dict(key.calls[0]), is_tuned=True)
    try:
        (trial.run if job.key.is_checked else trial.run_unchecked)(case)
    except StandInLimitError as error:
        raise BuildError(str(error)) from None
    return Product(timed.seconds if timed else None)
