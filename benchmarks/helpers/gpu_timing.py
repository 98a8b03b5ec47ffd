"""Checks and times calls on a GPU, with torch's tensors and kernmill.timing."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch

from kernmill.timing.gpu import open_gpu_timer
from kernmill.timing.interleaved_timing import time_all
from kernmill_runtime.cuda import gpu

T = TypeVar("T")
Call = Callable[..., Any]

_ROUNDS = 9
_SAMPLE_SECONDS = 2e-3
_MIN_CALLS, _MAX_CALLS = 3, 40  # in one sample


def input_sets(make: Callable[[], Sequence[T]]) -> list[Sequence[T]]:
    """Enough sets of arguments that a call does not find its own in L2 when they rotate."""
    first = make()
    size = sum(getattr(each, "nbytes", 0) for each in first)
    wanted = math.ceil(2.5 * torch.cuda.get_device_properties().L2_cache_size / max(size, 1))
    return [first, *(make() for _ in range(min(wanted, _MAX_CALLS) - 1))]


def seconds_on_gpu(calls: Sequence[Call], sets: Sequence[Sequence[Any]]) -> list[float]:
    """The device's time for each of the calls, when it runs back to back on rotating arguments."""
    runs = [[functools.partial(call, *arguments) for arguments in sets] for call in calls]
    with open_gpu_timer(gpu(torch.cuda.current_device())) as timer:
        shortest = min(timer.back_to_back_sampler(each, _MIN_CALLS)() for each in runs)
        count = min(max(round(_SAMPLE_SECONDS / shortest), _MIN_CALLS), _MAX_CALLS)
        samplers = [timer.back_to_back_sampler(each, count) for each in runs]
        return [timing.seconds for timing in time_all(samplers, _ROUNDS)]


def check(got: Any, wanted: Any, max_error: float) -> None:
    """Ends the run, so that no figure is printed for a wrong result."""
    error = float((got.double() - wanted).norm() / wanted.double().norm())
    if not error <= max_error:
        raise SystemExit(f"a result has the relative error {error:.2g}; {max_error} is allowed")
