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

from ..builder.build import Tally
from ..builder.failures import describe_failures
from ..builder.step import BUNDLE_STEP
from ..model.project import BUNDLE, REPORT
from ..util.text import count, escape_unencodable
from .commands import Command
from .graph import OwnTask

if TYPE_CHECKING:
    from rich.progress import Progress

_SLOW_STAGES = ("compile:", "verify:")
_SHOWN_NOTES = 3
_warned: set[str] = set()


def _printable(text: str) -> str:
    """A build with nothing to do prints only plain text, and is spared the import."""
    if text.replace("\n", "").isprintable():
        return text
    from ..util.printable import printable

    return printable(text)


def warn(message: str) -> None:
    if message not in _warned:
        _warned.add(message)
        print(f"kernmill: {message}", file=sys.stderr, flush=True)


def complain(message: str) -> None:
    print(f"error: {_printable(message)}", file=sys.stderr, flush=True)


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
        self.errors: dict[str, str] = {}  # task -> message
        self.has_bundled = False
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

    def _show_bar(self, task: Task) -> None:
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
        self._bar.update(self._bar.task_ids[0], description=task.name)

    def _advance(self, task: Task, verdict: str | None) -> None:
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
                    f"[{self._finished}/{self._total}] {task.name} {verdict}{seconds:.1f} s\n"
                )

    def execute_task(self, task: Task) -> None:
        if isinstance(task, Command):
            self._hide_bar()  # it prints lines of its own, and redrawing would disturb its timings
        elif not isinstance(task, OwnTask):
            super().execute_task(task)
        elif task.name.startswith(_SLOW_STAGES):
            with self._lock:
                self._started[task.name] = time.monotonic()
                if self._wants_bar:
                    self._show_bar(task)

    def add_success(self, task: Task) -> None:
        if isinstance(task, OwnTask):
            self.has_bundled |= task.name == BUNDLE_STEP
            self._advance(task, "in " if task.step and task.step.did_work else None)

    def skip_uptodate(self, task: Task) -> None:
        if isinstance(task, OwnTask):
            self.add_success(task)
        else:
            super().skip_uptodate(task)

    def add_failure(self, task: Task, fail: Any) -> None:
        if not isinstance(task, OwnTask | Command):
            super().add_failure(task, fail)
        elif isinstance(fail, UnmetDependency):
            self._advance(task, None)
        else:
            self.errors[task.label if isinstance(task, Command) else task.name] = fail.message
            is_shared = isinstance(task, OwnTask) and task.step and task.step.lacks_a_tool
            self._advance(task, None if is_shared else "failed after ")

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

    def show_failures(self, skipped: Mapping[str, str]) -> None:
        for paragraph in describe_failures(self.errors, skipped):
            print(_printable(paragraph), file=sys.stderr, flush=True)

    def summarize(self, tally: Tally, bundle_changed: bool, seconds: float) -> None:
        statuses = tally.statuses
        parts = [f"{tally.compiled:,} built", f"{statuses['ok'] - tally.compiled:,} reused"]
        parts += [f"{statuses['rejected']:,} rejected"] * bool(statuses["rejected"])
        parts += [f"{statuses['failed']:,} failed"]
        lines = [f"{count(statuses.total(), 'variant')}: {', '.join(parts)} ({seconds:.1f} s)"]
        if tally.evidence:
            kinds = [
                k for k in ("device", "emulated", "interpreted", "compiled") if tally.evidence[k]
            ]
            ran = f" ({tally.verified:,} verified now)" if tally.verified else ""
            lines.append(f"evidence: {', '.join(f'{tally.evidence[k]:,} {k}' for k in kinds)}{ran}")
        for note, number in tally.notes.most_common(_SHOWN_NOTES):
            lines.append(f"note on {count(number, 'variant')}: {note}")
        lines += tally.remarks
        lines += tally.stale
        if self.has_bundled:
            lines.append(f"{BUNDLE} {'was written' if bundle_changed else 'is up to date'}")
        elif self.errors:
            lines.append(f"the build failed, and {BUNDLE} is as it was; details are in {REPORT}")
        if tally.buildable:
            lines.append(f"to build the rest: kernmill targets={','.join(tally.buildable)}")
        self.write(_printable("\n".join(lines)) + "\n")
