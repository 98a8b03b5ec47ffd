"""The interface to the inputs that a user's own doit tasks generate."""

from collections.abc import Iterable
from typing import Protocol


class GeneratedInputs(Protocol):
    def update(self, names: Iterable[str]) -> int:
        """Runs the tasks that write any of these paths or observations, each at most once.

        Returns the time in nanoseconds at which the last one ended, or 0 if none had to run.
        Raises BuildError if one has failed.
        """

    def named_in(self, message: str) -> list[str]:
        """Returns the tasks' targets that an error message names, such as a missing header."""
