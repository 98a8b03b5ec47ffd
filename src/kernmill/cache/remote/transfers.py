"""Runs transfers in the background, and gives up when waiting for them has cost too much."""

import contextlib
import itertools
import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")

NEEDED, AHEAD, UPLOAD = range(3)  # the most urgent first
PATIENCE = 6.0  # seconds of waiting, beyond those that the cache has saved
AT_ONCE = 32


class GaveUpError(Exception):
    pass


class Transfers:
    """Its threads are daemons, so one that hangs does not keep the process."""

    def __init__(self, complain: Callable[[str | Exception], None]) -> None:
        self._complain = complain
        self._queue: queue.PriorityQueue[tuple[int, int, Any, Any]] = queue.PriorityQueue()
        self._serials = itertools.count()
        self._changed = threading.Condition()
        self._threads = self._uploads = self._waiting = 0
        self._debt, self._since = 0.0, 0.0
        self._is_over = self._is_closing = False

    def _give_up(self, trouble: str | Exception) -> None:
        with self._changed:
            was_over, self._is_over = self._is_over, True
            if not was_over:
                self._complain(trouble)
            self._changed.notify_all()

    def _claim(self, future: Future[Any], urgency: int) -> bool:
        """A transfer is queued a second time when it turns out to be needed."""
        with self._changed:
            is_wanted = not self._is_over and (urgency == UPLOAD or not self._is_closing)
            is_free = not future.running() and not future.done()
            return is_wanted and is_free and future.set_running_or_notify_cancel()

    def _serve(self) -> None:
        while (job := self._queue.get())[2] is not None:
            urgency, _, future, work = job
            try:
                if self._claim(future, urgency):
                    future.set_result(work())
            except Exception as error:  # a library for a remote system can raise anything
                self._give_up(error)
            with self._changed:
                self._uploads -= urgency == UPLOAD
                self._changed.notify_all()

    def start(self, future: Future[T], work: Callable[[], T], urgency: int) -> None:
        with self._changed:
            if self._is_over:
                return
            self._uploads += urgency == UPLOAD
            self._queue.put((urgency, next(self._serials), future, work))
            if self._threads < AT_ONCE:
                self._threads += 1
                threading.Thread(target=self._serve, daemon=True).start()

    def _count(self, more_waiting: int = 0) -> None:
        """Time counts once, however many threads wait."""
        now = time.monotonic()
        self._debt += (now - self._since) * bool(self._waiting)
        self._since, self._waiting = now, self._waiting + more_waiting

    def _wait_until(self, is_done: Callable[[], bool]) -> None:
        with self._changed:
            self._count(1)
            try:
                while not is_done():
                    self._count()
                    if self._debt >= PATIENCE:
                        self._give_up("is too slow, or does not answer")
                    if self._is_over:
                        raise GaveUpError
                    self._changed.wait(PATIENCE - self._debt)
            finally:
                self._count(-1)

    def wait(self, future: Future[T]) -> T:
        """Raises GaveUpError."""
        self._wait_until(future.done)
        return future.result()

    def credit(self, seconds: float) -> None:
        with self._changed:
            self._count()
            self._debt = max(self._debt - seconds, 0)

    def close(self) -> None:
        """Waits for the uploads, as long as its patience lasts."""
        self._is_closing = True
        with contextlib.suppress(GaveUpError):
            self._wait_until(lambda: not self._uploads)
        with self._changed:
            self._is_over = True
            for _ in range(self._threads):
                self._queue.put((NEEDED, next(self._serials), None, None))
