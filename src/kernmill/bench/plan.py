"""Which calls are timed: each shape, for each flavor of a kernel that a device here can run."""

import json
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ..execute.action import Action, Job, Product
from ..model.spec import DataRule, KernelSpec, Peer, Tolerance, Types, Workload
from ..model.workloads import workloads_for
from ..records.record import flavor_text
from ..tune.devices import TuningDevice, devices_with

_FRAMEWORKS = {"cpu": ("numpy", "torch"), "gpu": ("torch", "cupy")}


def identify(
    kernel: str, device: str, types: Types, options: Mapping[str, Any], shape: Workload
) -> str:
    """A key that is equal for the timings of two runs that can be compared."""
    numbers = {name: v if isinstance(v, str) else float(v) for name, v in shape.items()}
    return json.dumps([kernel, device, types, options, numbers], sort_keys=True)


class BenchResult(NamedTuple):
    figures: Mapping[str, Any] = {}  # the measured fields of the call's row in bench.json
    skipped: str | None = None  # why nothing was measured


class BenchCase(NamedTuple):
    """One call to time, with all that a worker needs to know of its kernel."""

    kernel: str
    device: str  # its model's name
    gpu: int | None  # its ordinal
    types: Types
    options: Mapping[str, Any]
    shape: Workload
    variants: Sequence[str]  # the shipped variants that have these types and options
    signature: Mapping[str, Any]  # `Signature.to_json`
    reference: tuple[str, ...]
    data: Mapping[str, DataRule]
    flops: str | None
    tolerance: Tolerance | None
    timeout: float
    peers: Sequence[Peer]

    @property
    def identity(self) -> dict[str, Any]:
        return {
            "kernel": self.kernel,
            "device": self.device,
            "types": dict(self.types),
            "options": dict(self.options),
            "shape": dict(self.shape),
        }

    @property
    def key(self) -> str:
        return identify(**self.identity)

    @property
    def title(self) -> str:
        shape = ",".join(f"{name}:{value}" for name, value in self.shape.items())
        words = (self.kernel, flavor_text(self.types, self.options), shape)
        return " ".join(filter(None, words))

    def action(self) -> "Action[BenchCase, None, BenchResult]":
        # Lifts the thread limit that workers get. To OpenBLAS, an empty value means no limit.
        threads = {"OPENBLAS_NUM_THREADS": os.environ.get("OPENBLAS_NUM_THREADS", "")}
        return Action(measure, self, None, (), threads, "bench", runs_kernels=True)


def measure(job: Job[BenchCase, None]) -> Product[BenchResult]:
    from .measure import measure_call  # only the worker needs NumPy

    return Product(measure_call(job))


def plan_calls(
    kernel: KernelSpec,
    shipped: Sequence[Mapping[str, Any]],
    devices: Sequence[TuningDevice],
    requested: Mapping[str, Workload],
) -> tuple[list[BenchCase], list[str]]:
    """The calls in the config's order, and notes on what ships but is left out."""
    implementations = {each.name: each for each in kernel.implementations}
    signature = kernel.signature.to_json()
    flavors: dict[tuple[TuningDevice, str], list[str]] = {}
    calls: dict[str, BenchCase] = {}
    absent, shapeless = set(), set()
    for variant in sorted(shipped, key=lambda entry: entry["order"]):
        if (device := next(iter(devices_with(variant["needs"], devices)), None)) is None:
            absent.add(variant["target"])
            continue
        types, options = variant["types"], variant.get("options", {})
        variants = flavors.setdefault((device, flavor_text(types, options)), [])
        variants.append(variant["id"])
        implementation = implementations[variant["implementation"]]
        shapes = workloads_for(kernel, implementation, types, options, requested)
        if not shapes and kernel.name not in requested:
            shapeless.add(implementation.name)
        frameworks = _FRAMEWORKS["cpu" if device.gpu is None else "gpu"]
        for shape in shapes:
            call = BenchCase(
                kernel=kernel.name,
                device=device.model.name,
                gpu=device.gpu,
                types=types,
                options=options,
                shape=shape,
                variants=variants,
                signature=signature,
                reference=kernel.reference,
                data=kernel.data,
                flops=kernel.flops.text if kernel.flops else None,
                tolerance=kernel.tolerance,
                timeout=kernel.timeout,
                peers=[peer for peer in kernel.peers if peer.framework in frameworks],
            )
            calls.setdefault(call.key, call)
    notes = [] if shipped else ["no variant ships"]
    if absent:
        notes.append(f"this machine does not run {', '.join(sorted(absent))}")
    if shapeless:
        names = ", ".join(sorted(shapeless))
        notes.append(f"{names} has no shape to time; list `shapes` in the config, or give shape=")
    return list(calls.values()), notes
