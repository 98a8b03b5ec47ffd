"""The binaries of a bundle: read at their first use, and checked against their digests."""

import contextlib
import fcntl
import hashlib
import os
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

from .errors import BundleError

T = TypeVar("T")

# A folder beside the bundle. A rebuild moves the binaries that it replaces there, named by their
# digests, and deletes them only when no application holds a lock on the bundle's folder.
RETIRED = ".retired"


def sha256_of(content: bytes | memoryview) -> str:
    return hashlib.sha256(content).hexdigest()


class Folder:
    def __init__(self, path: str) -> None:
        self.path = os.path.realpath(path)

    def hold(self) -> None:
        """Keeps a rebuild from deleting the binaries for as long as this object lives."""
        with contextlib.suppress(OSError):  # a file system without locks still serves bundles
            descriptor = os.open(self.path, os.O_RDONLY | os.O_CLOEXEC)
            weakref.finalize(self, os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_SH)


class BinaryFile:
    def __init__(self, folder: Folder, path: str, digest: str) -> None:
        self.folder = folder
        self.path = path
        self.digest = digest
        self._loaded: dict[object, Any] = {}

    def load(self, device: object, loader: Callable[[str, bytes], T]) -> T:
        if device not in self._loaded:
            self._loaded.setdefault(device, self._find(loader))
        loaded: T = self._loaded[device]
        return loaded

    def _find(self, loader: Callable[[str, bytes], T]) -> T:
        leaves = os.path.isabs(self.path) or ".." in self.path.split("/") or "\0" in self.path
        if leaves or not self.digest.isalnum():
            raise BundleError(f"the manifest names {self.path}, which is outside the bundle")
        current = os.path.join(self.folder.path, self.path)
        retired = os.path.join(os.path.dirname(self.folder.path), RETIRED, self.digest)
        # A concurrent rebuild may move it, or move it back.
        for path in (current, retired, current):
            with contextlib.suppress(FileNotFoundError):
                return loader(path, self._read(path))
        raise BundleError(f"{current} is missing; build or copy the bundle again")

    def _read(self, path: str) -> bytes:
        try:
            with open(path, "rb") as file:
                content = file.read()
        except FileNotFoundError:
            raise
        except OSError as error:
            raise BundleError(f"cannot read {path}: {error.strerror}") from None
        if sha256_of(content) != self.digest:
            raise BundleError(f"{path} is damaged: it does not match its SHA-256")
        return content
