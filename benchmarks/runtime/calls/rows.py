"""What the groups of this benchmark have in common: their input, and the rows that they time."""

import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from kernmill.timing.interleaved_timing import time_all
from kernmill.timing.timer import Sampler


class AbsentError(Exception):
    """Something that a group needs is not here. The group is skipped, with this message."""


class Setup(NamedTuple):
    device: str  # "CPU" or "GPU"
    bundle: Path | None  # one whose matmul runs on the device
    folder: Path  # for the group's own files

    @property
    def is_gpu(self) -> bool:
        return self.device == "GPU"

    def library_bundle(self) -> Path:
        if not self.bundle:
            raise AbsentError(f"no bundle has a matmul for the {self.device}; pass --bundle")
        return self.bundle


class Row(NamedTuple):
    interface: str
    call: str
    ours: Sampler
    peer_name: str = ""
    peer: Sampler | None = None
    rounds: int = 9

    def measure(self) -> list[str]:
        """The cells of its line in the table."""
        samplers = [self.ours, self.peer] if self.peer else [self.ours]
        ours, *peer = (each.seconds for each in time_all(samplers, self.rounds))
        compared = [_microseconds(peer[0]), f"{ours / peer[0]:.2f}"] if peer else ["", ""]
        return [self.interface, self.call, _microseconds(ours), self.peer_name, *compared]


def _microseconds(seconds: float) -> str:
    value = seconds * 1e6
    return f"{value:,.{2 if value < 10 else 1 if value < 100 else 0}f}"


def batch_sampler(
    function: Callable[..., Any], batches: Iterator[Sequence[Any]], wait: Callable[[Any], object]
) -> Sampler:
    """A sample makes one call for each pair of a batch, and then waits for the last result."""

    def sample() -> float:
        batch = next(batches)
        result = batch[-1][0]
        wait(result)
        start = time.perf_counter()
        for a, b in batch:
            result = function(a, b)
        wait(result)
        return (time.perf_counter() - start) / len(batch)

    return sample
