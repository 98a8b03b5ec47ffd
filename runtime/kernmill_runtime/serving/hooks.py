"""Replaces the methods through which Triton launches, for as long as any bundle is served."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from types import MethodType
from typing import Any

from triton.runtime.autotuner import Autotuner, Heuristics
from triton.runtime.jit import JITFunction, KernelInterface, MockTensor

from ..dynamo import is_dynamo_tracing, keep_dynamo_out
from ..forks import import_module
from .gpus import postpone_compiling_utilities
from .identity import innermost, is_from_torch_compile
from .plans import Planner
from .startup import when_imported
from .wrapped_autotuners import current

# Each wheel has a copy of the runtime. They share the first one's hooks through this attribute.
_SHARED = "_kernmill_hooks"


@functools.cache
def _corrected(run: Any) -> Any:
    """Triton's interpreter, with the corrections that capture uses if kernmill is installed."""
    found = import_module("importlib.metadata").entry_points(group="kernmill_runtime.interpreter")
    return next((functools.partial(each.load(), run) for each in found), run)


class _LeftToTriton(threading.local):
    function: Any = None  # whose miss this thread is passing on


class Hooks:
    def __init__(self) -> None:
        self.servers: list[Any] = []  # the latest first
        self._planners: dict[int, Planner] = {}  # by the id of the object, which they keep alive
        self._launches: dict[int, Any] = {}  # what `kernel[grid]` calls: a planner's `launch`
        self.tuning_keys: set[object] = set()  # those that each autotuner has had
        self._left = _LeftToTriton()
        self._runs: dict[type, Any] = {}  # Triton's
        self._replaced: list[tuple[type, str, Any, Any]] = []
        self._replace(KernelInterface, "__getitem__", self._new_getitem)
        self._replace(Autotuner, "warmup", self._new_warmup)
        for kind in (JITFunction, Autotuner, Heuristics):
            self._replace_run(kind, kind.run)
        entries = [Planner.launch, *(replacement for *_, replacement in self._replaced)]
        self._cancels = [
            when_imported("triton.runtime.interpreter", self._replace_interpreter),
            when_imported("torch._dynamo", lambda: keep_dynamo_out(*entries)),
        ]

    def _replace(self, kind: type, name: str, make: Callable[[Any], Any]) -> None:
        original = vars(kind)[name]
        replacement = make(original)
        self._replaced.append((kind, name, original, replacement))
        setattr(kind, name, replacement)

    def _replace_run(self, kind: type, run: Any) -> None:
        self._runs[kind] = run
        self._replace(kind, "run", lambda original: self._new_run(run))

    def _replace_interpreter(self) -> None:
        from triton.runtime.interpreter import InterpretedFunction

        run = InterpretedFunction.run
        self._replace_run(
            InterpretedFunction, lambda *args, **named: _corrected(run)(*args, **named)
        )

    def add_server(self, server: Any) -> None:
        self._set_servers([server, *self.servers])

    def remove_server(self, server: Any) -> None:
        self._set_servers([each for each in self.servers if each is not server])
        if self.servers:
            return
        for cancel in self._cancels:
            cancel()
        for kind, name, original, replacement in self._replaced:
            if vars(kind)[name] is replacement:  # else someone wrapped ours, which now passes on
                setattr(kind, name, original)
        delattr(KernelInterface, _SHARED)
        self._launches.clear()
        self._planners.clear()

    def _set_servers(self, servers: list[Any]) -> None:
        self.servers = servers
        for planner in {
            *self._planners.values(),
            *(f.__self__ for f in [*self._launches.values()]),
        }:
            planner.reset()

    def has_own_run(self, layer: Any) -> bool:
        """Whether a subclass or the program gave it a `run`, which must then be called."""
        run = getattr(layer.run, "__func__", None)
        return not any(run is replacement for *_, replacement in self._replaced)

    def triton_run(self, layer: Any) -> Any:
        return next(run for kind, run in self._runs.items() if isinstance(layer, kind))

    @contextlib.contextmanager
    def left_to_triton(self, function: Any) -> Iterator[None]:
        before, self._left.function = self._left.function, function
        try:
            yield
        finally:
            self._left.function = before

    def planner_of(self, kernel: Any) -> Any:
        """None for what is not served: torch.compile's kernels, and objects of unknown kinds."""
        if not (planner := self._planners.get(id(kernel))):
            function = innermost(kernel) if self.servers else None
            if function is None or is_from_torch_compile(function):
                return None
            planner = self._planners.setdefault(id(kernel), Planner(kernel, self, is_in_run=True))
        return planner

    def _new_getitem(self, original: Any) -> Any:
        launches = self._launches

        def getitem(kernel: Any, grid: Any) -> Any:
            if is_dynamo_tracing() or grid is None:
                return original(kernel, grid)
            if not (launch := launches.get(id(kernel))):
                has_own_run = self.has_own_run(kernel)
                if (has_own_run and not isinstance(kernel, Autotuner)) or not self.planner_of(
                    kernel
                ):
                    return original(kernel, grid)
                planner = Planner(kernel, self, False) if has_own_run else self.planner_of(kernel)
                launch = launches[id(kernel)] = planner.launch
            return MethodType(launch, grid)

        return getitem

    def _new_run(self, original: Any) -> Any:
        planners, left = self._planners, self._left

        def run(kernel: Any, /, *args: Any, grid: Any, warmup: bool = False, **kwargs: Any) -> Any:
            if not is_dynamo_tracing():
                planner = planners.get(id(kernel)) or self.planner_of(kernel)
                if planner and planner.function is not left.function:
                    if current.watch and not warmup:
                        return current.watch.launch(planner, args, kwargs, grid)
                    plan, values = planner.find(args, kwargs, grid, warmup)
                    return (plan.warm_up if warmup else plan.launch)(grid, values)
            return original(kernel, *args, grid=grid, warmup=warmup, **kwargs)

        return run

    def _new_warmup(self, original: Any) -> Any:
        def warmup(autotuner: Any, /, *args: Any, grid: Any, **kwargs: Any) -> Any:
            """Triton compiles every config. If the launch is served, only its config is loaded."""
            if planner := self.planner_of(autotuner):
                mocked = tuple(map(MockTensor.wrap_dtype, args))
                plan, values = planner.find(mocked, kwargs, grid, True)
                if plan.is_hit:
                    return [plan.warm_up(grid, values)]
            return original(autotuner, *args, grid=grid, **kwargs)

        return warmup


def add_server(server: Any) -> Any:
    postpone_compiling_utilities()
    if not (hooks := getattr(KernelInterface, _SHARED, None)):
        setattr(KernelInterface, _SHARED, hooks := Hooks())
    hooks.add_server(server)
    return hooks
