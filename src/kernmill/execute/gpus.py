"""Asks the driver which GPUs there are, in a worker."""

from collections.abc import Sequence
from typing import NamedTuple

from kernmill_runtime.cuda import driver, gpu
from kernmill_runtime.errors import DeviceError

from .action import Action, Job, Product

# Workers are pooled by environment, so this also keeps those with a GPU context apart.
ON_GPU = {"CUDA_MODULE_LOADING": "LAZY"}
_SIGNS_OF_NO_GPU = ("no usable", "NO_DEVICE", "STUB_LIBRARY", "NoDevice")


class GpuInfo(NamedTuple):
    ordinal: int
    model: str
    architecture: str
    provides: frozenset[str] = frozenset()
    driver: int | None = None  # CUDA's version


class GpuListing(NamedTuple):
    gpus: Sequence[GpuInfo] = ()
    trouble: str | None = None  # why the driver does not work; None if there merely is no GPU

    @classmethod
    def after(cls, error: DeviceError) -> "GpuListing":
        has_no_gpu = any(sign in str(error) for sign in _SIGNS_OF_NO_GPU)
        return cls([], None if has_no_gpu else str(error))


def list_gpus(job: Job[None, None]) -> Product[GpuListing]:
    gpus = []
    try:
        cuda = driver()
        for each in map(gpu, range(cuda.get("cuDeviceGetCount"))):
            provides, version = frozenset(each.provides), cuda.get("cuDriverGetVersion")
            gpus.append(GpuInfo(each.ordinal, each.model, each.architecture, provides, version))
    except DeviceError as error:
        return Product(GpuListing.after(error))
    return Product(GpuListing(gpus))


LIST_GPUS = Action(list_gpus, None, None, environment=ON_GPU, activity="CUDA")
