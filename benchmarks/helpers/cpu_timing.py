"""Times calls on the CPU with kernmill.timing."""

import timeit
from collections.abc import Callable, Sequence
from typing import Any

from kernmill.timing.cpu import CpuTimer
from kernmill.timing.interleaved_timing import time_all
from kernmill.timing.timer import Sampler, TimedCall

Call = Callable[[], object]


def seconds_on_cpu(calls: Sequence[Call], rounds: int = 9) -> list[float]:
    """Each call has one copy of its arguments, so caches are warm for the kernel and its peers."""
    for call in calls:  # a library may compile or start its threads at the first call
        call()
    timer = CpuTimer()
    samplers = [timer.isolated_sampler([TimedCall(call)]) for call in calls]
    return [timing.seconds for timing in time_all(samplers, rounds)]


def statement_sampler(
    statement: str, names: dict[str, Any], calls: int, setup: str = "pass"
) -> Sampler:
    """For calls so short that a Python function around them would show in their time."""
    timer = timeit.Timer(statement, setup, globals=names)
    return lambda: timer.timeit(calls) / calls
