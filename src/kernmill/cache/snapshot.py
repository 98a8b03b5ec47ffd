"""One build's view of its input files: each is hashed once, and edits are noticed."""

import functools
import hashlib
import json
import os
import stat
import time
from collections.abc import Callable, Iterable
from io import BufferedReader
from typing import NamedTuple, TypeVar

from ..util.files import ABSENT as ABSENT
from ..util.files import PRESENT as PRESENT
from ..util.files import Signature, canonical, digest, digest_json, entries, signature, signature_of
from .generated_inputs import GeneratedInputs
from .importable import Importable
from .observations import LISTING, observation
from .store import LocalStore

T = TypeVar("T")

States = dict[str, str]

_LARGE = 1 << 20
_SECOND = 10**9


class FileState(NamedTuple):
    state: str
    signature: Signature | None  # None where the file was not read, or would not hold still
    taken: int


def _tick(ctime: int) -> int:
    """How long a file system may go on giving writes this same timestamp."""
    return 2 * _SECOND if ctime % _SECOND == 0 else _SECOND // 50


def _hash_file(file: BufferedReader) -> str:
    return hashlib.file_digest(file, "sha256").hexdigest()


class Snapshot:
    """Paths are relative to the project where they lie inside it, and else absolute."""

    def __init__(
        self, root: str, store: LocalStore | None, importable: Importable | None = None
    ) -> None:
        """A worker has no store, and keeps one view of what can be imported."""
        self._importable = importable
        self.generated: GeneratedInputs | None = None
        self.root = root
        self._store = store
        self._contents: dict[str, FileState] = {}
        self._presences: dict[str, FileState] = {}
        self._state_sets: dict[str, States] = {}

    def _full(self, path: str) -> str:
        return path if path[0] == "/" else f"{self.root}/{path}"

    def update(self, *names: str) -> int:
        """Comes before the first look at any input, since a user's task may write it."""
        return self.generated.update(names) if self.generated else 0

    def _steadily(
        self, path: str, use: Callable[[BufferedReader, Signature], T]
    ) -> tuple[T, Signature | None]:
        """Returns what `use` read, and a signature that any later edit will change."""
        for _ in range(3):
            with open(self._full(path), "rb") as file:
                before: Signature = signature_of(os.fstat(file.fileno()))
                tick = _tick(before[0])
                if time.time_ns() - before[0] < tick:
                    time.sleep(tick / _SECOND)
                value = use(file, before)
            if signature(self._full(path)) == before:
                return value, before
        return value, None

    def read(self, path: str) -> tuple[bytes, FileState]:
        self.update(path)
        content, steady = self._steadily(path, lambda file, _: file.read())
        return content, FileState(digest(content), steady, time.time_ns())

    def content(self, path: str) -> FileState:
        def hash_it(file: BufferedReader, current: Signature) -> str:
            if current[2] < _LARGE or self._store is None:
                return _hash_file(file)
            key = digest_json([self._full(path), current])
            return self._store.large_digest(key, lambda: _hash_file(file))

        if (sight := self._contents.get(path)) is None:
            self.update(path)
            try:
                sight = FileState(*self._steadily(path, hash_it), time.time_ns())
            except OSError:
                sight = FileState(ABSENT, None, time.time_ns())
            self._contents[path] = sight
        return sight

    def presence(self, path: str) -> FileState:
        if (sight := self._presences.get(path)) is None:
            self.update(path)
            state = PRESENT if os.access(self._full(path), os.F_OK) else ABSENT
            sight = self._presences[path] = FileState(state, None, time.time_ns())
        return sight

    def listing(self, folder: str) -> tuple[list[str], FileState]:
        """A folder's entries. Its signature changes when any comes or goes."""
        self.update(observation(LISTING, folder))
        return self._listing(folder)

    def _listing(self, folder: str) -> tuple[list[str], FileState]:
        full = self._full(folder)
        if (before := signature(full)) is None:
            return [], FileState(ABSENT, None, time.time_ns())
        if time.time_ns() - before[0] < (tick := _tick(before[0])):
            time.sleep(tick / _SECOND)
        names = entries(full)
        steady = before if signature(full) == before else None
        return names, FileState(digest_json(names), steady, time.time_ns())

    @functools.cached_property
    def importable(self) -> Importable:
        return self._importable or Importable(self.root)

    @functools.cached_property
    def search_path(self) -> dict[str, FileState]:
        """The places where modules are found. Installing or removing one changes such a folder."""
        archives, entries = self.importable.archives, self.importable.entries
        sights = {path: self.content(path) for path in archives.values()}
        return sights | {path: self._listing(path)[1] for path in entries if path not in archives}

    def is_unchanged(self, path: str, sight: FileState) -> bool:
        return sight.signature is not None and signature(self._full(path)) == sight.signature

    def _predates(self, path: str, moment: int) -> bool:
        """Whether the path has led to these same contents since before `moment`."""
        full = self._full(path)
        try:
            times = [os.stat(full).st_ctime_ns]
            for way in {full, os.path.realpath(full)}:
                while way != os.path.dirname(way):
                    status = os.lstat(way)
                    # A folder's ctime also moves when it gains an entry, but then its mtime does.
                    if not stat.S_ISDIR(status.st_mode) or status.st_ctime_ns > status.st_mtime_ns:
                        times.append(status.st_ctime_ns)
                    way = os.path.dirname(way)
        except OSError:
            return False
        return all(ctime + _tick(ctime) < moment for ctime in times)

    def states_since(
        self, started: int, read: Iterable[str], probed: Iterable[str]
    ) -> States | None:
        """The states that an action met, or None if one may have changed since it started."""
        states, steady = {}, True
        for path in probed:
            now = PRESENT if os.access(self._full(path), os.F_OK) else ABSENT
            sight = self.presence(path)
            if sight.state != now:
                sight = self._presences[path] = FileState(now, None, time.time_ns())
            if now == PRESENT and sight.taken > started:
                steady &= self._predates(path, started)
            states[path] = now
        for path in read:
            sight = self.content(path)
            if not self.is_unchanged(path, sight):
                self._contents.pop(path, None)
                sight = self.content(path)
            if sight.taken > started:
                steady &= self._predates(path, started)
            steady &= sight.signature is not None
            states[path] = sight.state
        return states if steady else None

    def save_states(self, states: States) -> str:
        content = canonical(states)
        name = digest(content)
        if self._store and name not in self._state_sets:
            self._store.put(content)
            self._state_sets[name] = states
        return name

    def load_states(self, name: str) -> States | None:
        if self._store and name not in self._state_sets and (content := self._store.get(name)):
            self._state_sets[name] = json.loads(content)
        return self._state_sets.get(name)
