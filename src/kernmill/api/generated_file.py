"""A file that `kernmill.build` writes from what it was given."""

import textwrap
from collections.abc import Mapping
from typing import NamedTuple

PREFIX = "kernmill_given"  # keeps the generated files apart from the caller's
CONFIG = f"{PREFIX}.yaml"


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


def unindented(text: str) -> str:
    """A string in triple quotes is often indented as the code around it."""
    return textwrap.dedent(text) if text.lstrip("\r\n").startswith((" ", "\t")) else text
