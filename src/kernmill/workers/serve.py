"""A worker process: performs one action after another, and dies with the build."""

import fcntl
import functools
import importlib
import os
import resource
import signal
import sys
import threading
import traceback
from collections.abc import Mapping
from typing import Any

from ..errors import BuildError, describe_os_error
from .action import Job
from .protocol import post_notice, receive, send


def _die_with_the_build(lifeline: int) -> None:
    """Kills this worker and its compilers when the build's end of the pipe closes."""
    if sys.platform == "linux":
        # The kernel sends this signal itself, so it works even while foreign code holds the GIL.
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)

    def wait() -> None:
        os.read(lifeline, 1)
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=wait, daemon=True).start()


def _empty(scratch: str) -> None:
    """Folders stay: making and removing them costs a tenth of a small compile."""
    for folder, _, names in os.walk(scratch):
        for name in names:
            os.unlink(f"{folder}/{name}")


def _perform(
    request: Mapping[str, Any], scratch: str, board: int
) -> tuple[dict[str, Any], Mapping[str, bytes]]:
    module, _, name = request["function"].partition(":")
    job = Job(request["parts"], request["places"], scratch, functools.partial(post_notice, board))
    try:
        product = getattr(importlib.import_module(module), name)(job)
    except BuildError as error:
        return {"error": str(error), "log": error.log}, {}
    except OSError as error:
        return {"error": describe_os_error(error), "log": traceback.format_exc()}, {}
    except Exception as error:
        return {
            "error": f"{request['function']} failed: {error!r}",
            "log": traceback.format_exc(),
        }, {}
    return {"facts": product.facts, "read": product.read, "probed": product.probed}, product.files


def main() -> None:
    requests, replies, lifeline, board = descriptors = [int(word) for word in sys.argv[1:5]]
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    _die_with_the_build(lifeline)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # crashes are routine here
    root, scratch = os.getcwd(), f"{sys.argv[5]}/job"
    os.mkdir(scratch)
    with open(requests, "rb") as incoming, open(replies, "wb") as outgoing:
        while True:
            try:
                request, _ = receive(incoming)
            except EOFError:
                return
            reply = _perform(request, scratch, board)
            os.chdir(root)  # a reference may have wandered off
            _empty(scratch)
            send(outgoing, *reply)


if __name__ == "__main__":
    main()
