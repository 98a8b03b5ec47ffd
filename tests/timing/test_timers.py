"""The CPU's timer on real calls, and the GPU's on a simulated queue with a clock of its own."""

import contextlib
import functools
import weakref
from types import SimpleNamespace

import numpy as np
import pytest

from kernmill.timing.cpu import CpuTimer, staggered_copy
from kernmill.timing.gpu import open_gpu_timer
from kernmill.timing.timer import TimedCall

MICROSECOND = 1e-6


def test_cpu_samplers_go_on_through_shared_copies():
    used, timer = [], CpuTimer()
    calls = [TimedCall(functools.partial(used.append, copy)) for copy in range(5)]
    for sampler in [timer.sampler(calls), timer.sampler(calls)] * 2:
        assert sampler() > 0
    assert used == [number % 5 for number in range(len(used))]


def test_a_cpu_call_never_meets_its_own_update():
    copies, seen = [[] for _ in range(3)], []

    def update(copy):
        seen.append(len(copy))
        copy.append(1)

    calls = [TimedCall(functools.partial(update, copy), copy.clear) for copy in copies]
    CpuTimer().isolated_sampler(calls)()
    assert len(seen) > 3 and not any(seen)


@pytest.mark.parametrize("copies", [1, 4])
def test_allocated_outputs_rotate_as_the_arguments_do(copies):
    class Output:
        pass

    alive = weakref.WeakSet()

    def allocate():
        alive.add(output := Output())
        return output

    sampler = CpuTimer().sampler([TimedCall(allocate)] * copies, warm_up_seconds=60)
    for _ in range(copies):
        sampler()
    assert len(alive) == copies - 1


def test_copies_are_aligned_but_start_at_different_offsets():
    rng, source = np.random.default_rng(0), np.arange(6.0).reshape(2, 3)
    copies = [staggered_copy(source, 128, rng) for _ in range(8)]
    assert all(np.array_equal(copy, source) and copy.ctypes.data % 128 == 0 for copy in copies)
    assert len({copy.ctypes.data % 4096 for copy in copies}) > 4


class SimulatedGpu:
    """One stream. Work starts once the host has queued it and the work before it is done."""

    def __init__(self):
        self.now = self.busy_until = 0.0
        self.log, self.held, self._events = [], set(), {}
        self.functions = dict.fromkeys(("cuEventDestroy_v2", "cuMemFree_v2"), self.held.remove)

    def current(self):
        return contextlib.nullcontext(self)

    def queue(self, name, host, device):
        self.log.append(name)
        self.now += host * MICROSECOND
        self.busy_until = max(self.busy_until, self.now) + device * MICROSECOND

    def zero(self, address, size, stream):
        self.queue("fill", 4, 80)

    def get(self, name, *arguments):
        if name == "cuEventElapsedTime":
            return 1e3 * (self._events[arguments[1]] - self._events[arguments[0]])
        self.held.add(handle := len(self.held) + 1)
        return handle

    def call(self, name, event, *stream):
        if name == "cuEventRecord":
            self.queue("event", 1, 0)
            self._events[event] = self.busy_until
        else:
            assert name == "cuEventSynchronize"
            self.now = max(self.now, self._events[event])


@pytest.fixture
def gpu(monkeypatch):
    gpu = SimulatedGpu()
    monkeypatch.setattr("kernmill.timing.gpu.time", SimpleNamespace(perf_counter=lambda: gpu.now))
    return gpu


@pytest.mark.parametrize("host", [5, 90, 2000])
def test_a_gpu_call_is_timed_without_the_host_or_its_restoring(gpu, host):
    call = TimedCall(lambda: gpu.queue("call", host, 7), lambda: gpu.queue("restore", 1, 30))
    with open_gpu_timer(gpu) as timer:
        sampler = timer.sampler([call])
        gpu.log.clear()
        assert sampler() == pytest.approx(7 * MICROSECOND)
    fills = gpu.log.index("event") - 1
    assert (fills == 1) == (host == 5)
    assert gpu.log[: fills + 4] == ["restore", *["fill"] * fills, "event", "call", "event"]
    assert not gpu.held


def test_calls_that_wait_for_the_gpu_do_not_inflate_the_fills(gpu):
    def waiting():
        gpu.now = gpu.busy_until

    with open_gpu_timer(gpu) as timer:
        samplers = [timer.sampler([TimedCall(waiting)]) for _ in range(5)]
        gpu.log.clear()
        samplers[0]()
    assert gpu.log.index("event") <= 3


def test_back_to_back_calls_rotate_and_leave_the_host_out(gpu):
    runs = [functools.partial(gpu.queue, name, 60, 3) for name in "abc"]
    with open_gpu_timer(gpu) as timer:
        sampler = timer.back_to_back_sampler(runs, 5)
        assert sampler() == pytest.approx(3 * MICROSECOND)
    assert gpu.log[-9:] == ["fill", "c", "event", *"abcab", "event"]


def test_a_long_run_of_calls_that_are_slow_to_queue_leaves_the_host_out(gpu):
    with open_gpu_timer(gpu) as timer:
        sampler = timer.back_to_back_sampler([lambda: gpu.queue("call", 400, 3)], 40)
        assert sampler() == pytest.approx(3 * MICROSECOND)
