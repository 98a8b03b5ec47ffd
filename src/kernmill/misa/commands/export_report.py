"""What `kernmill misa` prints."""

from collections.abc import Sequence
from typing import NamedTuple

from ...util.text import count
from .opening import warn


class ExportReport(NamedTuple):
    """An export's stamp holds this as JSON, so that a no-op can print it again."""

    table: Sequence[str]
    warnings: Sequence[str]
    notes: Sequence[str]
    summary: str

    def print_summary(self, written: int) -> None:
        for warning in self.warnings:
            warn(warning)
        for note in self.notes:
            print(f"note: {note}")
        print(f"{self.summary}; {count(written, 'file')} changed")
