"""Performance counters and the KERNMILL_DEBUG log. With either, calls bypass the C extension."""

import collections
import operator
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

from .call import Call
from .debug import log
from .device import Device
from .errors import ExpressionError
from .expressions import parse
from .forks import Lock
from .variant import Plan

_MAX_PENDING = 1024


class _Totals(NamedTuple):
    calls: int = 0
    flops: float = 0  # by the config's `flops`
    bytes: int = 0  # each tensor once, and an update twice
    seconds: float = 0.0  # from the first launch of a call to the end of its last


class Counters(_Totals):
    """Unpacks as calls, flops, bytes and seconds. `copied` is read by name."""

    copied: int = 0  # bytes that went through temporary copies, an update's twice

    def __repr__(self) -> str:
        return f"{super().__repr__().removesuffix(')')}, copied={self.copied})"


class _Interval(NamedTuple):
    """The time between two events on a GPU's stream."""

    gpu: Any
    start: int
    stop: int

    def seconds(self) -> float:
        with self.gpu.current() as cuda:
            cuda.call("cuEventSynchronize", self.stop)
            milliseconds = cuda.get("cuEventElapsedTime", self.start, self.stop)
            for event in (self.start, self.stop):
                cuda.call("cuEventDestroy_v2", event)
        return float(milliseconds) / 1e3


def _timed(plan: Plan, device: Any, values: Mapping[str, Any], stream: int) -> float | _Interval:
    if device.is_host or device.is_capturing(stream):
        started = time.perf_counter()
        plan.run(device, values, stream)
        return time.perf_counter() - started if device.is_host else 0.0  # a capture runs nothing
    start, stop = (device.driver.get("cuEventCreate", 0) for _ in range(2))
    device.driver.call("cuEventRecord", start, stream)
    plan.run(device, values, stream)
    device.driver.call("cuEventRecord", stop, stream)
    return _Interval(device, start, stop)


class CallMonitor:
    def __init__(self, kernel: str, flops: str | None, level: int) -> None:
        self._kernel = kernel
        self._flops = flops
        self._level = level
        self._totals = _Totals()
        self._copied = 0
        self._pending: collections.deque[_Interval] = collections.deque()
        self._lock = Lock()

    def _add(self, *amounts: Any) -> None:
        self._totals = _Totals(*map(operator.add, self._totals, _Totals(*amounts)))

    def _collect_intervals(self, keep: int) -> None:
        while len(self._pending) > keep:
            self._add(0, 0, 0, self._pending.popleft().seconds())

    def read(self, reset: bool = False) -> Counters:
        with self._lock:
            self._collect_intervals(0)
            totals = Counters(*self._totals)
            totals.copied = self._copied
            if reset:
                self._totals, self._copied = _Totals(), 0
        return totals

    def _work(self, call: Call) -> tuple[float, int]:
        binding = call.binding
        moved = sum(binding.nbytes[a.name] * a.transfers for a in binding.signature.tensors)
        try:
            return parse(self._flops or "0")(binding.scope | call.scalars), moved
        except ExpressionError:
            return 0, moved

    def _log_launches(self, call: Call, plan: Plan, stream: int) -> None:
        binding = call.binding
        sizes = [f"{name}={binding.scope[name]}" for name in binding.signature.sizes]
        copies = [f"copying {name}" for name in call.copied]
        for launch, _, _ in plan.launches:
            words = [f"launch {self._kernel}/{plan.variant.id} on {binding.device.name}", *sizes]
            if not binding.device.is_host:
                words += [
                    f"{launch.symbol}{' from PTX' if plan.is_ptx else ''}",
                    f"grid={launch.grid}",
                ]
                words += [f"block={launch.block}", f"shared={launch.shared}", f"stream={stream:#x}"]
                if launch.cluster != (1, 1, 1):
                    words.append(f"cluster={launch.cluster}")
            log(", ".join(words + copies))

    def run(self, call: Call, workspace: Mapping[str, int] | None = None) -> Any:
        def runner(plan: Plan, device: Device, values: Mapping[str, Any], stream: int) -> None:
            if self._level:
                self._log_launches(call, plan, stream)
            taken = _timed(plan, device, values, stream)
            if self._level >= 2:
                taken = taken.seconds() if isinstance(taken, _Interval) else taken
                log(f"{self._kernel}/{plan.variant.id} took {taken * 1e6:,.1f} us")
            with self._lock:
                self._add(0, *self._work(call), 0 if isinstance(taken, _Interval) else taken)
                if isinstance(taken, _Interval):
                    self._pending.append(taken)
                    self._collect_intervals(_MAX_PENDING)

        result = call.run(runner, workspace)
        with self._lock:
            self._add(1)
            self._copied += call.copied_bytes
        return result
