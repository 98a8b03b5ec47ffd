"""What the timers of a CPU and of a GPU have in common."""

import abc
from collections.abc import Callable, Sequence
from typing import NamedTuple

Sampler = Callable[[], float]  # takes one measurement, and returns the seconds of one call

SAMPLE_SECONDS = 5e-4  # a sample repeats a shorter call for about this long


class TimedCall(NamedTuple):
    """A function that is bound to one copy of its arguments."""

    run: Callable[[], object]
    restore: Callable[[], object] | None = None  # resets the tensors that `run` updates; not timed


class Timer(abc.ABC):
    @abc.abstractmethod
    def copies_needed(self, nbytes: int) -> int:
        """How many copies of arguments of this size keep a call from finding its own in a cache."""

    @abc.abstractmethod
    def sampler(self, calls: Sequence[TimedCall]) -> Sampler:
        """Warms up one function, given as a call for each copy of its arguments."""

    def isolated_sampler(self, calls: Sequence[TimedCall]) -> Sampler:
        """A sampler to compare with those of other libraries, which have threads of their own."""
        return self.sampler(calls)

    @abc.abstractmethod
    def copy_rate(self) -> float:
        """The GB/s of a large copy, reads and writes together. It is the slope of a roofline."""
