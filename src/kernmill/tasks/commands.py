"""The tasks that are no step of a build, and are never up to date.

Each imports its code when it runs, so that a build with nothing to do pays for none of it.
"""

import functools
import os
import threading
from collections.abc import Callable, Sequence
from typing import IO, Any

from doit import get_var
from doit.task import Task

from ..builder.build import Build
from ..builder.step import BUNDLE_STEP
from ..errors import BuildError
from ..model.project import BENCH_RESULTS, CLIB, DIST, KIT, REPORT_PAGE, cache_folder
from .graph import Work, remove_output
from .names import BENCH, C_LIBRARY, DOCTOR, GC, PACK, REPLAY, REPORT, SHOW, TUNE, WHEEL
from .selection import TaskSelection

_AFTER_TUNING = "_after_tuning"


def _say(text: str) -> None:
    print(text, flush=True)


def consult_doctor() -> None:
    from ..commands.doctor import doctor

    doctor(os.getcwd(), get_var, _say)


class Command(Task):  # type: ignore[misc]
    def __init__(
        self, name: str, work: Callable[[], None] | None, runs_alone: bool = False, **details: Any
    ) -> None:
        super().__init__(name, [Work(work)] if work else None, **details)
        self.runs_alone = runs_alone
        self.label = TUNE if name == _AFTER_TUNING else name


class _FileCommand(Command):
    """Its file is no doit target, or a user's task that reads it would start the errand."""

    def __init__(
        self, name: str, work: Callable[[], None] | None, build: Build, path: str, **details: Any
    ) -> None:
        super().__init__(name, work, **details)
        self._build, self._path = build, path

    def clean(self, outstream: IO[str], dryrun: bool) -> None:
        remove_output(self.name, self._build, [self._path], outstream, dryrun)


class Commands:
    def __init__(self, build: Build, selection: TaskSelection, is_forced: bool) -> None:
        self._build = build
        self._selection = selection
        self._is_forced = is_forced
        self._owes_conclusion = False
        self._owes_page = selection.has(REPORT)
        # Held to write a file, since the first action of a build empties the scratch folder.
        self._writing = threading.Lock()
        self._bench_failures: dict[str, str | None] = {}

    @property
    def before_bundle(self) -> list[str]:
        return [_AFTER_TUNING] if self._selection.members(TUNE) else []

    def _collect_garbage(self) -> None:
        from ..cache.gc import collect

        print(collect(cache_folder(), get_var("size"), get_var("age")))

    def _replay(self) -> None:
        from ..builder.replay import replay

        replay(self._build, self._selection.arguments, get_var("case"), get_var("under"))

    def _show(self) -> None:
        from ..commands.show import show

        show(self._build, self._selection.arguments, get_var("as"))

    def _write_page(self) -> None:
        self._owes_page = False
        from ..report.page import write_page

        with self._writing:
            _say(write_page(self._build.root))

    def _pack(self) -> None:
        from ..builder.packing import pack

        pack(self._build, self._selection.arguments, get_var("shape"), _say)

    def _tune(self, kernel: str) -> None:
        from ..builder.tuning import tune_kernel

        self._owes_conclusion = True
        is_named = self._selection.names(f"{TUNE}:{kernel}")
        tune_kernel(self._build, kernel, get_var, self._is_forced, is_named, _say)

    def _conclude_tuning(self) -> None:
        if self._owes_conclusion:
            from ..builder.tuning import conclude

            self._owes_conclusion = False
            conclude(self._build, _say)

    def _bench(self, kernel: str) -> None:
        """The first of these tasks times all selected kernels, since they make one run, with one
        verdict and one file. Each task then answers for its own kernel."""
        from ..bench.run import run_bench

        if kernel not in self._bench_failures:
            selected = self._selection.members(BENCH)
            kernels = selected if kernel in selected else list(self._build.kernels)
            try:
                failures = run_bench(self._build, kernels, get_var, _say)
            except BuildError as error:
                failures = dict.fromkeys(kernels, str(error))
            self._bench_failures |= {name: failures.get(name) for name in kernels}
        if failure := self._bench_failures[kernel]:
            raise BuildError(failure)

    def _members(self, group: str, work: Callable[[str], None], needs: Sequence[str]) -> list[Task]:
        kernels = self._build.kernels if self._selection.may_need_members(group) else ()
        details: dict[str, Any] = {"runs_alone": True, "subtask_of": group, "task_dep": needs}
        return [Command(f"{group}:{k}", functools.partial(work, k), **details) for k in kernels]

    def _tune_tasks(self) -> list[Task]:
        members = self._members(TUNE, self._tune, [])
        names = [task.name for task in members]
        selected = [f"{TUNE}:{kernel}" for kernel in self._selection.members(TUNE)]
        purpose = "time the variants on this machine, and record the fastest for each shape"
        return [
            Command(TUNE, None, task_dep=[*names, _AFTER_TUNING], has_subtask=True, doc=purpose),
            *members,
            Command(_AFTER_TUNING, self._conclude_tuning, True, task_dep=selected or names),
        ]

    def _bench_tasks(self) -> list[Task]:
        members = self._members(BENCH, self._bench, [BUNDLE_STEP])
        details = {
            "task_dep": [task.name for task in members] or [BUNDLE_STEP],
            "has_subtask": True,
            "doc": "time the shipped kernels beside their peers, as in: bench baseline=FILE",
        }
        return [_FileCommand(BENCH, None, self._build, BENCH_RESULTS, **details), *members]

    def _report_tasks(self) -> list[Task]:
        timings = [f"{BENCH}:{kernel}" for kernel in self._selection.members(BENCH)]
        details = {"task_dep": [BUNDLE_STEP, *timings], "doc": f"build, and write {REPORT_PAGE}"}
        return [_FileCommand(REPORT, self._write_page, self._build, REPORT_PAGE, **details)]

    def _show_tasks(self) -> list[Task]:
        purpose = "print a variant's code, as in: show KERNEL/VARIANT as=source|ops|ptx|asm"
        return [Command(SHOW, self._show, pos_arg="variant", doc=purpose)]

    def _pack_tasks(self) -> list[Task]:
        purpose = f"write {KIT}, which verifies and tunes these binaries on another machine"
        details = {"runs_alone": True, "pos_arg": "kernels", "doc": purpose}
        return [_FileCommand(PACK, self._pack, self._build, KIT, **details)]

    def _write_wheel(self) -> None:
        from ..builder.patched import verify_patched
        from ..package.wheel import write_wheel

        verify = functools.partial(verify_patched, self._build)
        with self._writing:
            _say(
                write_wheel(self._build.root, verify, *map(get_var, ("name", "version", "bundle")))
            )

    def _wheel_tasks(self) -> list[Task]:
        purpose = f"build, and write a wheel that needs NumPy alone to {DIST}"
        details = {"task_dep": [BUNDLE_STEP] * self._selection.wraps_the_bundle, "doc": purpose}
        return [_FileCommand(WHEEL, self._write_wheel, self._build, DIST, **details)]

    def _write_clib(self) -> None:
        from ..package.clib import write_clib

        with self._writing:
            _say(write_clib(self._build.runner(), *map(get_var, ("name", "version", "bundle"))))

    def _clib_tasks(self) -> list[Task]:
        purpose = f"build, and write a C library to {CLIB}"
        details = {"task_dep": [BUNDLE_STEP] * self._selection.wraps_the_bundle, "doc": purpose}
        return [_FileCommand(C_LIBRARY, self._write_clib, self._build, CLIB, **details)]

    def tasks(self) -> list[Task]:
        replaying = "run one case alone, as in: replay KERNEL/VARIANT case=3 under=gdb"
        trimming = "trim the store, as in: gc size=5G age=30d"
        makers = {
            TUNE: self._tune_tasks,
            BENCH: self._bench_tasks,
            REPORT: self._report_tasks,
            SHOW: self._show_tasks,
            PACK: self._pack_tasks,
            WHEEL: self._wheel_tasks,
            C_LIBRARY: self._clib_tasks,
        }
        return [
            Command(REPLAY, self._replay, pos_arg="variant", doc=replaying),
            Command(GC, self._collect_garbage, doc=trimming),
            Command(DOCTOR, consult_doctor, doc="say what this machine can build and run"),
            *(task for name in self._selection.errands for task in makers[name]()),
        ]

    def finish(self, has_failed: bool) -> dict[str, str]:
        """Does what is due however the run went, and returns the errors by task.

        doit runs no task whose dependency has failed, and none that was not asked for.
        """
        due = {TUNE: self._conclude_tuning}
        if self._owes_page and has_failed:
            due[REPORT] = self._write_page
        failures = {name: Work(work).execute() for name, work in due.items()}
        return {name: failure.message for name, failure in failures.items() if failure}
