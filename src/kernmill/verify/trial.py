"""The verification of one variant, in a worker."""

import functools
import importlib
import json
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from kernmill_runtime import Kernel, KernmillError
from kernmill_runtime.binaries import Folder
from kernmill_runtime.cpu import cpu
from kernmill_runtime.cuda import gpu
from kernmill_runtime.device import Device
from kernmill_runtime.expressions import parse
from kernmill_runtime.signature import Argument, Signature
from kernmill_runtime.variant import Variant

from ..backends.interface import StandInLimitError
from ..errors import BuildError
from ..workers.action import Job, Product
from .cases import ON_A_DEVICE, ON_A_STAND_IN, Case, CaseFinder
from .compare import default_allowance, mismatch
from .memory import Buffer
from .reference import Array, Expectation, open_reference

_OWN_SECONDS = 120  # for kernmill's part of the work, which `timeout` is not about
_REFERENCE_GRACE = 10


def _variant(launch: Mapping[str, Any], path: str = "", digest: str = "") -> Variant:
    binary = {"path": os.path.basename(path), "sha256": digest, "evidence": "compiled"}
    entry = {**launch, "id": "the variant", "order": 0, "binary": binary}
    return Variant(entry, Folder(os.path.dirname(path)))


@functools.lru_cache(maxsize=64)
def _find_cases(question: str) -> tuple[CaseFinder, list[Case]]:
    signature, launch, shapes, flops, on_device = json.loads(question)
    finder = CaseFinder(
        Signature.from_json(signature),
        _variant(launch),
        shapes,
        parse(flops) if flops else None,
        ON_A_DEVICE if on_device else ON_A_STAND_IN,
    )
    return finder, finder.find(may_overspend=on_device)


def _open_device(job: Job) -> Device:
    if "gpu" in job.places:
        return gpu(job.places["gpu"])
    if "stand-in" not in job.parts["machine"]:
        return cpu()
    location, settings = job.parts["machine"]["stand-in"]
    module, _, name = location.partition(":")
    make = getattr(importlib.import_module(module), name)
    device: Device = make(settings, job.places["source"], job.parts["launch"]["needs"])
    return device


class _Trial:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._signature = Signature.from_json(job.parts["signature"])
        self._types = job.parts["launch"]["types"]
        variant = _variant(job.parts["launch"], job.places["binary"], job.parts["binary"])
        self._kernel = Kernel("the launch", self._signature, [variant])
        self._device = _open_device(job)
        job.announce("loading the reference", job.parts["timeout"] + _REFERENCE_GRACE)
        self.reference = open_reference(*job.parts["reference"])

    def _allowance(self, tensor: Argument, expectation: Expectation) -> Array | float:
        wanted, tolerance = expectation.wanted[tensor.name], self._job.parts["tolerance"]
        if not tensor.dtype(self._types).is_float or wanted.size == 0:
            return 0
        if tolerance:
            return np.asarray(tolerance["atol"] + tolerance["rtol"] * np.abs(wanted))
        return default_allowance(self._signature, self._types, tensor, expectation)

    def _fault(self, tensor: Argument, buffer: Buffer, expectation: Expectation) -> str | None:
        name = tensor.name
        if stray := buffer.stray_write():
            return f"the kernel wrote {stray} {name}"
        if tensor.role == "input":
            is_intact = buffer.array.tobytes() == expectation.given[name].tobytes()
            return None if is_intact else f"the kernel changed its input {name}"
        allowance = self._allowance(tensor, expectation)
        return mismatch(name, buffer.array, expectation.wanted[name], allowance, buffer.poison)

    def run(self, case: Case, scope: Mapping[str, Any]) -> None:
        announce, timeout = self._job.announce, self._job.parts["timeout"]
        announce(f"on {case}, the reference", timeout + _REFERENCE_GRACE)
        expectation = self.reference.expect(self._signature, self._types, scope, case)
        announce("verification", _OWN_SECONDS)
        buffers = {}
        for tensor in self._signature.tensors:
            dtype, content = tensor.dtype(self._types), expectation.given.get(tensor.name)
            shape, skew = scope[tensor.name].shape, dtype.size * case.misaligned
            buffers[tensor.name] = Buffer(self._device, dtype, shape, content, skew)
        scalars = {scalar.name: scope[scalar.name] for scalar in self._signature.scalars}
        announce(f"on {case}, the kernel", timeout)
        self._kernel(**scalars, **{name: buffer.tensor for name, buffer in buffers.items()})
        for buffer in buffers.values():
            buffer.collect()
        announce(f"after the kernel had run on {case}, verification", _OWN_SECONDS)
        for tensor in self._signature.tensors:
            if fault := self._fault(tensor, buffers[tensor.name], expectation):
                raise BuildError(f"on {case} (seed {case.seed}), {fault}")


def verify(job: Job) -> Product:
    parts = job.parts
    job.announce("verification", _OWN_SECONDS)
    evidence = parts["machine"]["evidence"]
    question = [parts[key] for key in ("signature", "launch", "shapes", "flops")]
    finder, cases = _find_cases(json.dumps([*question, "stand-in" not in parts["machine"]]))
    if not cases and finder.is_too_costly:
        note = "the calls that it takes are too large to run without its device"
        return Product({"evidence": "compiled", "note": note})
    if not cases:
        return Product({"evidence": "compiled", "unreached": finder.obstacle})
    trial = _Trial(job)
    facts = {"evidence": evidence}
    for case in cases:
        try:
            trial.run(case, finder.scope(case.values))
        except StandInLimitError as error:
            facts = {"evidence": "compiled", "note": str(error)}
            break
        except KernmillError as error:
            raise BuildError(f"on {case}, {error}") from None
    return Product(facts, read=trial.reference.code.read, probed=trial.reference.code.probed)
