"""Lays out a private folder as a mirror of the caller's, with a generated/ of its own.

Each entry is a link, so edits show through, and paths in keys and messages are those of a build in
the folder itself. The folders above it are mirrored too, so that `..` leads where it should.
"""

import contextlib
import os
import re
from collections.abc import Collection, Mapping

from ..model.project import BUNDLE, CONFIGS, GENERATED, KERNELS, ORIGIN
from ..util.files import entries, read_or_none, remove, write_atomically
from .request import BuildRequest

_MAX_LINKS = 1000
_CODE = re.compile(r"\.(c|cc|cpp|cxx|cu|cuh|h|hh|hpp|hxx|inc|inl|s|S|j2|py|a|so)$")


def _names_to_link(folder: str, words: Collection[str]) -> list[str]:
    """All of a folder's entries, or of a very large one only code and what the config names."""
    try:
        names = os.listdir(folder)
    except OSError:  # a folder that cannot be listed may still be entered
        return [word for word in words if os.path.lexists(f"{folder}/{word}")]
    if len(names) <= _MAX_LINKS:
        return names
    return [name for name in names if name in words or _CODE.search(name)]


def _link(mirror: str, original: str, names: Collection[str], own: Collection[str]) -> None:
    """Leaves exactly these links in `mirror`, beside its `own` entries."""
    os.makedirs(mirror, exist_ok=True)
    with os.scandir(mirror) as found:
        present = {entry.name: entry.is_symlink() for entry in found if entry.name not in own}
    wanted = set(names).difference(own)
    for name, is_link in present.items():
        if name not in wanted or not is_link:
            remove(f"{mirror}/{name}")
    for name in wanted:
        if not present.get(name):
            os.symlink(os.path.join(original, name), f"{mirror}/{name}")


def _ensure_link(path: str, target: str) -> None:
    with contextlib.suppress(FileExistsError):
        os.symlink(target, path)


def _own_entries(paths: Collection[str]) -> Mapping[str, Collection[str]]:
    """For each folder on the way to these absolute paths, the entries that lead there."""
    own: dict[str, set[str]] = {}
    for path in paths:
        while path != "/":
            path, name = os.path.split(path)
            own.setdefault(path, set()).add(name)
    return own


def make_mirror(folder: str, request: BuildRequest) -> str:
    """Brings the mirror in the private `folder` up to date, and returns its root."""
    tree, origin = f"{folder}/tree", request.origin
    root = os.path.normpath(tree + origin)
    texts = [file.content for file in request.files.values()]
    paths = (path for paths in request.configs.values() for path in paths)
    texts += [read_or_none(f"{origin}/{path}") or b"" for path in paths]
    mentioned = os.fsdecode(b"\n".join(texts))
    words = {CONFIGS, KERNELS, *re.findall(r"(?:-[IL])?(\w[\w.+-]{0,99})", mentioned)}
    words.update(paths[0] for paths in request.configs.values())
    own = _own_entries([os.path.join(origin, path) for path in (GENERATED, *request.files)])
    for original in sorted(own):  # a folder comes before those inside it
        _link(tree + original, original, _names_to_link(original, words), own[original])
    os.makedirs(f"{root}/{GENERATED}", exist_ok=True)
    _ensure_link(f"{root}/{ORIGIN}", origin)
    _ensure_link(f"{folder}/{GENERATED}", os.path.relpath(f"{root}/{GENERATED}", folder))
    for path in (f"{root}/{GENERATED}/{name}" for name in request.configs):
        if os.path.islink(path):  # left from a build in which no kernel had that name
            remove(path)
    # Links to what the project's own tasks wrote in generated/, such as headers.
    for name in set(entries(f"{origin}/{GENERATED}")).difference(request.configs):
        if (path := f"{GENERATED}/{name}") in mentioned and path != BUNDLE and name[0] != ".":
            _ensure_link(f"{root}/{path}", f"{origin}/{path}")
    for path, file in request.files.items():
        if read_or_none(f"{root}/{path}") != file.content:
            write_atomically(f"{root}/{path}", file.content, folder)
    return root
