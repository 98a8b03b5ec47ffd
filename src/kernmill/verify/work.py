"""Counts the work of a case in steps, which unlike its time are the same on every machine.

A step is a basic block of a C kernel's traced copy. The work of a reference is weighted to match.
"""

import contextlib
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

STEPS_PER_ELEMENT, STEPS_PER_OPERATION = 4, 1024  # of a NumPy operation
_STEPS_PER_LINE = 64


class LineSteps:
    """The steps for the lines of Python that run in one file."""

    def __init__(self, path: str | None) -> None:
        self._path = path
        self.steps = 0

    def _on_event(self, frame: FrameType, event: str, argument: Any) -> Any:
        if frame.f_code.co_filename != self._path:
            return None
        self.steps += _STEPS_PER_LINE
        return self._on_event

    @contextlib.contextmanager
    def counting(self) -> Iterator[None]:
        before = sys.gettrace()
        sys.settrace(self._on_event)
        try:
            yield
        finally:
            sys.settrace(before)
