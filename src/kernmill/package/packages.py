"""Removes a wheel or a C library once the bundle that it was made from is replaced."""

import os

from ..cache.outputs import Outputs
from ..model.project import BUNDLE, CLIB, DIST, MANIFEST, PACKAGE_STATES
from ..util.files import digest, read_or_none

_TASKS = {DIST: "wheel", CLIB: "clib"}  # by the folder that each writes to
_FOREIGN_BUNDLE = b"bundle="


def _state(folder: str) -> str:
    """Holds the digest of the manifest that the folder's package was made from."""
    return f"{PACKAGE_STATES}/{_TASKS[folder]}"


def package_stamp(folder: str) -> str:
    return f"{_state(folder)}.stamp"


def begin_package(outputs: Outputs, folder: str) -> None:
    """Until `finish_package`, the folder counts as out of date."""
    outputs.make_folder(folder)
    outputs.remove(package_stamp(folder))
    outputs.remove(_state(folder))


def finish_package(outputs: Outputs, folder: str, source: str | None) -> None:
    """`source` is the value of `bundle=`. A package of another bundle is left alone by builds."""
    is_own = not source or os.path.realpath(source) == os.path.realpath(outputs.full(BUNDLE))
    manifest = digest(read_or_none(outputs.full(MANIFEST)) or b"").encode()
    outputs.write(_state(folder), manifest if is_own else _FOREIGN_BUNDLE)


def remove_outdated(outputs: Outputs, manifest: bytes) -> list[str]:
    """Call it before the manifest is published. Returns the folders whose packages it removed."""
    current = digest(manifest).encode(), _FOREIGN_BUNDLE
    outdated = [
        folder
        for folder in _TASKS
        if read_or_none(outputs.full(_state(folder))) not in current and outputs.has_own(folder)
    ]
    for folder in outdated:
        outputs.remove(folder)
        outputs.remove(_state(folder))
    return outdated


def describe_removal(folder: str) -> str:
    package = "wheel" if folder == DIST else "C library"
    return (
        f"removed the {package} in {folder}, since it held an earlier bundle; "
        f"`kernmill {_TASKS[folder]}` writes a new one"
    )
