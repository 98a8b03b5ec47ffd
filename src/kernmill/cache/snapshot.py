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
from .module_locator import ModuleLocator
from .observations import LISTING, observation
from .stamps import GeneratedInputs
from .store import LocalStore

T = TypeVar("T")

States = dict[str, str]

_LARGE = 1 << 20
_SECOND = 10**9


class FileState(NamedTuple):
    state: str  # the file's digest, or PRESENT or ABSENT
    signature: Signature | None  # None if the file was not read, or kept changing
    seen_at: int  # in nanoseconds


def _timestamp_resolution(ctime: int) -> int:
    """The nanoseconds for which a file system may give further writes this same timestamp."""
    return 2 * _SECOND if ctime % _SECOND == 0 else _SECOND // 50


def _wait_for_a_new_timestamp(current: Signature) -> None:
    """Afterwards, any write changes the signature."""
    resolution = _timestamp_resolution(current[0])
    if time.time_ns() - current[0] < resolution:
        time.sleep(resolution / _SECOND)


def _hash_file(file: BufferedReader) -> str:
    return hashlib.file_digest(file, "sha256").hexdigest()


class Snapshot:
    """Paths are relative to the project where they lie inside it, and else absolute."""

    def __init__(
        self, root: str, store: LocalStore | None, locator: ModuleLocator | None = None
    ) -> None:
        """A worker passes no store, and a locator that outlives the snapshot."""
        self._locator = locator
        self.generated: GeneratedInputs | None = None
        self.root = root
        self._store = store
        self._contents: dict[str, FileState] = {}
        self._presences: dict[str, FileState] = {}
        self._state_sets: dict[str, States] = {}

    def _full(self, path: str) -> str:
        return path if path[0] == "/" else f"{self.root}/{path}"

    def update(self, *names: str) -> int:
        """Runs any user's task that generates these inputs. Call it before reading one."""
        return self.generated.update(names) if self.generated else 0

    def _read_consistently(
        self, path: str, use: Callable[[BufferedReader, Signature], T]
    ) -> tuple[T, Signature | None]:
        """Returns what `use` read, and a signature that any later edit will change."""
        for _ in range(3):
            with open(self._full(path), "rb") as file:
                before: Signature = signature_of(os.fstat(file.fileno()))
                _wait_for_a_new_timestamp(before)
                value = use(file, before)
            if signature(self._full(path)) == before:
                return value, before
        return value, None

    def read(self, path: str) -> tuple[bytes, FileState]:
        self.update(path)
        content, read_signature = self._read_consistently(path, lambda file, _: file.read())
        return content, FileState(digest(content), read_signature, time.time_ns())

    def content(self, path: str) -> FileState:
        def hash_it(file: BufferedReader, current: Signature) -> str:
            if current[2] < _LARGE or self._store is None:
                return _hash_file(file)
            key = digest_json([self._full(path), current])
            return self._store.cached_digest(key, lambda: _hash_file(file))

        if (found := self._contents.get(path)) is None:
            self.update(path)
            try:
                found = FileState(*self._read_consistently(path, hash_it), time.time_ns())
            except OSError:
                found = FileState(ABSENT, None, time.time_ns())
            self._contents[path] = found
        return found

    def presence(self, path: str) -> FileState:
        if (found := self._presences.get(path)) is None:
            self.update(path)
            state = PRESENT if os.access(self._full(path), os.F_OK) else ABSENT
            found = self._presences[path] = FileState(state, None, time.time_ns())
        return found

    def listing(self, folder: str) -> tuple[list[str], FileState]:
        """A folder's entries. Its signature changes when any comes or goes."""
        self.update(observation(LISTING, folder))
        return self._listing(folder)

    def _listing(self, folder: str) -> tuple[list[str], FileState]:
        full = self._full(folder)
        if (before := signature(full)) is None:
            return [], FileState(ABSENT, None, time.time_ns())
        _wait_for_a_new_timestamp(before)
        names = entries(full)
        listed_signature = before if signature(full) == before else None
        return names, FileState(digest_json(names), listed_signature, time.time_ns())

    @functools.cached_property
    def locator(self) -> ModuleLocator:
        return self._locator or ModuleLocator(self.root)

    @functools.cached_property
    def search_path(self) -> dict[str, FileState]:
        """The state of each entry of `sys.path`, which changes when a module comes or goes."""
        archives, entries = self.locator.archives, self.locator.entries
        states = {path: self.content(path) for path in archives.values()}
        return states | {path: self._listing(path)[1] for path in entries if path not in archives}

    def is_unchanged(self, path: str, found: FileState) -> bool:
        return found.signature is not None and signature(self._full(path)) == found.signature

    def _predates(self, path: str, moment: int) -> bool:
        """Whether the path has led to these same contents since before `moment`."""
        full = self._full(path)
        try:
            times = [os.stat(full).st_ctime_ns]
            for ancestor in {full, os.path.realpath(full)}:
                while ancestor != os.path.dirname(ancestor):
                    status = os.lstat(ancestor)
                    # A folder's ctime also moves when it gains an entry, but then its mtime does.
                    if not stat.S_ISDIR(status.st_mode) or status.st_ctime_ns > status.st_mtime_ns:
                        times.append(status.st_ctime_ns)
                    ancestor = os.path.dirname(ancestor)
        except OSError:
            return False
        return all(ctime + _timestamp_resolution(ctime) < moment for ctime in times)

    def states_since(
        self, started: int, read: Iterable[str], probed: Iterable[str]
    ) -> States | None:
        """The states of an action's inputs, or None if one may have changed since it started."""
        states, all_unchanged = {}, True
        for path in probed:
            now = PRESENT if os.access(self._full(path), os.F_OK) else ABSENT
            found = self.presence(path)
            if found.state != now:
                found = self._presences[path] = FileState(now, None, time.time_ns())
            if now == PRESENT and found.seen_at > started:
                all_unchanged &= self._predates(path, started)
            states[path] = now
        for path in read:
            found = self.content(path)
            if not self.is_unchanged(path, found):
                self._contents.pop(path, None)
                found = self.content(path)
            if found.seen_at > started:
                all_unchanged &= self._predates(path, started)
            all_unchanged &= found.signature is not None
            states[path] = found.state
        return states if all_unchanged else None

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

    def inputs_read(self, name: str) -> list[str]:
        """Those of a result's inputs whose contents count, and not only their existence."""
        states = self.load_states(name) or {}
        return [path for path, state in states.items() if state not in (ABSENT, PRESENT)]
