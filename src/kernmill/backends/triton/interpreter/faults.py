"""The faults that the interpreter finds in a kernel, and the lines where they occur."""

import sys
import traceback
from types import FrameType

Place = tuple[str, int]  # a file and a line

# The global name by which a rewritten function finds the module `syntax`.
SYNTAX_MODULE = "_kernmill_syntax"


class KernelFaultError(Exception):
    """The message completes "the kernel ..."."""

    def __init__(self, message: str, advice: str | None = None) -> None:
        super().__init__(message)
        self.advice = advice


def _is_kernel_frame(frame: FrameType) -> bool:
    names = frame.f_globals
    return SYNTAX_MODULE in names and not names["__name__"].startswith("triton.")


def current_place() -> Place:
    frame: FrameType | None = sys._getframe(1)
    while frame and not _is_kernel_frame(frame):
        frame = frame.f_back
    return (frame.f_code.co_filename, frame.f_lineno) if frame else ("", 0)


def place_of(error: Exception) -> Place | None:
    steps = traceback.walk_tb(error.__traceback__)
    places = [(frame.f_code.co_filename, line) for frame, line in steps if _is_kernel_frame(frame)]
    return places[-1] if places else None
