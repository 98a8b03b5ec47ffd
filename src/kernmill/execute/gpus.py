"""Asks the driver which GPUs there are, in a worker."""

from typing import Any

from kernmill_runtime.cuda import driver, gpu
from kernmill_runtime.errors import DeviceError

from .action import Action, Job, Product

# Keeps the workers that hold a GPU context apart from the others.
ON_GPU = {"CUDA_MODULE_LOADING": "LAZY"}
LISTING = Action(f"{__name__}:list_gpus", {}, environment=ON_GPU, activity="CUDA")
_NONE_THERE = ("no usable", "NO_DEVICE", "STUB_LIBRARY")


def list_gpus(job: Job) -> Product:
    gpus: list[dict[str, Any]] = []
    try:
        cuda = driver()
        for device in map(gpu, range(cuda.get("cuDeviceGetCount"))):
            facts = {
                "ordinal": device.ordinal,
                "model": device.model,
                "architecture": device.architecture,
                "provides": [*device.provides],
            }
            gpus.append(facts | {"driver": cuda.get("cuDriverGetVersion")})
    except DeviceError as error:
        has_none = any(sign in str(error) for sign in _NONE_THERE)
        return Product({"gpus": [], "trouble": None if has_none else str(error)})
    return Product({"gpus": gpus, "trouble": None})
