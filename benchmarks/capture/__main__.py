"""Captures, builds, tunes and serves real Triton programs, and times them beside Triton's JIT.

    python -m benchmarks.capture [PROGRAM...] [--folder FOLDER] [--seconds LIMIT]

Needs a GPU, torch, transformers, liger-kernel and fla-core. Served programs run under --strict,
with an empty PATH and an empty Triton cache, and their losses and gradients must match the JIT's.
Triton's first steps take minutes on one core each, so they run beside kernmill's stages. Each
figure is printed when it is known, and a stage that fails does not stop the others.
"""

import argparse
import contextlib
import json
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from kernmill.commands.scaffold import init
from kernmill.model.project import REPORT
from kernmill.samples.storage import sample_folder
from kernmill.util.machine import cores

from ..helpers.tables import print_head, print_row
from .processes import PROGRAMS, Measured, Processes, StageError

WORKLOADS = {
    "chunk_delta_rule": ("fla_step", "chunk_delta_rule"),
    "llama": ("llama_step",),
    "fused_recurrent_gla": ("fla_step", "fused_recurrent_gla"),
    "chunk_linear_attn": ("fla_step", "chunk_linear_attn"),
}
_NEW_LENGTHS = (0.4886, 4.395)  # as multiples of the captured one; no result is divisible by 16
_STAGES = {"build": (), "tune": ("tune",), "bundle": ()}
_MAX_DIFFERENCE = 2.0**-7  # one step of bfloat16, since two autotuners may pick other configs
_TRITON, _WARM, _SERVED = "Triton", "Triton, warm cache", "served"


class Benchmark:
    def __init__(self, processes: Processes, pool: ThreadPoolExecutor) -> None:
        self._processes, self._pool, self._folder = processes, pool, processes.folder
        self.rows: dict[tuple[str, str], dict[str, str]] = {}
        self.failures: list[str] = []
        self._measured: dict[tuple[str, str], Measured] = {}
        self._under_the_jit: dict[str, Future[None]] = {}  # first steps, until they are compared

    def _say(self, text: str) -> None:
        print(f"[{time.monotonic() - self._processes.start:5.1f} s] {text}", flush=True)

    def _note(self, name: str, row: str, column: str, figure: str) -> None:
        self.rows.setdefault((name, row), {})[column] = figure
        self._say(f"{name}, {column}: {row}: {figure}")

    @contextlib.contextmanager
    def _stage(self) -> Iterator[None]:
        try:
            yield
        except StageError as error:
            self.failures.append(str(error).partition("\n")[0])
            self._say(str(error))

    def _results(self, name: str, column: str, scale: float) -> str:
        return str(self._folder / f"{name}-{column}-{scale}.pt")

    def _first_steps(self, name: str, column: str) -> None:
        program = self._measured[name, column]

        def seconds(scale: float) -> float:
            return float(program.ask("first_step", scale, self._results(name, column, scale)))

        with self._stage():
            self._note(name, "first step", column, f"{seconds(1):.3g} s")
            if column == _TRITON:
                self._start(name, _WARM)
            if column != _WARM:
                worst = max(map(seconds, _NEW_LENGTHS))
                self._note(
                    name, "worst first step at a new length", column, f"{worst * 1e3:,.1f} ms"
                )

    def _start(self, name: str, column: str, bundle: Path | None = None) -> None:
        cache = self._folder / f"{name}-{'served' if bundle else 'jit'}-cache"
        variables, prefix = {"TRITON_CACHE_DIR": str(cache)}, list[object]()
        if bundle:
            variables |= {"PATH": str(self._folder / "no-programs"), "CC": "", "CXX": ""}
            prefix = ["-m", "kernmill_runtime", "--strict", bundle, "--", sys.executable]
        label = f"{name}-{column.replace(', ', '-').replace(' ', '-')}"
        program = Measured(self._processes, label, WORKLOADS[name], variables, prefix)
        self._measured[name, column] = program

    def _launch_times(self, name: str, column: str) -> None:
        program = self._measured[name, column]
        with self._stage():
            for kind, time_taken in program.ask("host_times").items():
                self._note(name, f"host time of a launch, {kind}", column, f"{time_taken:.1f} µs")
        with self._stage():
            times = program.ask("device_times")
            self._say(f"{name}, {column}: { ({key: round(us, 1) for key, us in times.items()}) }")
            self._note(
                name, "kernels' time on the device", column, f"{sum(times.values()):,.1f} µs"
            )

    def _kernmill(self, names: Sequence[str], project: Path, stage: str, *words: object) -> float:
        seconds, output = self._processes.kernmill(f"{names[0]}-{stage}", project, *words)
        lines = [line for line in output.splitlines() if not line.startswith("[")]
        self._say("\n    ".join([f"{project.name}: {stage} says", *lines[-40:]]))
        self._note(" + ".join(names), stage, _SERVED, f"{seconds:.1f} s")
        return seconds

    def _capture(self, names: Sequence[str], project: Path) -> float:
        init(str(project), empty=True)
        total = 0.0
        for name in names:
            module, *arguments = WORKLOADS[name]
            command = sys.executable, PROGRAMS / f"{module}.py", *arguments
            with self._stage():
                total += self._kernmill([name], project, "capture", "capture", "--", *command)
        return total

    def _drop_samples_that_fail(self, project: Path, stage: str) -> None:
        """After a stage has failed, this lets the later ones still make a bundle to measure."""
        if (report := project / REPORT).exists():
            shutil.copy(report, self._folder / f"{project.name}-{stage}-report.log")
            rows = json.loads(report.read_text())["variants"]
            for kernel in {row["kernel"] for row in rows if row["status"] == "failed"}:
                shutil.rmtree(project / sample_folder(kernel), ignore_errors=True)

    def _serve(self, names: Sequence[str], project: Path, captured: "Future[float]") -> None:
        seconds = [captured.result()]
        for stage, words in _STAGES.items():
            with self._stage():
                seconds.append(self._kernmill(names, project, stage, *words))
                continue
            self._drop_samples_that_fail(project, stage)
        if len(seconds) == 1 + len(_STAGES):
            row = f"capture, build and tune, on {cores()} cores"
            self._note(" + ".join(names), row, _SERVED, f"{sum(seconds):.1f} s")
        for name in names:
            self._start(name, _SERVED, project / "generated/bundle")
        for name in names:
            with self._stage():
                self._measured[name, _SERVED].ask("ready")
        for name in names:
            self._first_steps(name, _SERVED)
            self._launch_times(name, _SERVED)
            self._finish_those_that_are_ready()

    def _check(self, name: str) -> None:
        differences: list[float] = []
        for scale in (1, *_NEW_LENGTHS):
            paths = [self._results(name, column, scale) for column in (_SERVED, _TRITON)]
            if all(map(os.path.exists, paths)):  # else that step has been reported as a failure
                differences += self._measured[name, _TRITON].ask("compare", *paths).values()
        if not differences:
            return
        equal = f"{differences.count(0)} of {len(differences)} bit for bit"
        self._note(name, "losses and gradients", _SERVED, f"{equal}, worst {max(differences):.1e}")
        if not all(each <= _MAX_DIFFERENCE for each in differences):
            raise StageError(f"{name}: the served results differ from the JIT's")
        if any((self._folder / f"{name}-served-cache").glob("*/*")):
            raise StageError(f"{name}: Triton compiled something while the program was served")

    def _finish_those_that_are_ready(self) -> None:
        for name, first_steps in list(self._under_the_jit.items()):
            if first_steps.done() and _SERVED in self.rows.get((name, "first step"), ()):
                self._finish(name)

    def _finish(self, name: str) -> None:
        self._under_the_jit.pop(name).result()
        with self._stage():
            self._check(name)
        self._launch_times(name, _TRITON)
        if (name, _WARM) in self._measured:
            self._first_steps(name, _WARM)

    def run(self, names: Sequence[str]) -> None:
        """The first program has a project of its own, so that its stages are timed from nothing."""
        submit = self._pool.submit
        for name in names:
            self._start(name, _TRITON)
            self._under_the_jit[name] = submit(self._first_steps, name, _TRITON)
        groups = {self._folder / "first": names[:1], self._folder / "others": names[1:]}
        captures = {p: submit(self._capture, group, p) for p, group in groups.items() if group}
        for project, captured in captures.items():
            self._serve(groups[project], project, captured)
        for name in sorted(self._under_the_jit, key=lambda n: not self._under_the_jit[n].done()):
            self._finish(name)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.capture", description=__doc__)
    parser.add_argument("programs", nargs="*", metavar="PROGRAM", help=", ".join(WORKLOADS))
    parser.add_argument("--folder", type=Path, help="an empty one, to keep the projects and logs")
    parser.add_argument("--seconds", type=float, default=1200, help="when all stages are ended")
    options = parser.parse_args()
    if unknown := set(options.programs) - WORKLOADS.keys():
        parser.error(f"there is no program {min(unknown)}, only {', '.join(WORKLOADS)}")
    with tempfile.TemporaryDirectory() as temporary, ThreadPoolExecutor(len(WORKLOADS) + 2) as pool:
        (folder := (options.folder or Path(temporary)).resolve()).mkdir(parents=True, exist_ok=True)
        with contextlib.closing(Processes(folder, options.seconds)) as processes:
            benchmark = Benchmark(processes, pool)
            benchmark.run(options.programs or list(WORKLOADS))
    columns = _TRITON, _WARM, _SERVED
    print_head("Served beside Triton's JIT", ["program", "", *columns])
    for key, figures in sorted(benchmark.rows.items()):
        print_row([*key, *(figures.get(column, "") for column in columns)])
    if benchmark.failures:
        raise SystemExit("\n".join(["", *benchmark.failures]))


if __name__ == "__main__":
    main()
