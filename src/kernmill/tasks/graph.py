"""kernmill's kinds of doit task, and the tasks for a build's steps."""

from collections.abc import Callable, Sequence
from typing import IO, Any

from doit.action import BaseAction
from doit.exceptions import TaskFailed
from doit.task import Task

from ..builder.build import Build
from ..builder.step import BUNDLE_STEP, STAGES, BuildStep, StepResult, attempt, steps_before
from ..model.project import RETIRED
from .gate import Gate

Work = Callable[[], StepResult | None]


class _WorkAction(BaseAction):  # type: ignore[misc]
    """doit's own Python action swaps sys.stdout, which is not safe among threads."""

    out = err = result = None
    step_result = StepResult()

    def __init__(self, work: Work, gate: Gate, runs_alone: bool) -> None:
        self._work, self._gate, self._runs_alone = work, gate, runs_alone
        self.values: dict[str, Any] = {}

    def execute(self, out: IO[str] | None = None, err: IO[str] | None = None) -> Any:
        with self._gate.entered(self._runs_alone):
            self.step_result = attempt(self._work)
        return TaskFailed(self.step_result.error) if self.step_result.error else None


class OwnTask(Task):  # type: ignore[misc]
    """Any task that is not a user's. Unless it is a StepTask, it is never up to date."""

    def __init__(
        self,
        name: str,
        build: Build,
        gate: Gate,
        work: Work | None = None,
        runs_alone: bool = False,
        output: str | None = None,
        **details: Any,
    ) -> None:
        super().__init__(name, [_WorkAction(work, gate, runs_alone)] if work else None, **details)
        self._build, self._output = build, output

    @property
    def label(self) -> str:
        """Its name in messages. A private task, such as _tune, goes by its command's name."""
        return str(self.name.lstrip("_"))

    @property
    def step_result(self) -> StepResult:
        return self.actions[0].step_result if self.actions else StepResult()

    def _outputs(self) -> Sequence[str]:
        return [self._output] if self._output else []

    def clean(self, outstream: IO[str], dryrun: bool) -> None:
        paths = self._outputs()
        existing = self._build.owned.present(paths)
        more = f" and {len(existing) - 1} more" if existing[1:] and not dryrun else ""
        for path in existing if dryrun else existing[:1]:
            outstream.write(f"{self.name} - removing {path}{more}\n")
        if not dryrun and not self._build.owned.clean(paths):
            outstream.write(
                f"{self.name} - an application has the bundle loaded, so its binaries wait in "
                f"{RETIRED} for a later build or clean\n"
            )


class StepTask(OwnTask):
    """Runs one step. Without a step, it is the group of all the tasks of one stage."""

    def __init__(
        self, name: str, build: Build, gate: Gate, step: BuildStep | None = None, **details: Any
    ) -> None:
        if step:
            details |= {"work": step.run, "task_dep": step.needs, "targets": step.products}
        super().__init__(name, build, gate, **details)
        self.step = step

    @property
    def label(self) -> str:
        return self.step.label if self.step else super().label

    def reasons(self) -> list[str]:
        return self.step.reasons() if self.step else self._build.pending_steps([self.name])

    def may_skip(self, is_building: bool) -> bool:
        """Whether it is up to date. A build then reuses the step's output."""
        if not (step := self.step):  # a build reaches a group only after all of its members
            return self._build.is_writable or not self.reasons()
        if step.kernel and self._build.kernels[step.kernel].stamped:
            return True
        return step.is_current() and not (is_building and attempt(step.reuse).error)

    def _outputs(self) -> Sequence[str]:
        stage, _, kernel = self.name.partition(":")
        if stage == "expand":
            kernels = [kernel] if kernel else self._build.kernels
            return [path for name in kernels for path in self._build.owned.of_kernel(name)]
        return self._build.owned.of_the_project() if stage == BUNDLE_STEP else list(self.targets)


def step_tasks(build: Build, gate: Gate, before_bundle: Sequence[str]) -> list[Task]:
    """A kernel that is not loaded gets no tasks of its own: each stage's group stands for them."""
    steps = [step for kernel in build.loaded.values() for step in kernel.steps]
    tasks: list[Task] = []
    for stage in STAGES:
        own = [step for step in steps if step.stage == stage]
        needs = [*steps_before(stage), *(step.name for step in own)]
        tasks.append(StepTask(stage, build, gate, task_dep=needs, has_subtask=True))
        tasks += [StepTask(step.name, build, gate, step, subtask_of=stage) for step in own]
    bundle = StepTask(BUNDLE_STEP, build, gate, build.bundle)
    bundle.task_dep[:0] = before_bundle
    return [*tasks, bundle]
