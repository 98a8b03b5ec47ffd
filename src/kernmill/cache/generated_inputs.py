"""What the build knows of inputs that a user's own tasks write."""

from collections.abc import Iterable
from typing import Protocol


class GeneratedInputs(Protocol):
    def update(self, names: Iterable[str]) -> int:
        """Brings up to date whatever of these paths and observations a task writes. Each task runs
        at most once. Returns when the last of them ended, in nanoseconds, or 0 if none had to run.

        Raises BuildError if one has failed.
        """

    def named_in(self, message: str) -> list[str]:
        """The targets that an error mentions, as a compiler does with a header that it misses."""
