"""The driver's part in a worker: runs a variant on one convolution, and times it on an AMD GPU."""

import functools
from collections.abc import Mapping
from typing import NamedTuple

from kernmill_runtime import hip
from kernmill_runtime.call import Call
from kernmill_runtime.errors import DeviceError
from kernmill_runtime.hip_driver import hip_driver

from ...errors import BuildError, StandInLimitError
from ...execute.action import Action, Job, Product
from ...execute.gpus import GpuInfo, GpuListing
from ...timing.gpu import open_gpu_timer
from ...verify.action import VerifyKey, VerifyPaths
from ...verify.cases import Case
from ...verify.checks import ShapeCache
from ...verify.variant_under_test import VariantUnderTest
from ...verify.verifier import Verifier, open_solver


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


class GpuTime(NamedTuple):
    seconds: float  # of one run
    multiprocessors: int
    clock_mhz: float


class _TimedVariant(VariantUnderTest):
    """Times back-to-back runs on the tensors that are verified, so caches are warm."""

    def __init__(self, key: DriveKey, binary_path: str, ordinal: int) -> None:
        super().__init__(key.verify, binary_path)
        self._gpu, self._iterations = hip.gpu(ordinal), key.iterations
        self.time: GpuTime | None = None

    def run(self, call: Call, workspace: Mapping[str, int]) -> None:
        run = functools.partial(super().run, call, workspace)
        with open_gpu_timer(self._gpu) as timer:
            seconds = timer.back_to_back_sampler([run], self._iterations)()
        self.time = GpuTime(seconds, self._gpu.multiprocessors, self._gpu.clock_mhz)


def drive(job: Job[DriveKey, VerifyPaths]) -> Product[GpuTime | None]:
    """Returns the time, if the variant was timed."""
    key, paths, timed = job.key.verify, job.local_paths, None
    if job.key.iterations and paths.hip is not None:
        timed = _TimedVariant(job.key, paths.binary, paths.hip)
    verifying = Job(key, paths, job.sources, job.scratch, job.announce)
    verifier = Verifier(verifying, open_solver(key.verification), ShapeCache(), timed)
    case = Case(0, dict(key.calls[0]), is_tuned=True)
    try:
        (verifier.run if job.key.is_checked else verifier.run_unchecked)(case)
    except StandInLimitError as error:
        raise BuildError(str(error)) from None
    return Product(timed.time if timed else None)
