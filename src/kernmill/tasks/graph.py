"""The chain's steps as doit tasks."""

from collections.abc import Callable, Sequence
from typing import IO, Any

from doit.action import BaseAction
from doit.exceptions import TaskFailed
from doit.task import Task

from ..builder.build import Build
from ..builder.step import BUNDLE_STEP, STAGES, BuildStep
from ..errors import BuildError, describe_os_error
from ..model.project import RETIRED


class Work(BaseAction):  # type: ignore[misc]
    """doit's own Python action swaps sys.stdout, which is not safe among threads."""

    out = err = result = None

    def __init__(self, work: Callable[[], None]) -> None:
        self._work = work
        self.values: dict[str, Any] = {}

    def execute(self, out: IO[str] | None = None, err: IO[str] | None = None) -> Any:
        try:
            self._work()
        except BuildError as error:
            return TaskFailed(str(error))
        except BrokenPipeError:  # as under `| head`, which ends the whole command
            raise
        except OSError as error:
            return TaskFailed(f"cannot write {describe_os_error(error)}")
        return None


def remove_output(
    task: str, build: Build, paths: Sequence[str], outstream: IO[str], dryrun: bool
) -> None:
    """What `clean` does for a task."""
    existing = build.owned.present(paths)
    more = f" and {len(existing) - 1} more" if existing[1:] and not dryrun else ""
    for path in existing if dryrun else existing[:1]:
        outstream.write(f"{task} - removing {path}{more}\n")
    if not dryrun:
        build.has_cleaned = True
        if not build.owned.remove(paths):
            outstream.write(
                f"{task} - an application has the bundle loaded, so its binaries wait in "
                f"{RETIRED} for a later build or clean\n"
            )


class OwnTask(Task):  # type: ignore[misc]
    """A task of kernmill's. One that stands for a whole stage has no step."""

    def __init__(
        self, name: str, build: Build, step: BuildStep | None = None, **details: Any
    ) -> None:
        if step:
            details |= {"task_dep": step.needs, "targets": step.products}
        super().__init__(name, [Work(step.run)] if step else None, **details)
        self.step = step
        self._build = build

    def _output(self) -> Sequence[str]:
        stage, _, kernel = self.name.partition(":")
        if stage == "expand":
            kernels = [kernel] if kernel else self._build.kernels
            return [path for name in kernels for path in self._build.owned.of_kernel(name)]
        return self._build.owned.of_the_project() if stage == BUNDLE_STEP else list(self.targets)

    def clean(self, outstream: IO[str], dryrun: bool) -> None:
        remove_output(self.name, self._build, self._output(), outstream, dryrun)


def make_tasks(build: Build, before_bundle: Sequence[str]) -> list[Task]:
    """A kernel that is not loaded gets no tasks of its own: the stage's task stands for them."""
    members: dict[str, list[Task]] = {stage: [] for stage in STAGES}
    for kernel in build.loaded.values():
        for step in kernel.steps:
            stage = step.name.partition(":")[0]
            members[stage].append(OwnTask(step.name, build, step, subtask_of=stage))
    tasks: list[Task] = []
    earlier: list[str] = []
    for stage, purpose in STAGES.items():
        needs = [*earlier, *(task.name for task in members[stage])]
        tasks += [OwnTask(stage, build, task_dep=needs, has_subtask=True, doc=purpose)]
        tasks += members[stage]
        earlier = [stage]
    bundling = "gather the verified variants into generated/bundle (the default)"
    bundle = OwnTask(BUNDLE_STEP, build, build.bundle, doc=bundling)
    bundle.task_dep[:0] = before_bundle
    return [*tasks, bundle]
