"""The processes of the benchmark. All of them end by one deadline."""

import contextlib
import json
import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

PROGRAMS = Path(__file__).with_name("programs")
_SHOWN_LINES = 60


class StageError(Exception):
    """One stage has failed or run out of time. The others go on."""


def _tail(log: Path) -> str:
    return "\n".join(log.read_text(errors="replace").splitlines()[-_SHOWN_LINES:])


class Processes:
    def __init__(self, folder: Path, seconds: float) -> None:
        self.folder, self.start = folder, time.monotonic()
        self._deadline = self.start + seconds
        self._started: list[subprocess.Popen[str]] = []

    @property
    def seconds_left(self) -> float:
        return max(self._deadline - time.monotonic(), 0)

    def open(
        self, name: str, words: Sequence[object], variables: Mapping[str, str], **options: Any
    ) -> tuple["subprocess.Popen[str]", Path]:
        """Starts Python. Returns the process and its log."""
        log = self.folder / f"{name}.log"
        with log.open("w") as file:
            defaults: dict[str, Any] = {"stdout": file, "stderr": file, "cwd": self.folder}
            process = subprocess.Popen(
                [sys.executable, *map(str, words)],
                env={name: text for name, text in {**os.environ, **variables}.items() if text},
                text=True,
                start_new_session=True,
                **defaults | options,
            )
        self._started.append(process)
        return process, log

    def kernmill(self, name: str, project: Path, *words: object) -> tuple[float, str]:
        """Runs a command with caches that belong to the project. Returns its time and output."""
        start = time.perf_counter()
        caches = {"KERNMILL_CACHE": f"{project}-store", "TRITON_CACHE_DIR": f"{project}-triton"}
        process, log = self.open(name, ["-m", "kernmill", *words], caches, cwd=project)
        try:
            if process.wait(self.seconds_left):
                raise StageError(f"{name} failed:\n{_tail(log)}")
        except subprocess.TimeoutExpired:
            raise StageError(f"{name} ran out of time:\n{_tail(log)}") from None
        return time.perf_counter() - start, log.read_text(errors="replace")

    def close(self) -> None:
        for process in self._started:
            if process.poll() is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
            process.wait()


class Measured:
    """A program that runs under programs/measure.py, and waits for requests."""

    def __init__(
        self,
        processes: Processes,
        name: str,
        program: Sequence[str],
        variables: Mapping[str, str],
        prefix: Sequence[object] = (),
    ) -> None:
        self._processes, self.name = processes, name
        words = [*prefix, PROGRAMS / "measure.py", *program]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._process, self._log = processes.open(name, words, variables, **pipes)

    def ask(self, method: str, *arguments: object) -> Any:
        requests, answers = self._process.stdin, self._process.stdout
        assert requests is not None and answers is not None
        with contextlib.suppress(BrokenPipeError):
            print(json.dumps([method, *arguments]), file=requests, flush=True)
        if not select.select([answers], [], [], self._processes.seconds_left)[0]:
            raise StageError(f"{self.name} ran out of time in {method}")
        if not (line := answers.readline()):
            raise StageError(f"{self.name} has ended:\n{_tail(self._log)}")
        if "error" in (answer := json.loads(line)):
            raise StageError(f"{self.name} failed in {method}:\n{answer['error']}")
        return answer["value"]
