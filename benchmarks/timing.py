"""Times calls on the CPU in turns, and prints tables of them."""

import gc
import itertools
import math
import operator
import statistics
import time
from collections.abc import Callable, Iterable, Sequence

Call = Callable[[], object]

TURNS = 9
_TURN_SECONDS = 0.008
_SAMPLE_SECONDS = 50e-6  # shorter calls are timed in groups
_NAP_SECONDS = 0.005
_MAX_NAPS = 60


def _wait_for_spinning_threads() -> None:
    """A library's threads spin for a while after its call, and would slow the next one's."""
    for _ in range(_MAX_NAPS):
        used = time.process_time()
        time.sleep(_NAP_SECONDS)
        if time.process_time() - used < _NAP_SECONDS / 10:
            return


def _time_group(call: Call, count: int) -> float:
    start = time.perf_counter()
    for _ in itertools.repeat(None, count):
        call()
    return (time.perf_counter() - start) / count


def _take_turn(call: Call) -> float:
    """The first call warms the caches and wakes the threads, unless it is too long to care."""
    first = _time_group(call, 1)
    if first > 8 * _TURN_SECONDS:
        return first
    samples, end = [_time_group(call, 1)], time.perf_counter() + _TURN_SECONDS
    while time.perf_counter() < end:
        samples.append(_time_group(call, math.ceil(_SAMPLE_SECONDS / samples[-1])))
    return statistics.median(samples)


def seconds_in_turns(calls: Sequence[Call], turns: int = TURNS) -> list[float]:
    """Each call's median. They take turns, and are compared round by round, since a busy
    neighbour comes and goes."""
    times: list[list[float]] = [[] for _ in calls]
    gc.disable()
    try:
        for turn, step in itertools.product(range(turns), range(len(calls))):
            index = (turn + step) % len(calls)
            _wait_for_spinning_threads()
            times[index].append(_take_turn(calls[index]))
    finally:
        gc.enable()
    paces = [statistics.geometric_mean(each) for each in zip(*times, strict=True)]
    usual = statistics.median(paces)
    return [usual * statistics.median(map(operator.truediv, each, paces)) for each in times]


def print_head(title: str, columns: Sequence[str]) -> None:
    print(f"\n{title}\n")
    print_row(columns)
    print("|---" * len(columns) + "|")


def print_row(cells: Iterable[object]) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_summary(ratios: Sequence[float]) -> None:
    mean = statistics.geometric_mean(ratios)
    print(f"\ngeometric mean {mean:.2f}, lowest {min(ratios):.2f}, highest {max(ratios):.2f}")
