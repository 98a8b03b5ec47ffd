"""Writes an export's files, and replaces or removes only those of an earlier export."""

import argparse
import os
import shlex
import sys
from collections.abc import Mapping, Sequence

from ...cache.dependency_tracker import DependencyTracker
from ...errors import BuildError
from ...util.files import digest, entries, read_or_none, remove, write_atomically
from . import COMMANDS, DRIVER, lists
from .environment import CONFIG_FILE, HSACO
from .export_files import ExportedFiles

_DRIVER_START = "#!/bin/sh\n# Written by kernmill misa."


def _write_if_changed(path: str, content: bytes) -> bool:
    """Leaves a file that is already right alone, so that `make` sees no change."""
    if read_or_none(path) == content:
        return False
    if os.path.isdir(path):
        raise BuildError(f"{path} is a folder, so it was not replaced")
    os.makedirs(folder := os.path.dirname(os.path.abspath(path)), exist_ok=True)
    write_atomically(path, content, folder)
    return True


def _driver_script(options: argparse.Namespace) -> bytes:
    """Unless its caller's variables name others, it runs the code objects in its own folder."""
    command = shlex.join([sys.executable, "-P", "-m", "kernmill"])
    targets = shlex.join(["--targets", options.targets] if options.targets else [])
    config = shlex.quote(os.path.abspath(options.config))
    lines = (
        _DRIVER_START,
        'case "${1:---help}" in',
        "-h | --help) set -- conv --help ;;",
        f"{' | '.join(COMMANDS)}) ;;",
        f'*) echo "error: start with one of {", ".join(COMMANDS)}, not $1" >&2; exit 2 ;;',
        "esac",
        f'[ -n "${HSACO}" ] || export {HSACO}="$(dirname -- "$0")"',
        f'[ -n "${CONFIG_FILE}" ] || export {CONFIG_FILE}={config}',
        f'exec {command} "$@" {targets}'.rstrip() + "\n",
    )
    return os.fsencode("\n".join(lines))


def _check_replaceable(files: Mapping[str, bytes], folder: str) -> None:
    """Raises BuildError if one of these would replace a file that an export did not write."""
    names = (name for name in entries(folder) if name.endswith(".json"))
    indexes = (read_or_none(f"{folder}/{name}") for name in names)
    listed = {f"{folder}/{name}" for index in indexes for name in lists.files_listed(index)}
    for path, content in files.items():
        if not (old := read_or_none(path)) or old == content or path in listed:
            continue
        is_list = lists.is_document(old) or lists.is_list_of_rows(old)
        if not is_list and not old.startswith(_DRIVER_START.encode()):
            raise BuildError(f"{path} was not written by kernmill misa, so nothing was written")


def write_export(
    made: ExportedFiles,
    options: argparse.Namespace,
    destinations: Sequence[str],
    tracker: DependencyTracker,
) -> int:
    """Returns how many files in the folder changed. `tracker` watches all files afterwards."""
    index, folder = f"{made.name}.json", options.dir
    listed = lists.document(made.name, list(made.files), made.entries)
    earlier = set(lists.files_listed(read_or_none(f"{folder}/{index}")))
    files = made.files | {DRIVER: _driver_script(options), index: listed}
    files = {f"{folder}/{name}": content for name, content in files.items()}
    extras = dict(zip(destinations, ("".join(made.rows).encode(), listed), strict=False))
    _check_replaceable(files | extras, folder)
    if made.files.keys() - earlier:  # so that the next run knows them if this one is killed
        names = sorted({*earlier, *made.files})
        _write_if_changed(f"{folder}/{index}", lists.document(made.name, names, []))
    for name in earlier.difference(made.files):
        if os.path.isfile(path := f"{folder}/{name}"):
            remove(path)
    written = sum(_write_if_changed(path, content) for path, content in files.items())
    if not os.access(f"{folder}/{DRIVER}", os.X_OK):
        os.chmod(f"{folder}/{DRIVER}", 0o755)
    for path, content in extras.items():
        _write_if_changed(path, content)
    for path, content in (files | extras).items():
        if tracker.digest(os.path.join(os.getcwd(), path)) != digest(content):
            tracker.inputs_unchanged = False  # another program has changed it already
    return written
