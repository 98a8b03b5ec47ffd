"""What verification asks of an emulator. A kit imports this, and has nothing but NumPy."""

import abc
import mmap
from collections.abc import Sequence
from typing import Generic, NamedTuple, TypeVar

from kernmill_runtime.device import Device

StandInSettings = TypeVar("StandInSettings", covariant=True)
StandInPaths = TypeVar("StandInPaths", covariant=True)


class StandInRequest(NamedTuple, Generic[StandInSettings, StandInPaths]):
    """What a worker gives the function that opens a stand-in."""

    settings: StandInSettings
    local_paths: StandInPaths
    source: str  # the variant's first rendered source
    needs: frozenset[str]  # what the stand-in has to say that it provides
    timeout: float


class Emulator(Device, abc.ABC):
    """A stand-in that runs a CPU's binary in another process, and so gets a CPU's checks.

    If that process ends, any of its methods raises KernelEndedError.
    """

    @abc.abstractmethod
    def allocate(self, size: int, guard: int) -> tuple[mmap.mmap, int]:
        """Whole pages, and their address for a kernel, where `guard` bytes on each side fault."""

    @abc.abstractmethod
    def flushes_to_zero(self) -> bool: ...

    @abc.abstractmethod
    def rounds_to_nearest(self) -> bool: ...

    @abc.abstractmethod
    def close(self) -> None: ...


class Extent(NamedTuple):
    name: str
    address: int
    size: int
    is_writable: bool


class GpuEmulator(Device):
    """A stand-in that checks each access of a kernel against the tensors of its call."""

    tensors: Sequence[Extent] = ()
