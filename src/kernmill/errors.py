"""Errors that users read: a cause, and never a traceback."""

from collections.abc import Iterable


class BuildError(Exception):
    """`log` holds a tool's full output, where there is more than the message."""

    def __init__(self, message: str, log: str = "") -> None:
        super().__init__(message)
        self.log = log
        self.looked_at: Iterable[str] = ()  # files that the project's code may have missed
        self.opened: Iterable[str] = ()  # those of them whose contents it wanted


class ProjectError(BuildError):
    """Met while a variant was built, but no fault of that variant's, so it is never skipped."""


class MissingToolError(ProjectError):
    """This machine cannot build for a target. Any backend's `compile_action` may raise it.

    `trouble` names no variant, so that all which share it are reported as one. `remedy` is a
    command that installs what is missing.
    """

    def __init__(self, trouble: str, remedy: str | None = None, log: str = "") -> None:
        super().__init__(f"{trouble}\ninstall it with: {remedy}" if remedy else trouble, log)
        self.trouble = trouble
        self.remedy = remedy


class KernelEndedError(Exception):
    """An emulator has stopped a kernel, or died with it. The message completes "the kernel ..."."""


class StandInLimitError(Exception):
    """What stands in for a device cannot run a variant, which says nothing against the variant."""


class GpuBusyError(Exception):
    """The GPU or its memory is taken. It is no BuildError, so that no check counts it against a
    variant or a case. A worker reports it as a ProjectError."""

    def __str__(self) -> str:
        return f"{self.args[0]}\nother programs may be using the GPU; try again when it is free"


def suggestion(word: str, choices: Iterable[str]) -> str:
    """The end of a message about an unknown word: the nearest choice, or all of them."""
    import difflib

    known = list(dict.fromkeys(choices))
    if near := difflib.get_close_matches(word, known, n=1):
        return f"; did you mean {near[0]}?"
    return f"; known: {', '.join(known)}" if 0 < len(known) <= 30 else ""


def describe_os_error(error: OSError) -> str:
    path = error.filename2 or error.filename
    return f"{path}: {error.strerror}" if path else str(error.strerror or error)
