"""Trims the store. A build that runs meanwhile sees only misses."""

import contextlib
import glob
import os
import re
import time
from typing import NamedTuple

from ..errors import BuildError
from ..text import count
from .local import LAYOUT, SHELVES, STAGING

DEFAULT_SIZE = "10G"
_ABANDONED_AFTER = 3600
_BYTES = {"": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30, "t": 1 << 40}
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_NUMBER = r"(\d+(?:\.\d+)?) *"


class _Entry(NamedTuple):
    used: float
    size: int
    path: str


def parse_size(text: str) -> float:
    match = re.fullmatch(_NUMBER + r"([kmgt]?)(?:i?b)?", text.strip().lower())
    if not match:
        raise BuildError(f"size={text} is not a size such as 500M or 10G")
    return float(match[1]) * _BYTES[match[2]]


def parse_age(text: str) -> float:
    match = re.fullmatch(_NUMBER + r"([smhdw])|0", text.strip().lower())
    if not match:
        raise BuildError(f"age={text} is not an age such as 90m, 12h or 30d")
    return float(match[1]) * _SECONDS[match[2]] if match[1] else 0


def _find(folder: str, pattern: str) -> list[_Entry]:
    found = []
    for path in glob.iglob(f"{glob.escape(folder)}/{LAYOUT}/{pattern}"):
        with contextlib.suppress(FileNotFoundError):
            status = os.lstat(path)
            found.append(_Entry(status.st_mtime, max(status.st_size, 512 * status.st_blocks), path))
    return found


def collect(folder: str, size: str | None, age: str | None) -> str:
    """Removes what is older than `age`, then the least recently used down to `size`."""
    if size is None and age is None:
        size = DEFAULT_SIZE
    room = float("inf") if size is None else parse_size(size)
    oldest = float("-inf") if age is None else time.time() - parse_age(age)
    hexadecimal = "[0-9a-f]"
    stored = f"{hexadecimal * 2}/{hexadecimal * 62}"
    entries = [entry for shelf in SHELVES for entry in _find(folder, f"{shelf}/{stored}")]
    staged = _find(folder, f"{STAGING}/{hexadecimal * 12}-*")
    doomed = [entry for entry in staged if entry.used < time.time() - _ABANDONED_AFTER]
    kept = 0
    for entry in sorted(entries, reverse=True):
        room -= entry.size
        if room < 0 or entry.used < oldest:
            doomed.append(entry)
        else:
            kept += entry.size
    for entry in doomed:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(entry.path)
    freed = sum(entry.size for entry in doomed)
    return (
        f"{folder}: removed {count(len(doomed), 'file')} ({freed / 2**20:.1f} MiB), "
        f"kept {kept / 2**20:.1f} MiB"
    )
