"""One unit of work, as a scheduler sees it."""

import abc
from collections.abc import Sequence

STAGES = {
    "config": "check each kernel's config",
    "expand": "write each kernel's list of variants",
    "render": "write each variant's source",
    "compile": "compile each variant",
    "verify": "compare each variant with the reference",
}
BUNDLE_STEP = "bundle"
REPLAY_LINE = "\nreplay it with: "  # starts the last line of a failure on a case


class BuildStep(abc.ABC):
    name: str  # "stage:KERNEL", or "stage:KERNEL/VARIANT"
    needs: Sequence[str] = ()
    did_work = False  # whether `run` did more than fetch from the store
    lacks_a_tool = False  # whether that is why `run` failed

    @property
    def products(self) -> Sequence[str]:
        return ()

    @abc.abstractmethod
    def is_current(self) -> bool:
        """Writes nothing in the project, and raises nothing: `run` reports what is wrong."""

    @abc.abstractmethod
    def reasons(self) -> list[str]:
        """Why it is not current."""

    @abc.abstractmethod
    def forget(self) -> None:
        """Makes the next build really do this work."""

    @abc.abstractmethod
    def run(self) -> None:
        """Raises BuildError or OSError."""
