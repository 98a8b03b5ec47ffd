"""Which worker the pool gives an action, with workers that run until a test releases them."""

import concurrent.futures
import queue
import threading
from types import SimpleNamespace

import pytest

from kernmill.execute import pool as pool_module
from kernmill.execute.action import Product


@pytest.fixture
def pool(monkeypatch):
    started = queue.Queue()

    class Worker:
        actions, has_run_kernels, gpu = 0, True, ""

        def __init__(self, *arguments):
            pass

        def perform(self, action, seconds):
            started.put(self)
            action.released.wait(60)
            return Product(None)

    def submit(affinity):
        action = SimpleNamespace(environment={}, sources=(), runs_kernels=True, gpu="")
        action.released = threading.Event()
        releases.append(action.released.set)
        threads.submit(real.perform_request, action, 1, affinity)
        return action.released.set

    monkeypatch.setattr(pool_module, "_Worker", Worker)
    monkeypatch.setattr(pool_module, "cores", lambda: 2)
    real, releases = pool_module.Pool(".", "."), []
    with concurrent.futures.ThreadPoolExecutor(3) as threads:
        yield SimpleNamespace(submit=submit, next_worker=lambda wait=60: started.get(timeout=wait))
        for release in releases:
            release()


def test_an_action_waits_for_the_worker_of_its_affinity_while_all_cores_are_busy(pool):
    release = pool.submit("a")
    first = pool.next_worker()
    pool.submit("b")
    pool.next_worker()
    pool.submit("a")
    with pytest.raises(queue.Empty):
        pool.next_worker(0.05)
    release()
    assert pool.next_worker() is first


def test_no_action_waits_while_a_core_is_idle(pool):
    pool.submit("a")
    first = pool.next_worker()
    release = pool.submit("b")
    pool.next_worker()
    pool.submit("a")
    release()
    assert pool.next_worker() is not first
