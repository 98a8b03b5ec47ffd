"""A file that `kernmill.build` writes from what it was given."""

from collections.abc import Mapping
from typing import NamedTuple


class GeneratedFile(NamedTuple):
    content: bytes
    label: str = ""  # what messages call it, if the caller has not named it
    origins: Mapping[int, str] | None = None  # by line, if its lines differ from the caller's

    def location(self, line: str | None) -> str:
        if line is None:
            return self.label
        if self.origins is None:
            return f"{self.label}:{line}"
        return self.origins.get(int(line), self.label)
