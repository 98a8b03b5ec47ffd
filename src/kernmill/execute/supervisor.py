"""Makes sure that a worker and all that it started end when the build does.

The supervisor is the worker's parent and the leader of its session. It runs no user code, so it
responds even while a kernel spins with the GIL held.
"""

import contextlib
import os
import signal
import threading
from typing import NoReturn

from ..util.files import entries
from .tracking.syscalls import SyscallTracer


def _end_session() -> None:
    """A wrapper such as `timeout` leaves the process group, but stays in the session."""
    supervisor = os.getpid()
    for process in (int(name) for name in entries("/proc") if name.isdigit()):
        with contextlib.suppress(OSError):
            if process != supervisor and os.getsid(process) == supervisor:
                os.kill(process, signal.SIGKILL)


def supervise(worker: int, lifeline: int, tracer: SyscallTracer) -> NoReturn:
    """Exits as the worker did. It kills the worker once the build closes `lifeline`, or dies."""

    def end_worker() -> None:
        with contextlib.suppress(OSError):
            os.killpg(worker, signal.SIGKILL)

    def watch() -> None:
        os.read(lifeline, 1)
        end_worker()

    with contextlib.suppress(OSError):
        os.setpgid(worker, worker)
    for target in (watch, tracer.serve):
        threading.Thread(target=target, daemon=True).start()
    status = os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1])
    end_worker()
    _end_session()
    if status < 0:
        with contextlib.suppress(OSError):  # SIGKILL has no handler to reset
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    os._exit(status)
