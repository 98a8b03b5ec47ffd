"""Supervises worker processes. A crash or a hang fails only the action that caused it."""

import contextlib
import os
import select
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Mapping
from typing import Any

from kernmill_runtime.debug import PREFIX, debug_level, log

from ..cache.observations import VARIABLE, environment_state, observation
from ..errors import BuildError, ProjectError
from ..util.files import remove
from ..util.machine import cores, quota_variables
from ..util.text import readable
from .action import Action, K, L, Product, T
from .protocol import ActionRequest, RaisedError, read_status, receive, send, write_status

# Loaded kernels and Triton's caches add up, so a worker is replaced now and then.
_ACTIONS_PER_WORKER = 2000
_POLL_MILLISECONDS = 100
_NEXT_ACTION_SECONDS = 0.05  # within this time, a thread that has finished starts its next action
_LOG_BYTES = 64 * 1024
_REPLY: Any = Product | RaisedError  # the result is still JSON, and the files follow the message

_ENVIRONMENT = {
    "PYTHONHASHSEED": "0",
    "PYTHONUNBUFFERED": "1",
    "OPENBLAS_NUM_THREADS": "1",  # the build already keeps every core busy
}


def describe_exit(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    name = {each.value: each.name for each in signal.Signals}.get(-status, f"signal {-status}")
    if -status == signal.SIGKILL:
        return f"was killed ({name}), perhaps for lack of memory"
    return f"crashed ({name})"


class _Worker:
    def __init__(
        self, root: str, scratch: str, inherited: Mapping[str, str], environment: Mapping[str, str]
    ) -> None:
        self.actions = 0
        self.has_run_kernels = False
        self.affinity = ""  # that of its latest action
        self.gpu = ""  # the target that its installed packages were imported for
        self._inherited = dict(inherited)
        self._folder = tempfile.mkdtemp(dir=os.path.join(root, scratch))
        self._own_variables = {**_ENVIRONMENT, **quota_variables(inherited), "TMPDIR": self._folder}
        self._own_variables |= environment
        self._resources = stack = contextlib.ExitStack()
        self._status = stack.enter_context(tempfile.TemporaryFile(dir=self._folder)).fileno()
        self._log = stack.enter_context(tempfile.TemporaryFile(dir=self._folder)).fileno()
        requests, replies, lifeline = os.pipe(), os.pipe(), os.pipe()
        child_ends = (requests[0], replies[1], lifeline[0])
        self._requests = stack.enter_context(open(requests[1], "wb"))
        self._replies = stack.enter_context(open(replies[0], "rb"))
        self._lifeline = stack.enter_context(open(lifeline[1], "wb", buffering=0))
        try:
            self._process = subprocess.Popen(
                [
                    *(sys.executable, "-P", "-m", "kernmill.execute.worker"),
                    *map(str, (*child_ends, self._status)),
                    os.path.join(scratch, os.path.basename(self._folder)),
                ],
                cwd=root,
                env=self._inherited | self._own_variables,
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                pass_fds=(*child_ends, self._status),
                start_new_session=True,
            )
        finally:
            for descriptor in child_ends:
                os.close(descriptor)

    def _output(self) -> str:
        start = max(os.fstat(self._log).st_size - _LOG_BYTES, 0)
        return os.pread(self._log, _LOG_BYTES, start).decode(errors="replace")

    def relay_debug_log(self) -> None:
        written = os.pread(self._log, os.fstat(self._log).st_size, 0).decode(errors="replace")
        lines = written.splitlines(keepends=True)
        sys.stderr.write("".join(line for line in lines if line.startswith(PREFIX)))

    def _await_reply(self) -> None:
        poller = select.poll()
        poller.register(self._replies, select.POLLIN)
        while not poller.poll(_POLL_MILLISECONDS):
            if self._process.poll() is not None:  # a child of its own may hold the pipe open
                raise EOFError
            activity, seconds, deadline = read_status(self._status)
            if time.monotonic() > deadline:
                raise BuildError(f"{activity} timed out after {seconds:g} s", self._output())

    def _with_variables(self, observed: Mapping[str, str]) -> dict[str, str]:
        """Fills in the states of inherited variables, and drops those that kernmill sets."""
        own = {observation(VARIABLE, name) for name in self._own_variables}
        return {
            name: state or environment_state(name, self._inherited)
            for name, state in observed.items()
            if name not in own
        }

    def perform(self, action: ActionRequest, seconds: float) -> Product[Any]:
        self.actions += 1
        self.has_run_kernels |= action.runs_kernels
        os.ftruncate(self._log, 0)
        os.lseek(self._log, 0, os.SEEK_SET)  # the worker shares this position
        write_status(self._status, action.activity, seconds)
        try:
            send(self._requests, action, {})
            self._await_reply()
            reply, files = receive(self._replies, _REPLY)
            self.gpu, _ = receive(self._replies, str)
        except (EOFError, BrokenPipeError):
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(1)
            self.kill()
            summary = f"{read_status(self._status).activity} {describe_exit(self._process.wait())}"
            output = self._output()
            raise BuildError("\n".join([summary, *output.splitlines()[-3:]]), output) from None
        if isinstance(reply, RaisedError):
            kind = ProjectError if reply.is_project_error else _ActionError
            error = kind(reply.message, self._output() + reply.log)
            error.looked_at, error.opened = reply.looked_at, reply.opened
            raise error
        observed = self._with_variables(reply.observed)
        return Product(reply.outcome, files, reply.read, reply.probed, observed)

    def kill(self) -> None:
        self._lifeline.close()
        self._process.wait()

    def close(self) -> None:
        self.kill()
        with contextlib.suppress(OSError):
            self._resources.close()
        with contextlib.suppress(OSError):
            remove(self._folder)


class _ActionError(BuildError):
    """The action has raised an error, and its worker is still alive."""


def _take(idle: list[_Worker], action: ActionRequest, affinity: str) -> _Worker | None:
    """A compile never gets a worker that has run kernels, since tracing slows its system calls."""
    fit = [worker for worker in idle if not action.gpu or worker.gpu in ("", action.gpu)]
    alike = [worker for worker in fit if worker.has_run_kernels == action.runs_kernels]
    if not (usable := alike or (fit if action.runs_kernels else [])):
        return None
    usable = [worker for worker in usable if worker.gpu == action.gpu] or usable
    usable = [worker for worker in usable if affinity and worker.affinity == affinity] or usable
    idle.remove(worker := usable[-1])
    return worker


class Pool:
    """Starts a worker for each thread that needs one, and keeps it between actions."""

    def __init__(self, root: str, scratch: str, inherited: Mapping[str, str] = os.environ) -> None:
        self._worker_arguments = root, scratch, inherited
        self._idle: dict[tuple[tuple[str, str], ...], list[_Worker]] = {}
        self._busy: set[_Worker] = set()
        self._closed = False
        self._lock = threading.Condition()

    def perform(self, action: Action[K, L, T], seconds: float) -> Product[T]:
        product = self.perform_request(ActionRequest.of(action), seconds, action.affinity)
        return Product(action.decode(product.outcome), *product[1:])

    def _wait_for_worker_with(self, affinity: str) -> None:
        """Waits for the worker that has done much of an action's work, while no core is idle."""

        def is_running() -> bool:
            return not self._closed and any(each.affinity == affinity for each in self._busy)

        if is_running() and not any(self._idle.values()):  # other actions may be about to start
            self._lock.wait_for(lambda: len(self._busy) >= cores(), _NEXT_ACTION_SECONDS)
        while is_running() and len(self._busy) >= cores():
            self._lock.wait()
            if is_running() and len(self._busy) < cores():
                self._lock.wait_for(lambda: not is_running(), _NEXT_ACTION_SECONDS)

    def perform_request(
        self, action: ActionRequest, seconds: float, affinity: str = ""
    ) -> Product[Any]:
        """Leaves the result as JSON, for a caller that only passes it on."""
        with self._lock:
            if affinity:
                self._wait_for_worker_with(affinity)
            if self._closed:
                raise BuildError("the build was interrupted")
            idle = self._idle.setdefault(tuple(action.environment.items()), [])
            worker = _take(idle, action, affinity)
            worker = worker or _Worker(*self._worker_arguments, action.environment)
            worker.affinity = affinity
            self._busy.add(worker)
        healthy, level, started = False, debug_level(), time.monotonic()
        if level >= 2 and action.sources and not action.runs_kernels:
            log(readable(action.sources[0]))
        try:
            product = worker.perform(action, seconds)
            healthy = not (action.runs_kernels and product.failure)
            return product
        except _ActionError:
            healthy = not action.runs_kernels  # a wrong kernel may have damaged the process
            raise
        finally:
            if level:
                worker.relay_debug_log()
            if level >= 2:
                log(f"{action.activity} took {time.monotonic() - started:.3f} s")
            with self._lock:
                self._busy.discard(worker)
                keep = healthy and not self._closed and worker.actions < _ACTIONS_PER_WORKER
                if keep:
                    idle.append(worker)
                self._lock.notify_all()
            if not keep:
                worker.close()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._lock.notify_all()
            for worker in self._busy:
                worker.kill()
            for workers in self._idle.values():
                while workers:
                    workers.pop().close()
