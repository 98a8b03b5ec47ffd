"""The order of a build's stages, and the interface of one step."""

import abc
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..errors import BuildError, describe_os_error

# A step needs the step before it in ORDER. The scheduler and doit's tasks both follow from this.
KERNEL_STAGES = ("config", "expand")  # one step for each kernel
VARIANT_STAGES = ("render", "compile", "verify")  # one step for each variant
BUNDLE_STEP = "bundle"  # one step for the project
STAGES = (*KERNEL_STAGES, *VARIANT_STAGES)
ORDER = (*STAGES, BUNDLE_STEP)

REPLAY_LINE = "\nreplay it with: "  # starts the last line of a failed verification's message


def step_name(stage: str, kernel: str = "", variant: str = "") -> str:
    """Without a kernel, the name stands for the whole stage."""
    if not kernel:
        return stage
    return f"{stage}:{kernel}/{variant}" if stage in VARIANT_STAGES else f"{stage}:{kernel}"


def steps_before(stage: str, kernel: str = "", variant: str = "") -> list[str]:
    """The names of the steps that must succeed first."""
    position = ORDER.index(stage)
    return [step_name(ORDER[position - 1], kernel, variant)] if position else []


class StepResult(NamedTuple):
    did_work: bool = False  # False if the output was in place, or came from the cache
    error: str | None = None  # set if the build has to fail
    lacks_tool: bool = False  # whether the error is a missing compiler


def describe_error(error: BuildError | OSError) -> str:
    return f"cannot write {describe_os_error(error)}" if isinstance(error, OSError) else str(error)


def attempt(work: Callable[[], StepResult | None]) -> StepResult:
    """Calls `work`, and turns the errors that users should read into a result."""
    try:
        return work() or StepResult()
    except BrokenPipeError:  # as under `| head`, which ends the whole command
        raise
    except (BuildError, OSError) as error:
        return StepResult(error=describe_error(error))


class BuildStep(abc.ABC):
    stage: str

    def __init__(self, kernel: str = "", variant_id: str = "") -> None:
        self.kernel = kernel
        self.variant_id = variant_id
        self.name = step_name(self.stage, kernel, variant_id)

    @property
    def label(self) -> str:
        """Its name in messages."""
        return self.name

    @property
    def needs(self) -> list[str]:
        return steps_before(self.stage, self.kernel, self.variant_id)

    @property
    def products(self) -> Sequence[str]:
        return ()

    @abc.abstractmethod
    def reasons(self) -> list[str]:
        """Why it is not current."""

    def is_current(self) -> bool:
        """Only answers: it records, writes and uploads nothing, and raises nothing."""
        return not self.reasons()

    @abc.abstractmethod
    def run(self) -> StepResult:
        """Does the work. It may raise BuildError or OSError, so call it through `attempt`."""

    def reuse(self) -> StepResult:
        """Takes the place of `run` when a build finds the step current."""
        return StepResult()

    def update(self) -> StepResult:
        return attempt(self.reuse if self.is_current() else self.run)

    @abc.abstractmethod
    def forget(self) -> None:
        """Drops the step's output or cached result, so that the next build really does the work."""
