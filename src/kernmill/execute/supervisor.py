"""Sees to it that a worker and all that it started end when the build does.

The keeper is the worker's parent and the leader of its session. It runs no foreign code, so it
answers even while a kernel spins with the GIL held.
"""

import contextlib
import os
import signal
import threading
from typing import NoReturn

from ..util.files import entries
from .tracking.syscalls import Tracer


def _end_session() -> None:
    """A wrapper such as `timeout` leaves the process group, but stays in the session."""
    keeper = os.getpid()
    for process in (int(name) for name in entries("/proc") if name.isdigit()):
        with contextlib.suppress(OSError):
            if process != keeper and os.getsid(process) == keeper:
                os.kill(process, signal.SIGKILL)


def keep(worker: int, lifeline: int, tracer: Tracer) -> NoReturn:
    """Ends as the worker did. The build closes `lifeline` to stop it, or dies, which closes it."""

    def end_worker() -> None:
        with contextlib.suppress(OSError):
            os.killpg(worker, signal.SIGKILL)

    def watch() -> None:
        os.read(lifeline, 1)
        end_worker()

    with contextlib.suppress(OSError):
        os.setpgid(worker, worker)
    for duty in (watch, tracer.serve):
        threading.Thread(target=duty, daemon=True).start()
    status = os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1])
    end_worker()
    _end_session()
    if status < 0:
        with contextlib.suppress(OSError):  # SIGKILL has no handler to reset
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    os._exit(status)
