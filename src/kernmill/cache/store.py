"""The local store, which maps a cache key to action results, and a digest to bytes.

Any number of builds and `gc` share it without locks. Files appear by rename and are checked
when read, so the worst that a race, a kill or damage can cause is a cache miss.
"""

import contextlib
import os
from collections.abc import Callable
from typing import Any

from ..util.files import digest, read_or_none, seal, unseal, write_atomically
from . import LAYOUT
from .result import ActionResult
from .serialization import to_json

SECTIONS = ("actions", "blobs", "digests", "entry-points")
STAGING = "tmp"
_RESULTS_PER_KEY = 64


class LocalStore:
    def __init__(self, folder: str, warn: Callable[[str], None]) -> None:
        self._folder = folder
        self._warn = warn
        self._unwritten: dict[str, bytes] = {}  # kept in memory if the store cannot be written

    def _path(self, section: str, name: str) -> str:
        return f"{self._folder}/{LAYOUT}/{section}/{name[:2]}/{name[2:]}"

    def _read(self, section: str, name: str) -> bytes | None:
        path = self._path(section, name)
        content = read_or_none(path)
        if content is not None:
            with contextlib.suppress(OSError):
                os.utime(path)  # `gc` removes what has not been used for longest
        return self._unwritten.get(path, content)

    def _write(self, section: str, name: str, content: bytes) -> None:
        path = self._path(section, name)
        try:
            write_atomically(path, content, f"{self._folder}/{LAYOUT}/{STAGING}")
        except OSError as error:
            self._unwritten[path] = content
            self._warn(
                f"cannot write to the store {self._folder}: {error.strerror}. This build's work "
                "is not kept there; set KERNMILL_CACHE, or run `kernmill gc` if the disk is full"
            )

    def get(self, name: str) -> bytes | None:
        content = self._read("blobs", name)
        return content if content is not None and digest(content) == name else None

    def put(self, content: bytes) -> str:
        name = digest(content)
        if self._read("blobs", name) != content:
            self._write("blobs", name, content)
        return name

    def _entry(self, section: str, key: str) -> Any:
        entry = unseal(self._read(section, key))
        return entry[1] if entry and entry[0] == key else None

    def results(self, key: str) -> list[ActionResult[Any]]:
        """Returns one result for each state of the inputs, such as headers; the newest first."""
        return [ActionResult.from_json(fields) for fields in self._entry("actions", key) or ()]

    def add_result(self, key: str, result: ActionResult[Any]) -> None:
        others = [old for old in self.results(key) if old.inputs != result.inputs]
        self._write("actions", key, seal([key, to_json([result, *others][:_RESULTS_PER_KEY])]))

    def forget(self, key: str) -> None:
        """Leaves an empty entry, so that the action runs again even if a remote cache has it."""
        self._write("actions", key, seal([key, []]))

    def is_forgotten(self, key: str) -> bool:
        return bool(self._entry("actions", key) == [])

    def mark(self, name: str) -> None:
        """Sets a persistent flag, such as for a result that has been uploaded."""
        self._write("digests", name, seal([name, True]))

    def is_marked(self, name: str) -> bool:
        return bool(self._entry("digests", name))

    def cached_digest(self, key: str, compute: Callable[[], str]) -> str:
        """Saves hashing a compiler again in every build. `key` covers the file's signature."""
        known: str | None = self._entry("digests", key)
        if known is None:
            known = compute()
            self._write("digests", key, seal([key, known]))
        return known
