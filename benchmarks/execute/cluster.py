"""What a cluster costs for each action, beside a local build on the same cores.

python -m benchmarks.execute.cluster [VARIANTS]
"""

import contextlib
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import distributed

from benchmarks.helpers.many_variants import write_project
from benchmarks.helpers.processes import free_port
from kernmill.util.machine import SCHEDULER, cores

_ROUNDS = 3
_ON_LOOPBACK = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
# Says at its exit how long the build's own process has computed, without its children.
_BUILD = """
import atexit, sys, time
from kernmill.commands.cli import main
atexit.register(lambda: print("client", time.process_time()))
sys.exit(main([]))
"""


class Cost(NamedTuple):
    """In seconds."""

    wall: float
    client: float
    scheduler: float
    worker: float


@contextlib.contextmanager
def _dask(*words: str) -> Iterator[int]:
    command = [sys.executable, "-m", "dask", *words, *_ON_LOOPBACK]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            yield process.pid
        finally:
            process.kill()


def _computed(process: int) -> float:
    fields = Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def _build(variants: int, variables: Mapping[str, str], servers: list[int]) -> tuple[Cost, str]:
    with tempfile.TemporaryDirectory() as folder:
        write_project(root := Path(folder, "project"), variants)
        environment = {**os.environ, "KERNMILL_CACHE": f"{folder}/store", **variables}
        before = [time.monotonic(), *map(_computed, servers)]
        done = subprocess.run(
            [sys.executable, "-c", _BUILD],
            cwd=root,
            env=environment,
            capture_output=True,
            text=True,
            check=True,
        )
        wall, *theirs = (
            b - a for a, b in zip(before, [time.monotonic(), *map(_computed, servers)], strict=True)
        )
    return Cost(wall, float(done.stdout.split()[-1]), *theirs), done.stderr


def main() -> None:
    variants = int(sys.argv[1]) if sys.argv[1:] else 300
    port = str(free_port())
    address = f"tcp://127.0.0.1:{port}"
    with (
        _dask("scheduler", "--port", port) as scheduler,
        _dask("worker", address, "--no-nanny", "--nthreads", str(cores())) as worker,
    ):
        with distributed.Client(address, timeout=60) as client:
            client.wait_for_workers(1)
        servers, places = [scheduler, worker], {"local": "", "cluster": address}
        log = _build(20, {SCHEDULER: address, "KERNMILL_DEBUG": "1"}, servers)[1]
        costs: dict[tuple[str, int], list[Cost]] = {}
        for _ in range(_ROUNDS):
            for name, place in places.items():
                for size in (1, variants):
                    costs.setdefault((name, size), []).append(
                        _build(size, {SCHEDULER: place}, servers)[0]
                    )
    medians = {
        key: Cost(*map(statistics.median, zip(*each, strict=True))) for key, each in costs.items()
    }
    print(f"{'ms for each action':20}", *(f"{field:>10}" for field in Cost._fields), " one variant")
    for name in places:
        pairs = zip(medians[name, 1], medians[name, variants], strict=True)
        each = (f"{(many - one) / (2 * variants - 2) * 1e3:10.2f}" for one, many in pairs)
        print(f"{name:20}", *each, f"{medians[name, 1].wall:9.2f} s")
    walls = [medians[name, variants].wall for name in places]
    print(f"cluster / local: {walls[1] / walls[0]:.2f}")
    for activity in ("the compiler", "verification"):
        sizes = re.findall(rf"{activity} on \S+ (\d+) bytes out, (\d+) back", log)
        out, back = (statistics.median(map(int, each)) for each in zip(*sizes, strict=True))
        print(f"{activity}: {out:,.0f} bytes out, {back:,.0f} back")


if __name__ == "__main__":
    main()
