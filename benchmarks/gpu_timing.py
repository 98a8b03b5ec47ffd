"""Times calls on a GPU in turn, and prints them as Markdown tables."""

import math
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch

T = TypeVar("T")
Call = Callable[..., Any]

ROUNDS = 9
_SAMPLE_SECONDS = 2e-3
_LEAST_CALLS, _MOST_CALLS = 3, 40
_MOST_SETS = 40
_MOST_CYCLES_PER_SECOND = 2e9


def input_sets(make: Callable[[], Sequence[T]]) -> list[Sequence[T]]:
    """Arguments for so many calls in turn that none finds its own in L2."""
    first = make()
    size = sum(getattr(each, "nbytes", 0) for each in first)
    wanted = math.ceil(2.5 * torch.cuda.get_device_properties().L2_cache_size / max(size, 1))
    return [first, *(make() for _ in range(min(wanted, _MOST_SETS) - 1))]


def _sample(
    call: Call, sets: Sequence[Sequence[Any]], count: int, head_start: float
) -> tuple[float, float]:
    """The seconds of a call on the device, and on the host. The GPU is held up until all calls are
    queued, so that Python's speed does not show in the first."""
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda._sleep(int(head_start * _MOST_CYCLES_PER_SECOND))
    call(*sets[-1])
    start.record()
    began = time.perf_counter()
    for turn in range(count):
        call(*sets[turn % len(sets)])
    on_the_host = time.perf_counter() - began
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / 1e3 / count, on_the_host / count


def race(calls: Sequence[Call], sets: Sequence[Sequence[Any]]) -> list[float]:
    """The median seconds of each of the calls between device events. They take turns, forwards and
    backwards, so that the card's changing clock favours none."""
    for call in calls:
        call(*sets[0])
    on_device, on_host = zip(*(_sample(call, sets, 4, 1e-4) for call in calls), strict=True)
    count = min(max(round(_SAMPLE_SECONDS / min(on_device)), _LEAST_CALLS), _MOST_CALLS)
    head_start = 1.5 * max(on_host) * (count + 2)
    samples: list[list[float]] = [[] for _ in calls]
    for number in range(ROUNDS):
        for which in range(len(calls))[:: (-1) ** number]:
            samples[which].append(_sample(calls[which], sets, count, head_start)[0])
    return [statistics.median(each) for each in samples]


def check(got: Any, wanted: Any, most_error: float) -> None:
    """No figure is printed for a wrong result."""
    error = float((got.double() - wanted).norm() / wanted.double().norm())
    if not error <= most_error:
        raise SystemExit(f"a result has the relative error {error:.2g}, and not {most_error}")


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def print_head(title: str, *columns: str) -> None:
    print(f"\n### {title}, on an {torch.cuda.get_device_name()}\n")
    print_row(*columns)
    print("|---|" + "--:|" * len(columns[1:]))


class Table:
    """Its last column is the ratio: the peer's time over ours."""

    def __init__(self, title: str, *columns: str) -> None:
        self._ratios: list[float] = []
        print_head(title, *columns, "ratio")

    def add(self, *cells: object, ratio: float) -> None:
        self._ratios.append(ratio)
        print_row(*cells, f"{ratio:.2f}")

    def close(self) -> list[float]:
        """Returns the ratios."""
        print(f"\n{summary(self._ratios)}", flush=True)
        return self._ratios


def summary(ratios: Sequence[float]) -> str:
    mean, losses = statistics.geometric_mean(ratios), sum(round(each, 2) < 1 for each in ratios)
    return (
        f"Geometric mean {mean:.2f}, lowest {min(ratios):.2f}; behind on {losses} of {len(ratios)}."
    )
