"""Runs commands, and measures their time and memory."""

import os
import shlex
import socket
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple


class Cost(NamedTuple):
    seconds: float
    megabytes: float  # the peak of the command's own process


def tool(name: str) -> str:
    beside = Path(sys.executable).with_name(name)
    return str(beside) if beside.exists() else name


def _peak_megabytes(process: int) -> float:
    for line in Path(f"/proc/{process}/status").read_text().splitlines():
        if line.startswith("VmHWM"):
            return int(line.split()[1]) / 1024
    return 0


def measure(command: Sequence[str], root: Path, watch_memory: bool = False) -> Cost:
    """Times a whole process. The store lies beside the project, and is its own."""
    environment = os.environ | {"KERNMILL_CACHE": f"{root}-store"}
    start, peak = time.perf_counter(), 0.0
    with subprocess.Popen(command, cwd=root, env=environment, stdout=subprocess.DEVNULL) as process:
        while watch_memory and process.poll() is None:
            peak = max(peak, _peak_megabytes(process.pid))
            time.sleep(0.02)
    if process.returncode:
        raise SystemExit(f"{shlex.join(command)} failed in {root}")
    return Cost(time.perf_counter() - start, peak)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])
