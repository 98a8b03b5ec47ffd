"""Turns the error of a variant's step into a message and a log, and decides if the build fails."""

import re
import shlex
import shutil
from typing import NamedTuple

from ..errors import BuildError, MissingToolError, ProjectError
from ..execute.action import source_mark
from ..model.project import GENERATED
from ..util.text import encode, readable
from .build_log import LogEntry
from .context import BuildContext
from .step import REPLAY_LINE, describe_error
from .variant_source import VariantSource

_FULL_DISK_BYTES = 1 << 20


class StepError(NamedTuple):
    """What went wrong in a step, as the step saw it."""

    error: BuildError | OSError
    will_recur: bool = False  # whether the same inputs are sure to give the same error
    did_work: bool = False
    log_entry: LogEntry | None = None
    evidence: str = "compiled"  # the kind of run that the variant failed in
    advice: str = ""  # lines to append to the message


class VariantFailure(NamedTuple):
    message: str
    cause: StepError
    is_skipped: bool = False  # the build goes on without the variant, under `on_failure: skip`
    is_project_fault: bool = True  # the project or the machine is at fault, and not the variant
    log_file: str | None = None

    @property
    def lacks_tool(self) -> bool:
        return isinstance(self.cause.error, MissingToolError)

    @property
    def is_final(self) -> bool:
        """Whether another build with the same inputs would only skip the variant again."""
        return self.is_skipped and self.cause.will_recur and self.log_file is not None


def replay_advice(context: BuildContext, source: VariantSource, message: str) -> str:
    """The command that repeats the case which `message` names, if it names one."""
    if not (case := re.search(r"\bon case (\d+) \(", message)):
        return ""
    words = ["kernmill", "replay", source.name, f"case={case[1]}"]
    if context.settings.cases == "full":
        words.append("cases=full")
    if context.settings.targets:
        words.append(f"targets={source.variant.target.name}")
    if "SIGABRT" in message and source.variant.target.runs_on_this_cpu:  # a corrupted heap
        words.append("under=asan")
    return REPLAY_LINE + shlex.join(words)


def _write_log(context: BuildContext, source: VariantSource, stage: str, log: str) -> str | None:
    for number, rendered in enumerate(source.paths):
        log = log.replace(source_mark(number), rendered)
    path = f"{source.folder}/{stage}.log"
    try:
        context.outputs.make_folder(source.folder)
        context.outputs.ensure(path, encode(log.rstrip() + "\n"))
    except OSError:  # the failure itself is still reported
        return None
    return path


def report_failure(
    context: BuildContext, source: VariantSource, stage: str, cause: StepError
) -> VariantFailure:
    """Also writes STAGE.log into the variant's folder."""
    error = cause.error
    if isinstance(error, OSError):
        return VariantFailure(describe_error(error), cause)
    if shutil.disk_usage(context.outputs.full(GENERATED)).free < _FULL_DISK_BYTES:
        # Tools that cannot write often crash, or blame something else.
        message = f"{GENERATED}: No space left on device\n{readable(str(error))}"
        return VariantFailure(message, cause)
    message = readable(source.point_at_origins(str(error)))
    if isinstance(error, MissingToolError):
        message += "\n`targets=` builds the rest without these variants"
    else:
        is_own_fault = not isinstance(error, ProjectError) and not source.may_fail
        message += (
            f"\n{source.remedy}" if source.remedy and is_own_fault and stage == "verify" else ""
        )
        message += cause.advice
    log_file = _write_log(context, source, stage, f"{message}\n\n{error.log}")
    if isinstance(error, ProjectError):
        return VariantFailure(message, cause._replace(evidence="compiled"), log_file=log_file)
    return VariantFailure(message, cause, source.may_fail, False, log_file)
