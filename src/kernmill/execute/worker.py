"""A worker process: performs one action after another, and dies with the build."""

import functools
import importlib
import os
import resource
import sys
import traceback
from collections.abc import Mapping
from typing import Any

from ..errors import BuildError, ProjectError, describe_os_error
from .action import Job
from .protocol import post_notice, receive, send
from .supervisor import keep
from .tracking import modules
from .tracking.syscalls import Tracer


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
    modules.has_run.clear()
    try:
        product = getattr(importlib.import_module(module), name)(job)
    except BuildError as error:
        return {
            "error": str(error),
            "log": error.log,
            "project": isinstance(error, ProjectError),
            "looked at": sorted({*error.looked_at, *modules.looked_at()}),
            "opened": sorted(modules.opened()),
        }, {}
    except OSError as error:
        return {"error": describe_os_error(error), "log": traceback.format_exc()}, {}
    except Exception as error:
        return {
            "error": f"{request['function']} failed: {error!r}",
            "log": traceback.format_exc(),
        }, {}
    inputs = {"read": product.read, "probed": product.probed, "observed": dict(product.observed)}
    return {"facts": product.facts, **inputs}, product.files


def main() -> None:
    requests, replies, lifeline, board = descriptors = [int(word) for word in sys.argv[1:5]]
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # crashes are routine here
    tracer = modules.tracer = Tracer()
    if worker := os.fork():
        os.close(requests)
        os.close(replies)
        keep(worker, lifeline, tracer)
    os.setpgid(0, 0)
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
