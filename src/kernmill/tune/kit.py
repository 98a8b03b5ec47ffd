"""Runs a kit: verifies and tunes the binaries that it carries, and writes their records.

It needs NumPy, and for narrow floats ml_dtypes. It needs no compiler, no Triton and no doit.
"""

import concurrent.futures
import contextlib
import json
import os
import sys
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from kernmill_runtime import KernmillError
from kernmill_runtime.arrays import numpy_dtype
from kernmill_runtime.mounts import explain_noexec
from kernmill_runtime.signature import Signature

from ..cache.serialization import from_json
from ..errors import BuildError, ProjectError, describe_os_error, suggestion
from ..execute.action import Action, Product, T
from ..execute.gpus import LIST_GPUS, GpuListing
from ..execute.pool import Pool
from ..model.captured import CapturedSpace
from ..records.record import Record, is_record_name, parse_record, record_folder
from ..select.candidates import Candidate
from ..util.files import digest, entries, read_or_none
from ..util.machine import cores
from ..verify.action import VerifyKey, VerifyPaths, verify_action
from ..verify.samples.action import Baseline
from .devices import TuningDevice
from .provider import BuiltVariant, Unusable, VariantProvider
from .tuner import KernelTuning, TuneOptions

CONTENTS = "kit.json"  # a PackedKernel by name; only the code in the same kit reads it
_SCRATCH = "scratch"
_SECONDS = 600
_OTHER_TMP = "set TMPDIR, where a kit unpacks itself, to a folder on another mount"
_VARIABLES = ("budget", "search", "force", "into")
_USAGE = """\
usage: python3 {} [KERNEL...] [budget=10m] [search=all|beam] [force=true] [into=FOLDER]

Verifies and tunes the binaries in this kit on this machine. Its records go to configs/tuned under
FOLDER, or else under the working folder. Copy them into the project, and build."""


class PackedKernel(NamedTuple):
    signature: Mapping[str, Any]  # `Signature.to_json`
    candidates: Sequence[Candidate]
    others: frozenset[str]  # this and the next two are as in VariantProvider
    may_fail: bool
    has_shape: bool
    built: Mapping[str, BuiltVariant]
    captured: CapturedSpace | None
    baselines: Mapping[str, Mapping[str, Baseline]]  # by target, and then by a sample's path


class _KitProvider(VariantProvider):
    def __init__(
        self, kernel: str, packed: PackedKernel, folder: str, pool: Pool, root: str
    ) -> None:
        self.kernel, self._pool, self._folder = kernel, pool, folder
        self.signature = Signature.from_json(packed.signature)
        self.candidates = packed.candidates
        self.may_fail = packed.may_fail
        self.has_shape = packed.has_shape
        self.records = _records(kernel, [folder, root])
        self._built, self._baselines = packed.built, packed.baselines
        self.captured = packed.captured
        # The results of targets that the kit lacks are kept. `host` may have meant another level
        # where they were recorded.
        targets = {candidate.target for candidate in self.candidates}
        results = (result for record in self.records.values() for result in record.results.values())
        self.others = packed.others | {r.variant for r in results if r.target not in targets}

    def _check_dtypes(self, built: BuiltVariant) -> None:
        """A missing package must not be recorded as the failure of a variant."""
        launch = built.verification.launch
        try:
            if built.samples:  # any of its buffers may hold narrow floats
                numpy_dtype("bfloat16")
            for tensor in self.signature.given(launch["options"]).tensors:
                numpy_dtype(tensor.dtype(launch["types"]).held_in)
        except KernmillError as error:
            raise BuildError(f"{self.kernel}: {error}") from None

    def perform(self, action: Action[Any, Any, T], seconds: float) -> Product[T]:
        return self._pool.perform(action, seconds)

    def list_gpus(self) -> GpuListing:
        return self.perform(LIST_GPUS, _SECONDS).value

    def build(self, names: Sequence[str]) -> dict[str, BuiltVariant | Unusable]:
        for built in map(self._built.__getitem__, names):
            self._check_dtypes(built)
            if built.binary.endswith(".so") and (cause := explain_noexec(self._folder, _OTHER_TMP)):
                raise ProjectError(cause)
            if digest(self.read(built.binary) or b"") != built.verification.binary:
                raise BuildError(f"the kit is damaged at {built.binary}; pack and copy it again")
        return {name: self._built[name] for name in names}

    def _baselines_for(self, name: str) -> dict[str, Baseline]:
        """A variant is not compared with itself."""
        if not (samples := self._built[name].samples):
            return {}
        target = next(each.target for each in self.candidates if each.id == name)
        paths = {case.path for case in samples.cases}
        return {
            path: each
            for path, each in self._baselines.get(target, {}).items()
            if path in paths and each.binary.arguments != samples.binary.arguments
        }

    def _verify(self, name: str, device: TuningDevice) -> Sequence[str] | Unusable:
        built = self._built[name]
        paths = VerifyPaths(built.binary, device.gpu, baselines=self._baselines_for(name))
        action = verify_action(VerifyKey(built.verification, samples=built.samples), paths)
        try:
            product = self.perform(action, _SECONDS)
            result = product.value
        except ProjectError:
            raise
        except BuildError as error:
            return Unusable(str(error), True)
        if result.evidence != "device":
            return Unusable(result.rejected or result.note or "it did not run", False)
        return product.read

    def verify(
        self, names: Sequence[str], device: TuningDevice
    ) -> dict[str, Sequence[str] | Unusable]:
        with concurrent.futures.ThreadPoolExecutor(cores()) as threads:
            outcomes = threads.map(self._verify, names, [device] * len(names))
            return dict(zip(names, outcomes, strict=True))

    def read(self, path: str) -> bytes | None:
        return read_or_none(os.path.join(self._folder, path))


def _records(kernel: str, folders: Sequence[str]) -> dict[str, Record]:
    """The kernel's records. One that an earlier run wrote here replaces the packed one."""
    contents: dict[str, bytes] = {}
    for top in folders:
        for name in filter(is_record_name, entries(os.path.join(top, record_folder(kernel)))):
            path = f"{record_folder(kernel)}/{name}"
            contents[path] = read_or_none(os.path.join(top, path)) or b""
    return {path: parse_record(path, content) for path, content in contents.items()}


def _run(folder: str, words: Sequence[str]) -> int:
    variables = dict(word.split("=", 1) for word in words if "=" in word)
    data = json.loads(read_or_none(os.path.join(folder, CONTENTS)) or b"")
    contents = from_json(dict[str, PackedKernel], data)
    kernels = [word for word in words if "=" not in word] or list(contents)
    if "shape" in variables:
        raise BuildError("a kit's shapes are chosen when it is packed; give shape= to `pack`")
    for given, known, what in ((variables, _VARIABLES, "setting"), (kernels, contents, "kernel")):
        for name in set(given).difference(known):
            raise BuildError(f"the kit has no {what} {name}{suggestion(name, known)}")
    options, root = TuneOptions.read(variables.get), os.path.abspath(variables.get("into", "."))
    os.mkdir(os.path.join(folder, _SCRATCH))
    status, has_device = 0, False
    with contextlib.closing(Pool(folder, _SCRATCH)) as pool:
        for kernel in kernels:
            provider = _KitProvider(kernel, contents[kernel], folder, pool, root)
            try:
                tuning = KernelTuning(provider, root, options)
                has_device |= tuning.compare().has_device
                tuning.finish()
            except BuildError as error:
                print(f"error: {error}", file=sys.stderr)
                status, has_device = 1, True
    if not has_device:
        packed = (contents[kernel].candidates for kernel in kernels)
        targets = sorted({candidate.target for each in packed for candidate in each})
        raise BuildError(f"this machine runs none of the kit's targets: {', '.join(targets)}")
    return status


def main(folder: str, words: Sequence[str]) -> int:
    """`folder` holds the kit, unpacked."""
    if {"-h", "--help"} & set(words):
        print(_USAGE.format(os.path.basename(sys.argv[0])))
        return 0
    try:
        return _run(folder, words)
    except KeyboardInterrupt:
        print("interrupted; what was measured is kept", file=sys.stderr)
        return 130
    except BuildError as error:
        print(f"error: {error}", file=sys.stderr)
    except OSError as error:
        print(f"error: {describe_os_error(error)}", file=sys.stderr)
    return 2
