"""Trims the store. For a build that runs meanwhile, this only causes cache misses."""

import contextlib
import glob
import os
import time
from typing import NamedTuple

from ..util.quantities import parse_age, parse_size
from ..util.text import count
from . import LAYOUT
from .api_folders import PRIVATE, discard, disk_usage
from .store import SECTIONS, STAGING

DEFAULT_SIZE = "10G"
_ABANDONED_AFTER = 3600


class _StoredFile(NamedTuple):
    used: float
    size: int
    path: str
    is_folder: bool = False


def _find(folder: str, pattern: str) -> list[_StoredFile]:
    found = []
    for path in glob.iglob(f"{glob.escape(folder)}/{LAYOUT}/{pattern}"):
        with contextlib.suppress(FileNotFoundError):
            status = os.lstat(path)
            size = max(status.st_size, 512 * status.st_blocks)
            found.append(_StoredFile(status.st_mtime, size, path))
    return found


def collect(folder: str, size: str | None, age: str | None) -> str:
    """Removes what is older than `age`, then the least recently used down to `size`."""
    if size is None and age is None:
        size = DEFAULT_SIZE
    bytes_left = float("inf") if size is None else parse_size(size)
    oldest = float("-inf") if age is None else time.time() - parse_age(age)
    hexadecimal = "[0-9a-f]"
    stored = f"{hexadecimal * 2}/{hexadecimal * 62}"
    entries = [entry for section in SECTIONS for entry in _find(folder, f"{section}/{stored}")]
    private = _find(folder, f"{PRIVATE}/{hexadecimal * 32}")
    entries += [entry._replace(size=disk_usage(entry.path), is_folder=True) for entry in private]
    staged = _find(folder, f"{STAGING}/{hexadecimal * 12}-*")
    expired = [entry for entry in staged if entry.used < time.time() - _ABANDONED_AFTER]
    kept = 0
    for entry in sorted(entries, reverse=True):
        bytes_left -= entry.size
        if bytes_left < 0 or entry.used < oldest:
            expired.append(entry)
        else:
            kept += entry.size
    files, discarded = [entry for entry in expired if not entry.is_folder], []
    for entry in expired:
        if not entry.is_folder:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(entry.path)
        elif discard(entry.path):
            discarded.append(entry)
        else:
            kept += entry.size
    removed = count(len(files), "file")
    if discarded:
        removed += f" and {count(len(discarded), 'folder')} of kernmill.build"
    freed = sum(entry.size for entry in (*files, *discarded))
    return f"{folder}: removed {removed} ({freed / 2**20:.1f} MiB), kept {kept / 2**20:.1f} MiB"
