"""The command tasks, such as `tune` and `wheel`. They are never up to date.

Each imports its code when it runs, so that a no-op build loads none of it. Each also runs alone.
Timings need that, and two threads that first import one package at once can get half a module.
"""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from doit import get_var
from doit.task import Task

from ..builder.build import Build
from ..builder.step import BUNDLE_STEP, attempt
from ..errors import BuildError
from ..model.project import cache_folder
from ..util.text import say
from . import names
from .gate import Gate
from .graph import OwnTask, Work
from .names import BENCH, REPORT, TUNE
from .selection import TaskSelection

if TYPE_CHECKING:
    from ..builder.tuning import ProjectTuning

_AFTER_TUNING = f"_{TUNE}"


def run_doctor() -> None:
    from ..commands.doctor import doctor

    doctor(get_var)


def _collect_garbage() -> None:
    from ..cache.gc import collect

    say(collect(cache_folder(), get_var("size"), get_var("age")))


class Commands:
    def __init__(self, build: Build, gate: Gate, selection: TaskSelection, is_forced: bool) -> None:
        self._build, self._gate, self._selection = build, gate, selection
        self._is_forced = is_forced
        self._tuning: ProjectTuning | None = None
        self._is_page_due = selection.has(REPORT)
        self._bench_failures: dict[str, str | None] = {}

    @property
    def before_bundle(self) -> list[str]:
        return [_AFTER_TUNING] if self._selection.members(TUNE) else []

    def _replay(self) -> None:
        from ..builder.replay import replay

        replay(self._build, self._selection.arguments, get_var("case"), get_var("under"))

    def _show(self) -> None:
        from ..commands.show import show

        show(self._build, self._selection.arguments, get_var("as"))

    def _write_page(self) -> None:
        self._is_page_due = False
        from ..report.page import write_page

        say(write_page(self._build.root))

    def _pack(self) -> None:
        from ..builder.packing import pack

        pack(self._build, self._selection.arguments, get_var("shape"))

    def _tune(self, kernel: str) -> None:
        from ..builder.tuning import ProjectTuning

        self._tuning = self._tuning or ProjectTuning(self._build, get_var, self._is_forced)
        self._tuning.tune(kernel, is_named=self._selection.is_named(f"{TUNE}:{kernel}"))

    def _conclude_tuning(self) -> None:
        tuning, self._tuning = self._tuning, None
        if tuning:
            tuning.conclude(self._selection.will_bundle)

    def _bench(self, kernel: str) -> None:
        """The first of these tasks times all selected kernels, since a run writes one file.
        Each task then reports its own kernel's failure."""
        from ..bench.run import run_bench

        if kernel not in self._bench_failures:
            selected = self._selection.members(BENCH)
            kernels = selected if kernel in selected else list(self._build.kernels)
            try:
                failures = run_bench(self._build, kernels, get_var)
            except BuildError as error:
                failures = dict.fromkeys(kernels, str(error))
            self._bench_failures |= {name: failures.get(name) for name in kernels}
        if failure := self._bench_failures[kernel]:
            raise BuildError(failure)

    def _write_wheel(self) -> None:
        from ..builder.patched import verify_patched
        from ..package.wheel import write_wheel

        verify = functools.partial(verify_patched, self._build)
        settings = map(get_var, ("name", "version", "bundle"))
        say(write_wheel(self._build.root, verify, *settings))

    def _write_clib(self) -> None:
        from ..execute.runner import Runner
        from ..package.clib import write_clib

        settings = map(get_var, ("name", "version", "bundle"))
        say(write_clib(Runner(self._build.services), *settings))

    def _task(self, name: str, work: Work | None, *needs: str, **details: Any) -> Task:
        details |= {"task_dep": needs, "output": names.OUTPUTS.get(name), "runs_alone": True}
        if name in names.WITH_ARGUMENTS:
            details["pos_arg"] = "arguments"
        return OwnTask(name, self._build, self._gate, work, **details)

    def _subtasks(self, group: str, work: Callable[[str], None], *needs: str) -> list[Task]:
        kernels = self._build.kernels if self._selection.may_need_members(group) else ()
        return [
            self._task(f"{group}:{name}", functools.partial(work, name), *needs, subtask_of=group)
            for name in kernels
        ]

    def tasks(self) -> list[Task]:
        task, selection = self._task, self._selection
        tunings = self._subtasks(TUNE, self._tune)
        timings = self._subtasks(BENCH, self._bench, BUNDLE_STEP)
        all_tunings, all_timings = ([each.name for each in own] for own in (tunings, timings))
        selected_tunings = [f"{TUNE}:{kernel}" for kernel in selection.members(TUNE)]
        selected_timings = [f"{BENCH}:{kernel}" for kernel in selection.members(BENCH)]
        # Also with `bundle=`, since that may name the very bundle that this run writes.
        packaged = [BUNDLE_STEP] if selection.packages_own_bundle or selection.will_bundle else []
        tasks = [
            task(names.BUILD, None, BUNDLE_STEP),
            task(names.REPLAY, self._replay),
            task(names.GC, _collect_garbage),
            task(names.DOCTOR, run_doctor),
            task(TUNE, None, *all_tunings, _AFTER_TUNING, has_subtask=True),
            *tunings,
            task(_AFTER_TUNING, self._conclude_tuning, *selected_tunings or all_tunings),
            task(BENCH, None, *all_timings or [BUNDLE_STEP], has_subtask=True),
            *timings,
            task(REPORT, self._write_page, BUNDLE_STEP, *selected_timings),
            task(names.SHOW, self._show),
            task(names.PACK, self._pack),
            task(names.WHEEL, self._write_wheel, *packaged),
            task(names.C_LIBRARY, self._write_clib, *packaged),
        ]
        return [each for each in tasks if each.label.partition(":")[0] not in selection.replaced]

    def finish(self, has_failed: bool) -> dict[str, str]:
        """Does the work that is due even after a failure, when doit skips the tasks for it.

        Returns the errors, by task.
        """
        due = {TUNE: self._conclude_tuning}
        if self._is_page_due and has_failed:
            due[REPORT] = self._write_page
        return {name: error for name, work in due.items() if (error := attempt(work).error)}
