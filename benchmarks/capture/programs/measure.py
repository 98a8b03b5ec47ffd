"""Measures a program on request: `python measure.py MODULE [ARGUMENT]`.

Each line of input is a JSON list of a method of `Measurer` and its arguments. Each answer is one
line of JSON. The same script runs under Triton's JIT and when it is served.
"""

import contextlib
import functools
import importlib
import json
import os
import statistics
import sys
import time
import traceback
from collections.abc import Callable
from typing import Any
from unittest import mock

import torch
import triton

_PROFILED_STEPS = 20
_ROUNDS, _LAUNCHES = 7, 50  # few enough launches that the GPU's queue never fills


def _wait() -> None:
    if torch.cuda.is_available():
        torch.cuda.synchronize()


def _seconds(call: Callable[[], object]) -> float:
    _wait()
    start = time.perf_counter()
    call()
    _wait()
    return time.perf_counter() - start


def _layers(kernel: Any) -> list[Any]:
    is_decorator = isinstance(kernel, triton.runtime.Autotuner | triton.runtime.Heuristics)
    return [kernel, *_layers(kernel.fn)] if is_decorator else [kernel]


def _kind(kernel: Any) -> str:
    if any(isinstance(each, triton.runtime.Heuristics) for each in _layers(kernel)):
        return "heuristics"
    return "autotune" if len(_layers(kernel)) > 1 else "plain"


class Measurer:
    def __init__(self, module: str, *arguments: str) -> None:
        program = importlib.import_module(module)
        self._length = program.LENGTH
        self._make_step = functools.partial(program.make_step, *arguments)

    def ready(self) -> None:
        """Answers once the imports are done."""

    def first_step(self, scale: float, path: str) -> float:
        """Times a step at a multiple of the usual length, and saves its results."""
        step, results = self._make_step(int(scale * self._length)), dict[str, Any]()
        seconds = _seconds(lambda: results.update(step()))
        torch.save({name: each.cpu() for name, each in results.items()}, path)
        return seconds

    def _launches(self) -> list[tuple[Any, Any, Any, Any]]:
        """Each launch of one step, as the kernel, its grid and its arguments."""
        launches, original = [], triton.KernelInterface.__getitem__

        def recording(kernel: Any, grid: Any) -> Any:
            def launch(*args: Any, **kwargs: Any) -> Any:
                launches.append((kernel, grid, args, kwargs))
                return original(kernel, grid)(*args, **kwargs)

            return launch

        with mock.patch.object(triton.KernelInterface, "__getitem__", recording):
            self._make_step(self._length)()
        return launches

    def host_times(self) -> dict[str, float]:
        """For each kind of decorator, the median over the functions of a launch's microseconds."""
        times: dict[str, list[float]] = {}
        for kernel, grid, args, kwargs in {id(each[0]): each for each in self._launches()}.values():
            rounds = []
            for _ in range(_ROUNDS):
                _wait()
                start = time.perf_counter()
                for _ in range(_LAUNCHES):
                    kernel[grid](*args, **kwargs)
                rounds.append((time.perf_counter() - start) / _LAUNCHES * 1e6)
            times.setdefault(_kind(kernel), []).append(min(rounds))
        return {kind: statistics.median(each) for kind, each in times.items()}

    def device_times(self) -> dict[str, float]:
        """For each Triton function, the median over steps of its microseconds on the GPU."""
        names = {_layers(kernel)[-1].__name__ for kernel, *_ in self._launches()}
        step = self._make_step(self._length)
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            for _ in range(_PROFILED_STEPS):
                _seconds(step)
        events = sorted(profile.events(), key=lambda event: event.time_range.start)
        times = {}
        for name in sorted(names):
            own = [event.time_range.elapsed_us() for event in events if event.name == name]
            if not (count := len(own) // _PROFILED_STEPS):
                raise RuntimeError(f"the profiler saw {len(own)} launches of {name}")
            times[name] = sum(statistics.median(own[at::count]) for at in range(count))
        return times

    def compare(self, path: str, other: str) -> dict[str, float]:
        """The norm of each result's difference, as a share of its own norm."""
        ours, theirs = torch.load(path), torch.load(other)
        return {
            name: float((ours[name].double() - each.double()).norm() / each.double().norm())
            for name, each in theirs.items()
        }


def main() -> None:
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # whatever the program prints goes to the log
    measurer = Measurer(*sys.argv[1:])
    for line in sys.stdin:
        method, *arguments = json.loads(line)
        try:
            answer = {"value": getattr(measurer, method)(*arguments)}
        except Exception:
            answer = {"error": traceback.format_exc()}
        with contextlib.suppress(BrokenPipeError):
            print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    main()
