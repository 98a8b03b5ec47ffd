"""A worker process: performs one action after another, and dies with the build."""

import functools
import os
import resource
import sys
import traceback

from ..cache.serialization import from_json
from ..errors import BuildError, GpuBusyError, ProjectError, describe_os_error
from ..util.machine import collect_garbage_rarely
from .action import Job, Product, annotated_types, import_function
from .protocol import ActionRequest, RaisedError, receive, send, write_status
from .supervisor import supervise
from .tracking import modules
from .tracking.syscalls import SyscallTracer


def _empty(scratch: str) -> None:
    """Removes only files, since remaking the folders would cost a tenth of a small compile."""
    for folder, _, names in os.walk(scratch):
        for name in names:
            os.unlink(f"{folder}/{name}")


def _perform(request: ActionRequest, scratch: str, status: int) -> Product[object] | RaisedError:
    modules.has_run.clear()
    try:
        function = import_function(request.function)
        if len(types := annotated_types(function)) != 3:
            form = "(job: Job[Key, LocalPaths]) -> Product[Result]"
            raise ProjectError(f"the action {request.function} must be annotated as {form}")
        key_type, paths_type, _ = types
        key, paths = from_json(key_type, request.key), from_json(paths_type, request.local_paths)
        announce = functools.partial(write_status, status)
        product: Product[object] = function(Job(key, paths, request.sources, scratch, announce))
        return product
    except BuildError as error:
        used = sorted({*error.looked_at, *modules.looked_at()}), sorted(modules.opened())
        return RaisedError(str(error), error.log, isinstance(error, ProjectError), *used)
    except GpuBusyError as error:
        return RaisedError(str(error), "", True)
    except OSError as error:
        return RaisedError(describe_os_error(error), traceback.format_exc())
    except Exception as error:
        return RaisedError(f"{request.function} failed: {error!r}", traceback.format_exc())


def main() -> None:
    requests, replies, lifeline, status = descriptors = [int(word) for word in sys.argv[1:5]]
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # crashes are routine here
    tracer = modules.tracer = SyscallTracer()
    if worker := os.fork():
        os.close(requests)
        os.close(replies)
        supervise(worker, lifeline, tracer)
    os.setpgid(0, 0)
    root, scratch = os.getcwd(), f"{sys.argv[5]}/job"
    os.mkdir(scratch)
    collect_garbage_rarely()
    with open(requests, "rb") as incoming, open(replies, "wb") as outgoing:
        while True:
            try:
                request, _ = receive(incoming, ActionRequest)
            except EOFError:
                return
            reply = _perform(request, scratch, status)
            os.chdir(root)  # a reference may have changed it
            _empty(scratch)
            if isinstance(reply, RaisedError):
                send(outgoing, reply, {})
            else:
                send(outgoing, reply._replace(files={}), reply.files)
            send(outgoing, modules.gpu, {})


if __name__ == "__main__":
    main()
