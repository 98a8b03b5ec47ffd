"""Runs `python -m MODULE` by forking a server that has done the imports.

Imports are over half the time of a small build, and the tests run more than a thousand builds.
Each is still a process of its own, with its own arguments, folder, variables and files, and so is
each of its workers. `Project.start` and `cold=True` start Python the usual way.
"""

import atexit
import contextlib
import fcntl
import gc
import hashlib
import importlib
import json
import os
import runpy
import select
import shutil
import signal
import socket
import subprocess
import sys
import threading
import traceback
import types
from pathlib import Path

# Python, NumPy and Triton read these as they start, so each set of values has its own server.
_READ_AT_START = ("PYTHON", "LANG", "LC_", "LD_", "OPENBLAS", "OMP_NUM", "NPY_", "TRITON_INTERPRET")
_READ_AT_START += ("KERNMILL_NO_EXTENSION",)
_PATH_VARIABLES = ("PYTHONPATH", "LD_PRELOAD")  # their files may change while a server runs
UNTOUCHED_PACKAGES = "/only for references/site-packages"  # a server imports nothing from there
_WORKER = "kernmill.execute.worker"
_BUILD_IMPORTS = (
    "doit.doit_cmd kernmill.commands.cli kernmill.tasks kernmill.builder.kernel "
    "kernmill.builder.tuning kernmill.tasks.commands kernmill.backends.c kernmill.backends.cuda "
    "kernmill.backends.triton concurrent.futures.thread jinja2.debug"
)
_WORKER_IMPORTS = (
    "kernmill.execute.supervisor kernmill.execute.protocol kernmill.backends.c "
    "kernmill.tune.measure kernmill.backends.cuda kernmill.verify.verifier ml_dtypes"
)
_TRITON_IMPORTS = {
    "0": " kernmill.backends.triton.compile",
    "1": " kernmill.backends.triton.interpreter",
}
_FIRST_SPARE_DESCRIPTOR = 500

_home = None  # the folder of the sockets, and the process that the servers end with
_starts = 0


def can_start(env):
    named = (env[name] for name in _PATH_VARIABLES if name in env)
    return bool(_home) and all(value.endswith(UNTOUCHED_PACKAGES) for value in named)


def _connect(imports, env):
    global _starts
    fixed = {name: env[name] for name in sorted(env) if name.startswith(_READ_AT_START)}
    _starts += 1
    # Builds that follow each other hash strings differently, as those of a user do.
    turn = 0 if "PYTHONHASHSEED" in env else _starts % 2
    path = f"{_home[0]}/{hashlib.sha256(repr((imports, fixed, turn)).encode()).hexdigest()[:12]}"
    with socket.socket(socket.AF_UNIX) as listener, open(f"{path}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not os.path.exists(path):
            listener.bind(path)
            listener.listen()
            arguments = json.dumps([listener.fileno(), imports, _home])
            subprocess.run(
                [sys.executable, "-P", __file__, arguments],
                cwd="/",
                env=fixed | {"PATH": os.defpath},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[listener.fileno()],
                start_new_session=True,
                check=True,
            )
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(path)
    return connection


class Process:
    """As much of `subprocess.Popen` as a test and a pool of workers use. Its input is empty."""

    def __init__(self, command, cwd, env, stdout, pass_fds=(), **unused):
        module = command[command.index("-m") + 1]
        if module == _WORKER:
            imports = _WORKER_IMPORTS + _TRITON_IMPORTS.get(env.get("TRITON_INTERPRET"), "")
        else:
            imports = _BUILD_IMPORTS
        self.args, self.returncode = command, None
        self._connection, self._waiting = _connect(imports, env), threading.Lock()
        socket.send_fds(self._connection, [b"."], [stdout, stdout, *pass_fds])
        request = [command, os.path.abspath(cwd), env, [1, 2, *pass_fds]]
        self._connection.sendall(json.dumps(request, default=os.fspath).encode() + b"\n")
        self.pid = self._receive()

    def _receive(self):
        return int(self._connection.recv(16, socket.MSG_WAITALL))

    def wait(self, timeout=None):
        with self._waiting:
            if self.returncode is None:
                if not select.select([self._connection], [], [], timeout)[0]:
                    raise subprocess.TimeoutExpired(self.args, timeout)
                self.returncode = self._receive()
                self._connection.close()
        return self.returncode

    def poll(self):
        with contextlib.suppress(subprocess.TimeoutExpired):
            return self.wait(0)

    def kill(self):
        if self.poll() is None:
            os.kill(self.pid, signal.SIGKILL)


def _start_worker(command, env, **options):
    start = Process if can_start(env) else subprocess.Popen
    return start(command, env=env, **options)


def use(folder, owner=None):
    """From now on, builds in this process fork their workers too."""
    from kernmill.execute import pool

    global _home
    _home = [str(folder), owner or os.getpid()]
    pool.subprocess = types.SimpleNamespace(**vars(subprocess) | {"Popen": _start_worker})


@contextlib.contextmanager
def shared_digests(store):
    """Copies known file digests into a new store, so that it need not hash the compilers again."""
    if not _home:
        yield
        return
    common, own = Path(_home[0], "digests"), store / "v1/digests"
    # A test may be trimming or damaging its store meanwhile.
    with contextlib.suppress(OSError):
        if common.exists() and not store.exists():
            shutil.copytree(common, own, dirs_exist_ok=True)
    yield
    with contextlib.suppress(OSError):
        for path in own.glob("*/*"):
            if not (kept := common / path.relative_to(own)).exists():
                kept.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(path, kept)


def _run_module(command, cwd, env, numbers, descriptors):
    """Runs the command in this forked process, and returns its exit status."""
    os.setsid()
    spares = [fcntl.fcntl(each, fcntl.F_DUPFD, _FIRST_SPARE_DESCRIPTOR) for each in descriptors]
    os.closerange(3, _FIRST_SPARE_DESCRIPTOR)
    for spare, number in zip(spares, numbers, strict=True):
        os.dup2(spare, number)
        os.close(spare)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    sys.argv = command[command.index("-m") + 1 :]
    if "-P" not in command:
        sys.path.insert(0, cwd)
    status = 0
    try:
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    except SystemExit as ending:
        status = ending.code or 0
    except BaseException:
        traceback.print_exc()
        status = 1
    threading._shutdown()
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    return status


def _handle_request(connection):
    """Starts the requested process, and sends its process id and then its exit status."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    descriptors = socket.recv_fds(connection, 1, 16)[1]
    with connection.makefile("rb") as lines:
        request = json.loads(lines.readline())
    if not (child := os.fork()):
        connection.close()
        return _run_module(*request, descriptors)
    for descriptor in descriptors:
        os.close(descriptor)
    connection.sendall(b"%16d" % child)
    connection.sendall(b"%16d" % os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    return 0


def _serve(descriptor, imports, home):
    for name in imports.split():
        importlib.import_module(name)
    use(*home)
    gc.freeze()  # or each child's collections would copy all of its pages
    if os.fork():
        os._exit(0)
    os.dup2(1, 2)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    listener = socket.socket(fileno=descriptor)
    while True:
        os.stat(home[0])  # raises once the tests have ended,
        os.kill(home[1], 0)  # and this if they were killed
        if select.select([listener], [], [], 1)[0]:
            with listener.accept()[0] as connection:
                if not os.fork():
                    try:
                        listener.close()
                        os._exit(_handle_request(connection))
                    finally:
                        os._exit(1)


if __name__ == "__main__":
    _serve(*json.loads(sys.argv[1]))
