"""Logs and messages, cut to a bounded size and freed of the project's absolute path."""

import os
import re

from ...model.project import GENERATED
from ...util.text import decode

# A compiler's first error is at the head of its log, and a traceback's cause at the tail.
LOG_HEAD, LOG_TAIL = 12_000, 4_000
MAX_MESSAGE, SHORT_MESSAGE = 4_000, 160
LOG_BUDGET, REASON_BUDGET = 2_000_000, 1_000_000

# Text split at its variant's id, so that texts that differ only in that id are equal.
Pieces = tuple[str, ...]


class _Budget:
    """Limits the characters in the page. Equal texts count once, since they are stored once."""

    def __init__(self, characters: int) -> None:
        self._left = characters
        self._stored: set[Pieces] = set()

    def fits(self, pieces: Pieces) -> bool:
        size = sum(map(len, pieces))
        if pieces not in self._stored and size <= self._left:
            self._left -= size
            self._stored.add(pieces)
        return pieces in self._stored


def _clip(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[:length]}…"


def _split(text: str, variant: str) -> Pieces:
    return tuple(text.split(variant)) if variant else (text,)


def _head_and_tail(path: str) -> str:
    with open(path, "rb") as file:
        skipped = os.fstat(file.fileno()).st_size - LOG_HEAD - LOG_TAIL
        if skipped <= 0:
            return decode(file.read(LOG_HEAD + LOG_TAIL))
        head = decode(file.read(LOG_HEAD))
        file.seek(skipped, os.SEEK_CUR)
        return f"{head}\n\n[… {skipped:,} bytes left out …]\n\n{decode(file.read(LOG_TAIL))}"


class Excerpts:
    def __init__(self, root: str) -> None:
        self._root = root
        self._generated = os.path.realpath(os.path.join(root, GENERATED)) + os.sep
        spellings = sorted({os.path.abspath(root), os.path.realpath(root)}, key=len, reverse=True)
        self._prefix = re.compile(rf"(?<![\w.])(?:{'|'.join(map(re.escape, spellings))})/")
        self._logs, self._reasons = _Budget(LOG_BUDGET), _Budget(REASON_BUDGET)

    def message(self, text: str) -> str:
        return _clip(self._prefix.sub("", text), MAX_MESSAGE)

    def reason(self, text: str, variant: str) -> Pieces:
        """A failure's reason. It is shortened once the page's budget for reasons is used up."""
        text = self.message(text)
        whole = _split(text, variant)
        return whole if self._reasons.fits(whole) else _split(_clip(text, SHORT_MESSAGE), variant)

    def log(self, path: str, variant: str) -> Pieces | None:
        """A log's head and tail. None if it is unreadable, or the budget for logs is used up."""
        try:
            real = os.path.realpath(os.path.join(self._root, path))
            # The page gets shared, so a symbolic link must not pull another file into it.
            if not real.startswith(self._generated) or not os.path.isfile(real):
                return None
            pieces = _split(self._prefix.sub("", _head_and_tail(real)), variant)
        except (OSError, ValueError):
            return None
        return pieces if self._logs.fits(pieces) else None
