"""Runs code that may crash or hang in a copy of this process."""

import json
import mmap
import os
import resource
import signal
import traceback
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

from kernmill.execute.pool import describe_exit

_IDLE_FACTOR = 20  # a deadlock uses no CPU time, so the clock limits it too
_MESSAGE_BYTES = 1 << 14

# Names what runs next, and limits its CPU time. A limit of 0 is none.
Announce = Callable[[str, float], None]


class Ending(NamedTuple):
    value: Any  # what the function returned
    accident: str | None  # what was announced last and how it ended, if it did not return
    seconds: float  # of CPU time


def run_isolated(function: Callable[[Announce], Any], folder: str) -> Ending:
    """The function's result must be short JSON. What it raises becomes a RuntimeError."""
    shared = mmap.mmap(-1, _MESSAGE_BYTES)

    def write(**message: object) -> None:
        text = json.dumps(message).encode() + b"\n"
        shared[: len(text)] = text

    def announce(activity: str, seconds: float) -> None:
        write(activity=activity)
        signal.setitimer(signal.ITIMER_PROF, seconds)
        signal.setitimer(signal.ITIMER_REAL, _IDLE_FACTOR * seconds)

    write(activity="the process")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # about idle threads
        child = os.fork()
    if not child:
        try:
            os.chdir(folder)
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            for descriptor in (1, 2):
                os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
            for number in (signal.SIGPROF, signal.SIGALRM):
                signal.signal(number, signal.SIG_DFL)
            write(value=function(announce))
        except Exception:
            write(error=traceback.format_exc()[-2000:])
        finally:
            os._exit(0)
    _, status, usage = os.wait4(child, 0)
    message, code = json.loads(shared.readline()), os.waitstatus_to_exitcode(status)
    if "error" in message:
        raise RuntimeError(message["error"])
    how = "hung" if -code in (signal.SIGPROF, signal.SIGALRM) else describe_exit(code)
    accident = f"{message['activity']} {how}" if "activity" in message else None
    return Ending(message.get("value"), accident, usage.ru_utime + usage.ru_stime)
