"""Runs the program with the hook in it, and then merges what that has written."""

import contextlib
import fcntl
import glob
import os
import signal
import site
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kernmill_runtime.serving.startup import environment_with

from ..cache.serialization import to_json
from ..config.discovery import find_configs
from ..errors import BuildError
from ..samples.storage import CAPTURES, MEMORY, STAGING
from ..util.files import entries, remove, write_atomically
from .merging import RunResult, merge_run, remove_unused_memory
from .observations import RUNS, RunSettings, locked

_GITIGNORE = b"# Samples hold your program's data. To commit them, empty this file.\n*\n"


class Options(NamedTuple):
    targets: Sequence[str] = ()
    sample_bytes: int = 128 << 20
    total_bytes: int = 2 << 30


def _installed_folders() -> tuple[str, ...]:
    """The import path of a later build. That may have another PYTHONPATH and working folder."""
    passing = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    passing = [os.path.realpath(each) for each in (*passing, sys.path[0])]
    folders = map(os.path.realpath, (*sys.path, *site.getsitepackages()))
    return tuple(f for f in folders if f not in passing or glob.glob("*.dist-info", root_dir=f))


def _ignore_in_git(root: str) -> None:
    names = entries(os.path.join(root, CAPTURES))
    if names and {".gitignore", os.path.basename(MEMORY)}.isdisjoint(names):
        raise BuildError(f"{CAPTURES}/ has files that kernmill did not write; rename that folder")
    if not os.path.lexists(path := os.path.join(root, CAPTURES, ".gitignore")):
        write_atomically(path, _GITIGNORE, os.path.join(root, STAGING))


@contextlib.contextmanager
def _claimed(folder: str) -> Iterator[bool]:
    """Gives False if the run belongs to another `kernmill capture` that is still alive."""
    descriptor, is_free = os.open(folder, os.O_RDONLY), True
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:  # any other error is from a file system without locks
            is_free = not isinstance(error, BlockingIOError)
        yield is_free
    finally:
        os.close(descriptor)


def _run_program(command: Sequence[str], settings: RunSettings) -> int:
    """Returns its exit status as a shell gives it. Signals end the program, and not kernmill."""
    hook, package = f"{__package__}.program:start", sys.modules["kernmill"]
    environment = environment_with(hook, [to_json(settings)], [package])
    try:
        process = subprocess.Popen(command, env=environment, close_fds=False)
    except OSError as error:
        raise BuildError(f"cannot run {command[0]}: {error.strerror}") from None

    def pass_on(number: int, frame: object) -> None:
        if number != signal.SIGINT or not _is_in_foreground():  # a terminal has told it already
            process.send_signal(number)

    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    handlers = {number: signal.signal(number, pass_on) for number in numbers}
    try:
        status = process.wait()
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    return 128 - status if status < 0 else status


def _is_in_foreground() -> bool:
    for descriptor in range(3):
        with contextlib.suppress(OSError):
            return os.tcgetpgrp(descriptor) == os.getpgrp()
    return False


def _merge_abandoned_runs(root: str, options: Options, result: RunResult) -> None:
    """Those of a `kernmill capture` that was killed, or that met a faulty config."""
    for name in entries(os.path.join(root, RUNS)):
        with _claimed(os.path.join(root, RUNS, name)) as is_abandoned:
            if is_abandoned:
                merge_run(root, f"{RUNS}/{name}", options.targets, result)


def capture(root: str, command: Sequence[str], options: Options) -> tuple[int, RunResult]:
    """Returns the program's exit status, and what was captured."""
    root, result = os.path.realpath(root), RunResult()
    run = f"{RUNS}/{time.time_ns()}-{os.urandom(4).hex()}"
    settings = RunSettings(
        root, run, options.sample_bytes, options.total_bytes, sys.prefix, _installed_folders()
    )
    find_configs(root)  # a config's faulty name must not surface only after a long run
    _ignore_in_git(root)
    try:
        with contextlib.ExitStack() as running:
            with locked(root):
                remove_unused_memory(root)
                os.makedirs(os.path.join(root, run))
                running.enter_context(_claimed(os.path.join(root, run)))
            status = _run_program(command, settings)
            with locked(root):
                running.close()
                _merge_abandoned_runs(root, options, result)
                remove_unused_memory(root)
                if not entries(os.path.join(root, RUNS)):
                    remove(os.path.join(root, STAGING))
    finally:
        for folder in (run, RUNS):
            with contextlib.suppress(OSError):
                os.rmdir(os.path.join(root, folder))
    return status, result
