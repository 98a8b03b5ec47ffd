"""The interfaces between verification and emulators. Kits import it, so it loads no backend."""

import abc
import mmap
from collections.abc import Hashable, Mapping, Sequence
from typing import Generic, NamedTuple, TypeVar

from kernmill_runtime.device import Device

from ..samples.sample import Argument

StandInSettings = TypeVar("StandInSettings", covariant=True)
StandInPaths = TypeVar("StandInPaths", covariant=True)


class StandInRequest(NamedTuple, Generic[StandInSettings, StandInPaths]):
    """What a worker gives the function that opens a stand-in."""

    settings: StandInSettings
    local_paths: StandInPaths
    source: str  # the variant's first rendered source
    needs: frozenset[str]  # the device features that the stand-in must report
    timeout: float


class Emulator(Device, abc.ABC):
    """A stand-in that runs a CPU binary in another process, and gets all of a CPU's checks.

    If that process ends, each method raises KernelEndedError.
    """

    @abc.abstractmethod
    def allocate(self, size: int, guard: int) -> tuple[mmap.mmap, int]:
        """Returns whole pages and their guest address. `guard` bytes on each side fault."""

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
    steps: int | None = None  # the loads and stores of all launches so far, if it counts them

    def unreached_lines(self) -> list[str]:
        """The "file:line" of each statement that has not run so far, if it records them."""
        return []

    def lds_cycles(self) -> dict[str, dict[str, int]]:
        """The cycles of the `reads` and `writes` of shared memory so far, if it counts them."""
        return {}


class StepLimits(NamedTuple):
    """Limits on the loads and stores of a launch, which are the same on every machine."""

    to_start: int  # after these, no further program starts, apart from the first and the last
    to_finish: int  # after these, the launch is given up with a StandInLimitError


class SampleInterpreter(GpuEmulator, abc.ABC):
    """A stand-in that runs a captured function. Its `tensors` are the buffers of a sample."""

    @abc.abstractmethod
    def run(
        self,
        texts: Mapping[str, str],
        arguments: Mapping[str, Argument],
        grid: Sequence[int],
        steps: StepLimits,
    ) -> bool:
        """Runs the specialization `texts`. Returns False if `steps` left some programs out."""

    @abc.abstractmethod
    def identity(self, texts: Mapping[str, str]) -> Hashable:
        """Equal for specializations that it runs alike, such as with another `num_warps`."""
