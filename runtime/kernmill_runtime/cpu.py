"""The CPU as a device: how a shared library is loaded, and its entry called."""

import ctypes
import functools
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .device import Binary, Device, Frames, Launch, Launcher
from .errors import BundleError, DeviceError, UnfitBinaryError
from .features import X86_FEATURES, X86_LEVELS, first_core, provided
from .forks import cached_property
from .mounts import explain_noexec
from .native import extension
from .openmp import OpenMp, libraries_of

__all__ = ["THROWN", "X86_FEATURES", "X86_LEVELS", "Cpu", "cpu", "status_error"]

THROWN = 1000  # plus the launch's number: the status of an entry that caught a C++ exception
THREW = "the kernel threw an exception"
_ASK_FOR_TILES = (158, 0x1023, 18)  # arch_prctl(ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA)


def status_error(status: int, entries: Mapping[int, Callable[[None], int]]) -> DeviceError:
    """`entries` are keyed by launch number. An entry that caught a C++ exception returns its text
    when called with NULL, one byte for each call, and only on the same thread."""
    if entry := entries.get(status - THROWN):
        text = bytes(iter(lambda: entry(None), 0)).decode(errors="replace")
        return DeviceError(f"{THREW}: {text}")
    return DeviceError(f"the kernel ended with status {status}")


class _CpuLauncher:
    def __init__(self, entry: Any, launch: Launch, openmp: Sequence[OpenMp]) -> None:
        self.handle = ctypes.cast(entry, ctypes.c_void_p).value
        self.by_launch = {launch.number: entry}
        self._entry = entry
        self._frames = Frames(launch.types)
        self.leading_constants: list[Any] = []  # what `handle` takes before the launch's parameters
        for library in (each for each in openmp if each.needs_wrapper):
            self._entry = functools.partial(library.call, self._entry)
            if extension:
                self.leading_constants[:0] = ctypes.addressof(library.settings), self.handle
                self.handle = extension.openmp_wrapper()

    def __call__(self, values: list[Any], stream: int) -> None:
        frame = self._frames.take(values)
        status = self._entry(frame[0])
        self._frames.release(frame)
        if status:
            raise status_error(status, self.by_launch)


@functools.cache
def _may_use_amx() -> bool:
    """Linux treats AMX instructions as illegal until the process has asked for permission."""
    return sys.platform != "linux" or not ctypes.CDLL(None).syscall(*_ASK_FOR_TILES)


class Cpu(Device):
    name = "cpu"

    def __init__(self) -> None:
        self._provided = provided()
        self.provides = frozenset({sys.platform, *self._provided})

    @cached_property
    def model(self) -> str:
        fields = first_core()
        name = fields.get("model name") or " ".join(
            fields[key] for key in ("CPU implementer", "CPU part") if key in fields
        )
        if "cpu family" in fields and not any(map(str.isdigit, name)):  # as in many clouds
            name += f" family {fields['cpu family']} model {fields.get('model')}"
        return " ".join(name.split()) or os.uname().machine

    @property
    def architecture(self) -> str:
        return self._provided[-1]

    def launcher(self, binary: Binary, launch: Launch) -> Launcher:
        if any(need.startswith("amx") for need in launch.needs) and not _may_use_amx():
            raise UnfitBinaryError("the system does not let this process use AMX")
        try:
            library, openmp = binary.load(self, _open_library)
            return _CpuLauncher(getattr(library, launch.symbol), launch, openmp)
        except AttributeError as error:
            raise BundleError(f"the manifest does not fit its binary: {error}") from None


def _open_library(path: str, content: bytes) -> tuple[ctypes.CDLL, list[OpenMp]]:
    try:
        library = ctypes.CDLL(path, mode=os.RTLD_LOCAL | os.RTLD_NOW)
    except OSError as error:
        if not os.path.exists(path):
            raise FileNotFoundError(path) from None
        raise BundleError(f"cannot load a kernel: {explain_noexec(path) or error}") from None
    openmp = libraries_of(library)
    for each in openmp:
        each.apply_quota()
    return library, openmp


_CPU: dict[None, Cpu] = {}


def cpu() -> Cpu:
    """The one Cpu object, even if several threads ask for it at the same time."""
    return _CPU.get(None) or _CPU.setdefault(None, Cpu())
