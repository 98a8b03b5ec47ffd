"""What a build prints: a progress bar or plain lines, then failures, then a summary."""

import os
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from typing import IO, TYPE_CHECKING, Any

from doit.exceptions import UnmetDependency
from doit.reporter import ConsoleReporter
from doit.task import Task

from ..builder.step import BUNDLE_STEP
from ..builder.summary import BuildSummary
from ..model.project import BUNDLE, REPORT
from ..util.text import escape_unencodable, printable
from .graph import OwnTask, StepTask

if TYPE_CHECKING:
    from rich.progress import Progress

_SLOW_STAGES = ("compile:", "verify:")
_warned: set[str] = set()


def warn(message: str) -> None:
    if message not in _warned:
        _warned.add(message)
        print(f"kernmill: {message}", file=sys.stderr, flush=True)


def print_error(message: str) -> None:
    print(f"error: {printable(message)}", file=sys.stderr, flush=True)


def _count_slow_tasks(tasks: Mapping[str, Task], selected: Sequence[str]) -> int:
    reached, pending = set(), list(selected)
    while pending:
        if (name := pending.pop()) not in reached and name in tasks:
            reached.add(name)
            pending += tasks[name].task_dep
    return sum(name.startswith(_SLOW_STAGES) for name in reached)


class Terminal(ConsoleReporter):  # type: ignore[misc]
    """Users' own tasks are reported as doit always reports them."""

    desc = "kernmill's progress and summary"

    def __init__(self, outstream: IO[str], options: Mapping[str, Any]) -> None:
        super().__init__(outstream, options)
        escape_unencodable(outstream)
        self.errors: dict[str, str] = {}  # by the task's label
        self._bundle_line: str | None = None
        self._wants_bar = outstream.isatty() and not os.environ.get("CI")
        self._wants_bar &= os.environ.get("TERM") != "dumb"
        self._bar: Progress | None = None
        self._total = self._finished = 0
        self._started: dict[str, float] = {}
        self._lock = threading.Lock()

    def write(self, text: str) -> None:
        if self._bar:
            self._bar.console.out(text, end="", highlight=False)
        else:
            self.outstream.write(text)
            self.outstream.flush()

    def initialize(self, tasks: Mapping[str, Task], selected_tasks: Sequence[str]) -> None:
        self._total = _count_slow_tasks(tasks, selected_tasks)

    def _show_bar(self, task: StepTask) -> None:
        if self._bar is None:
            from rich import progress
            from rich.console import Console
            from rich.table import Column

            self._bar = progress.Progress(
                progress.BarColumn(bar_width=24),
                progress.MofNCompleteColumn(),
                progress.TimeElapsedColumn(),
                progress.TextColumn(
                    "{task.description}", table_column=Column(no_wrap=True, ratio=1)
                ),
                console=Console(file=self.outstream),
                transient=True,
                expand=True,
            )
            self._bar.add_task("", total=self._total, completed=self._finished)
            self._bar.start()
        self._bar.update(self._bar.task_ids[0], description=task.label)

    def _advance(self, task: OwnTask, verdict: str | None) -> None:
        """Without a bar, prints a line for the task if there is a `verdict`."""
        if not task.name.startswith(_SLOW_STAGES):
            return
        with self._lock:
            self._finished += 1
            started = self._started.pop(task.name, None)
            if self._bar:
                self._bar.update(self._bar.task_ids[0], completed=self._finished)
            elif verdict and started is not None:
                seconds = time.monotonic() - started
                self.write(
                    f"[{self._finished}/{self._total}] {task.label} {verdict} {seconds:.1f} s\n"
                )

    def execute_task(self, task: Task) -> None:
        if not isinstance(task, OwnTask):
            super().execute_task(task)
        elif not isinstance(task, StepTask):
            self._hide_bar()  # a command prints its own lines, and redrawing would disturb timings
        elif task.name.startswith(_SLOW_STAGES):
            with self._lock:
                self._started[task.name] = time.monotonic()
                if self._wants_bar:
                    self._show_bar(task)

    def add_success(self, task: Task) -> None:
        if isinstance(task, OwnTask):
            did_work = task.step_result.did_work
            if task.name == BUNDLE_STEP:
                self._bundle_line = f"{BUNDLE} {'was written' if did_work else 'is up to date'}"
            self._advance(task, "in" if did_work else None)

    def skip_uptodate(self, task: Task) -> None:
        if isinstance(task, OwnTask):
            self.add_success(task)
        else:
            super().skip_uptodate(task)

    def add_failure(self, task: Task, fail: Any) -> None:
        if not isinstance(task, OwnTask):
            super().add_failure(task, fail)
        elif isinstance(fail, UnmetDependency):
            self._advance(task, None)
        else:
            self.errors[task.label] = fail.message
            # A missing compiler fails many tasks at once, and the summary reports it once.
            self._advance(task, None if task.step_result.lacks_tool else "failed after")

    def _hide_bar(self) -> None:
        with self._lock:
            if self._bar:
                self._bar.stop()
                self._bar = None

    def complete_run(self) -> None:
        with self._lock:
            self._wants_bar = False
        self._hide_bar()
        super().complete_run()

    def show_failures(self, summary: BuildSummary) -> None:
        for paragraph in summary.failures(self.errors):
            print(printable(paragraph), file=sys.stderr, flush=True)

    def show_summary(self, summary: BuildSummary, seconds: float) -> None:
        lines = [*summary.counts(seconds), *summary.warnings()]
        if self._bundle_line:
            lines.append(self._bundle_line)
        elif self.errors:
            details = f"; details are in {REPORT}" if summary.has_report else ""
            lines.append(f"the build failed, and {BUNDLE} is as it was{details}")
        if targets := summary.buildable_targets():
            lines.append(f"to build the rest: kernmill targets={','.join(targets)}")
        self.write(printable("\n".join(lines)) + "\n")
