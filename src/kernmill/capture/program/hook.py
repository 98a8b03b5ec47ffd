"""Wraps the methods through which every launch of a Triton function passes."""

import functools
import math
import os
import sys
import threading
from collections.abc import Callable, Sequence
from importlib.machinery import PathFinder
from typing import Any

from triton import JITFunction
from triton.compiler import CompiledKernel
from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime.autotuner import Autotuner
from triton.runtime.errors import OutOfResources, PTXASError

from kernmill_runtime.serving.identity import innermost, is_from_torch_compile
from kernmill_runtime.serving.startup import when_imported

from ...cache.serialization import from_json
from ..observations import RunSettings
from . import interpreter
from .calls import Call, Probed, Tuning, call_below, current
from .recorder import Recorder

_autotuner_locks: dict[int, threading.RLock] = {}
os.register_at_fork(after_in_child=_autotuner_locks.clear)


def _is_valid(call: Call) -> bool:
    """Whether it compiles and fits the device. It launches nothing."""
    if not isinstance(call.function, JITFunction):
        return interpreter.meets_static_assertions(call)
    try:
        kernel = call.function.run(*call.args, grid=call.grid, warmup=True, **call.kwargs)
        if isinstance(kernel, CompiledKernel):
            kernel._init_handles()
    except (CompileTimeAssertionFailure, OutOfResources, PTXASError):
        return False
    return True


def _skip_autotuning() -> None:
    """The first valid config wins. Triton still prunes, calls hooks and applies reset_to_zero."""
    run = Autotuner.run

    @functools.wraps(run)
    def run_autotuner(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        outer, current.tuning = current.tuning, Tuning(self, innermost(self), args, kwargs)
        try:
            # An autotuner keeps a launch's arguments in itself, so it gets one thread at a time.
            with _autotuner_locks.setdefault(id(self), threading.RLock()):
                return run(self, *args, **kwargs)
        finally:
            current.tuning = outer

    def bench(self: Any, /, *args: Any, config: Any, **kwargs: Any) -> list[float]:
        # A subclass with a `run` of its own has no Tuning, and compiles every config.
        tuning = current.tuning or Tuning(self, innermost(self), args, kwargs)
        if tuning.has_winner or not _is_valid(call_below(self, args, kwargs, config)):
            return [math.inf] * 3
        tuning.has_winner = True
        return [0.0] * 3

    def skip_disk_cache(self: Any, key: Any, configs: Any, benchmark: Callable[[], None]) -> bool:
        benchmark()  # these timings must not reach the cache, where later runs would trust them
        return False

    Autotuner.run, Autotuner._bench = run_autotuner, bench
    Autotuner.check_disk_cache = skip_disk_cache


def _watch(kind: Any, recorder: Recorder, launch: Callable[[Any, Call], Any]) -> None:
    run = kind.run
    bound_launch = functools.partial(launch, run)

    @functools.wraps(run)
    def run_function(self: Any, /, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
        call = Call(self, args, kwargs, grid)
        if current.probed is self:
            raise Probed(call)
        if warmup:
            return run(self, *args, grid=grid, warmup=True, **kwargs)
        if is_from_torch_compile(self):
            recorder.count_compiled(self)
            return run(self, *args, grid=grid, warmup=False, **kwargs)
        return recorder.record(call, bound_launch)

    kind.run = run_function


def _launch_as_triton_does(run: Any, call: Call) -> Any:
    return run(call.function, *call.args, grid=call.grid, warmup=False, **call.kwargs)


class _BorrowedDtypes:
    """Finds kernmill's ml_dtypes, which its interpreter needs, for a Python that has none."""

    def __init__(self, folders: Sequence[str]) -> None:
        self._folders = folders

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        is_wanted = name == "ml_dtypes" and "kernmill.backends.triton" in sys.modules
        return PathFinder.find_spec(name, self._folders) if is_wanted else None


def _watch_interpreter(recorder: Recorder) -> None:
    from triton.runtime.interpreter import InterpretedFunction

    def launch(run: Any, call: Call) -> None:
        if interpreter.missing_package():
            _launch_as_triton_does(run, call)
        else:
            interpreter.launch(call)

    _watch(InterpretedFunction, recorder, launch)


def _count_torch_compile(recorder: Recorder) -> None:
    from torch._inductor.runtime import triton_heuristics

    # It may still be loading, if it was what imported Triton. Then it has no class yet.
    kind = getattr(triton_heuristics, "CachingAutotuner", None)
    if kind is None:
        return
    run = kind.run

    @functools.wraps(run)
    def run_generated(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        recorder.count_compiled(self)
        return run(self, *args, **kwargs)

    kind.run = run_generated


def _note_direct_launches(recorder: Recorder) -> None:
    with_grid = CompiledKernel.__getitem__

    def with_noted_grid(self: Any, grid: Any) -> Any:
        recorder.note(
            self.name,
            "launches of its compiled kernel, as `warmup` returns it, are not captured; "
            "launch the function itself",
        )
        return with_grid(self, grid)

    CompiledKernel.__getitem__ = with_noted_grid


def install(settings: Any) -> None:
    recorder = Recorder(run := from_json(RunSettings, settings))
    sys.meta_path.append(_BorrowedDtypes(run.installed))
    _skip_autotuning()
    _watch(JITFunction, recorder, _launch_as_triton_does)
    _note_direct_launches(recorder)
    when_imported("triton.runtime.interpreter", lambda: _watch_interpreter(recorder))
    when_imported(
        "torch._inductor.runtime.triton_heuristics", lambda: _count_torch_compile(recorder)
    )
