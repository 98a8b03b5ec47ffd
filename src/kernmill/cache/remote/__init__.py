"""The cache that machines share. If it fails or is slow, the build goes on without it."""

import functools
import json
import os
import re
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, NamedTuple

from ...util.files import digest
from ..remote_address import RemoteAddress
from ..result import ActionResult
from ..serialization import dumps
from ..store import LocalStore
from .filesystems import RemoteFilesystem, describe_error, open_filesystem
from .transfers import NEEDED, PREFETCH, UPLOAD, GaveUpError, Transfers

LAYOUT = "v1"
_RESULTS_PER_KEY = 8
_MISSES_IN_A_ROW = 4
_USUAL_SECONDS = 0.03  # for a result whose own time is not known
_DIGEST = re.compile(r"[0-9a-f]{64}")
_FILE_NAME = re.compile(r"\w[\w.+-]*")


class _RemoteEntry(NamedTuple):
    result: ActionResult[Any]
    seconds: float  # how long the action took

    @property
    def blobs(self) -> list[str]:
        return [self.result.inputs, *self.result.outputs.values()]


def _encode(key: str, entries: list[_RemoteEntry]) -> bytes:
    body = dumps([key, entries], sort_keys=True)
    return f"{digest(body)}\n".encode() + body


def _decode(key: str, content: bytes) -> list[_RemoteEntry] | None:
    """Returns None if the content is damaged."""
    claimed, _, body = content.partition(b"\n")
    try:
        own_key, rows = json.loads(body)
        entries = [_RemoteEntry(ActionResult.from_json(each), float(s)) for each, s in rows]
        is_valid = all(
            all(map(_DIGEST.fullmatch, [*each.blobs, *each.result.subactions]))
            and all(map(_FILE_NAME.fullmatch, each.result.outputs))
            for each in entries
        )
    except (ValueError, TypeError, RecursionError):
        return None
    return entries if is_valid and (claimed, own_key) == (digest(body).encode(), key) else None


def _path(section: str, name: str) -> str:
    return f"{LAYOUT}/{section}/{name[:2]}/{name[2:]}"


class RemoteCache:
    """Downloads go into the local store, and uploads come from it."""

    def __init__(
        self, address: RemoteAddress, store: LocalStore, warn: Callable[[str], None]
    ) -> None:
        self._address, self._store, self._warn = address, store, warn
        self._is_writable, self._has_warned = address.is_writable, False
        self._transfers = Transfers(self._warn_once)
        self._lock = threading.RLock()
        self._started: dict[tuple[str, str], Future[Any]] = {}
        self._sent: set[str] = set()
        self._misses = 0
        self.pending_uploads: set[str] = set()  # the marks of the uploads that have not finished
        self._opening = threading.Lock()
        self._opened: RemoteFilesystem | None = None

    def _warn_once(self, trouble: str | Exception) -> None:
        with self._lock:
            has_warned, self._has_warned = self._has_warned, True
        if not has_warned:
            text = trouble if isinstance(trouble, str) else describe_error(trouble)
            self._warn(f"the remote cache {self._address.shown} {text}; the build goes on locally")

    @property
    def _filesystem(self) -> RemoteFilesystem:
        with self._opening:
            self._opened = self._opened or open_filesystem(self._address)
        return self._opened

    def _start_once(self, work: Callable[[str], Any], name: str, priority: int) -> Future[Any]:
        with self._lock:
            if (key := (work.__name__, name)) not in self._started:
                self._started[key] = Future()
            elif priority != NEEDED:
                return self._started[key]
        self._transfers.start(self._started[key], functools.partial(work, name), priority)
        return self._started[key]

    def _read_entries(self, key: str) -> list[_RemoteEntry]:
        if (content := self._filesystem.read(_path("actions", key))) is None:
            return []
        if (entries := _decode(key, content)) is None:
            self._warn_once("has a damaged entry")
        return entries or []

    def _download_entries(self, key: str) -> list[_RemoteEntry]:
        entries = self._read_entries(key)
        for name in entries[0].blobs if entries else ():  # the newest is the likeliest
            self._start_once(self._download_blob, name, PREFETCH)
        return entries

    def _download_blob(self, name: str) -> bool:
        if self._store.get(name) is not None:
            return True
        if (content := self._filesystem.read(_path("blobs", name))) is None:
            return False
        if digest(content) != name:
            self._warn_once("has a damaged file")
            return False
        return bool(self._store.put(content))

    def _download(self, *names: str) -> bool:
        downloads = [self._start_once(self._download_blob, name, NEEDED) for name in names]
        return all(map(self._transfers.wait, downloads))

    def look_ahead(self, key: str) -> None:
        self._start_once(self._download_entries, key, PREFETCH)

    def _count_miss(self, listing: Future[list[_RemoteEntry]]) -> None:
        self._misses = 0 if listing.result() else self._misses + 1

    def fetch(
        self, key: str, matches: Callable[[str], bool], is_likely: bool
    ) -> ActionResult[Any] | None:
        """Downloads the result whose inputs match, with its files, into the local store.

        After several misses in a row, it stops waiting for results that are not `is_likely`.
        """
        listing = self._start_once(self._download_entries, key, NEEDED)
        if not is_likely:
            listing.add_done_callback(self._count_miss)
            if self._misses >= _MISSES_IN_A_ROW and not listing.done():
                return None
        try:
            for entry in self._transfers.wait(listing):
                result: ActionResult[Any] = entry.result
                if (
                    self._download(result.inputs)
                    and matches(result.inputs)
                    and self._download(*entry.blobs)
                ):
                    self._store.add_result(key, result)
                    self._store.mark(self._mark(key, result))
                    self._transfers.credit(entry.seconds / ((os.cpu_count() or 1) + 1))
                    return result
        except GaveUpError:
            pass
        return None

    def _mark(self, key: str, result: ActionResult[Any]) -> str:
        """Names the local store's flag which says that this cache has the result."""
        return digest(dumps(["shared", self._address.shown, key, result], sort_keys=True))

    def _upload(self, key: str, entry: _RemoteEntry) -> None:
        """The entry goes last, so that no reader finds it without its files."""
        for name in (each for each in entry.blobs if each not in self._sent):
            if (content := self._store.get(name)) is None:
                return
            self._filesystem.write(_path("blobs", name), content)
            self._sent.add(name)
        others = (
            each for each in self._read_entries(key) if each.result.inputs != entry.result.inputs
        )
        self._filesystem.write(
            _path("actions", key), _encode(key, [entry, *others][:_RESULTS_PER_KEY])
        )
        self._store.mark(mark := self._mark(key, entry.result))
        self.pending_uploads.discard(mark)

    def _try_upload(self, key: str, entry: _RemoteEntry) -> None:
        """After a failed upload the cache becomes read-only, since downloads may still work."""
        try:
            if self._is_writable:
                self._upload(key, entry)
        except Exception as error:
            self._is_writable = False
            self._warn_once(f"takes no upload, as it {describe_error(error)}")

    def publish(self, key: str, result: ActionResult[Any], seconds: float | None = None) -> None:
        """Uploads a result unless it is a failure. `seconds` is given for one that is new."""
        if not self._is_writable or not result.inputs or result.failure:
            return
        if seconds is not None or not self._store.is_marked(self._mark(key, result)):
            entry = _RemoteEntry(result, round(seconds or _USUAL_SECONDS, 3))
            self.pending_uploads.add(self._mark(key, result))
            self._transfers.start(Future(), functools.partial(self._try_upload, key, entry), UPLOAD)

    def close(self) -> None:
        self._transfers.close()
