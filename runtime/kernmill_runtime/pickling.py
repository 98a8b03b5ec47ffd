"""A library is pickled as a reference to its bundle, as a function is to its module."""

import os
from collections.abc import Mapping
from typing import Any

from .errors import BundleError
from .manifest import MANIFEST, KernelEntry, read_manifest

# In a wheel this is the package's folder, which holds the bundle beside the runtime.
_HOME = os.path.dirname(os.path.dirname(os.path.realpath(__file__)))
_IS_IN_A_WHEEL = "." in str(__package__)


def _load_again(source: str, sha256: str | None, require: str, counters: bool, entries: Any) -> Any:
    from .library import open_library

    return open_library(source, sha256, require, counters, entries)


def _load_from_the_wheel(source: str, *settings: Any) -> Any:
    return _load_again(os.path.join(_HOME, source), *settings)


class BundleReference:
    """Unpickles as a library. Kernels that are pickled together get the same one."""

    def __init__(
        self,
        source: str,
        sha256: str | None,
        folder: str,
        entries: Mapping[str, KernelEntry],
        settings: tuple[str, bool],
    ) -> None:
        """`source` is the path or URL that was loaded, and `folder` holds its unpacked files."""
        self._source = source if "://" in source else os.path.abspath(source)
        self._sha256 = sha256
        self._folder = folder
        self._entries = entries
        self._settings = settings

    def _is_unchanged(self) -> bool:
        try:
            return read_manifest(os.path.join(self._folder, MANIFEST)) == self._entries
        except BundleError:
            return False

    def __reduce__(self) -> tuple[Any, ...]:
        if not self._is_unchanged():
            # The bundle was rebuilt after loading. Its old binaries stay while this process holds
            # them, so the pickle takes the old manifest along and runs the same kernels.
            return _load_again, (self._folder, None, *self._settings, self._entries)
        if _IS_IN_A_WHEEL and self._folder.startswith(f"{_HOME}/"):
            inside = os.path.relpath(self._folder, _HOME)
            return _load_from_the_wheel, (inside, None, *self._settings, None)
        if "://" not in self._source:
            return _load_again, (self._source, self._sha256, *self._settings, None)
        from .sources import without_credentials

        digest = os.path.basename(self._folder)  # an archive is unpacked under its SHA-256
        return _load_again, (without_credentials(self._source), digest, *self._settings, None)
