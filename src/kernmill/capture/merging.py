"""Turns the folder of a run into configs, and moves its samples to theirs."""

import codecs
import contextlib
import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

import yaml

from ..cache.serialization import from_json
from ..config.discovery import find_configs
from ..errors import BuildError
from ..model.project import KERNELS
from ..model.targets import NAMES
from ..samples.storage import (
    MEMORY,
    SampleError,
    memory_file,
    read_sample,
    sample_files,
    sample_folder,
)
from ..util.files import entries, read_or_none, remove, write_atomically
from ..util.text import decode, encode
from .config_merge import ConfigMerge, Merged
from .naming import Home, copy_text, find_homes
from .observations import COMPILED, NOTE, OBSERVATION, Note, Observation, all_samples

T = TypeVar("T")


class Captured(NamedTuple):
    config: str
    state: str  # new, updated or unchanged
    merged: Merged
    samples: int
    partial_samples: int  # over the size limit, so without all of their memory


@dataclass
class RunResult:
    functions: list[Captured] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    compiled: set[str] = field(default_factory=set)  # one name for each kernel of torch.compile


def _read_all(folder: str, suffix: str, kind: type[T]) -> dict[str, T]:
    found = {}
    for path in (f"{folder}/{name}" for name in entries(folder) if name.endswith(suffix)):
        with contextlib.suppress(LookupError, TypeError, ValueError):  # of another version
            found[path] = from_json(kind, json.loads(read_or_none(path) or b""))
    return found


def _write(root: str, path: str, content: bytes) -> bool:
    """Returns whether that changed the file. A link to it stays a link."""
    real = os.path.realpath(os.path.join(root, path))
    if is_different := read_or_none(real) != content:
        write_atomically(real, content, os.path.dirname(real), hidden=True)
    return is_different


def _in_style_of(old: bytes, text: str) -> bytes:
    if text == decode(old):
        return old
    mark = codecs.BOM_UTF8 if old.startswith(codecs.BOM_UTF8) else b""
    return mark + encode(text.replace("\n", "\r\n") if b"\r\n" in old else text)


def _file_samples(root: str, run: str, name: str, seen: Sequence[Observation]) -> tuple[int, int]:
    """Also deletes the samples of earlier versions of the function, which verify nothing."""
    folder = os.path.join(root, sample_folder(name))
    ids = tuple({each.function.id for each in seen})
    for path in all_samples(root):  # also from the folder of a config that was renamed
        is_renamed = not path.startswith(os.path.dirname(run)) and not _has_config(root, path)
        if os.path.basename(path).startswith(ids) and (path.startswith(run) or is_renamed):
            os.makedirs(folder, exist_ok=True)
            os.replace(os.path.join(root, path), os.path.join(folder, os.path.basename(path)))
    fingerprints, kept = {each.function.fingerprint for each in seen}, []
    devices = {each.function.target for each in seen}
    for path in sample_files(root, name):
        with contextlib.suppress(SampleError):  # the build reports it
            if (sample := read_sample(root, path)).fingerprint in fingerprints:
                kept.append(sample)
            elif sample.target in devices:  # on another, the function may read other constants
                remove(os.path.join(root, path))
    return len(kept), sum(not each.is_whole for each in kept)


def _has_config(root: str, sample: str) -> bool:
    return os.path.basename(os.path.dirname(sample)) in find_configs(root)


def _merge_function(
    root: str, run: str, home: Home, seen: Sequence[Observation], targets: Sequence[str]
) -> Captured:
    function = seen[-1].function
    old = read_or_none(os.path.join(root, home.config)) or b""
    try:
        merged = ConfigMerge(home.config, decode(old), seen).run(home.source, targets)
    except yaml.YAMLError:
        raise BuildError(
            f"{home.config}: capture can add only to one document with each key at a line's start"
        ) from None
    files = {path: text for each in seen for path, text in each.files.items()}
    files = {p: text for p, text in files.items() if not os.path.lexists(os.path.join(root, p))}
    if function.location.source and home.copied != function.fingerprint:
        files[f"{KERNELS}/{home.source}"] = copy_text(function)
    changes = [_write(root, path, encode(text)) for path, text in files.items()]
    changes.append(_write(root, home.config, _in_style_of(old, merged.text)))
    state = "new" if not old else "updated" if any(changes) else "unchanged"
    return Captured(home.config, state, merged, *_file_samples(root, run, home.name, seen))


def merge_run(root: str, run: str, targets: Sequence[str], result: RunResult) -> None:
    """The caller holds the lock. What a faulty config cannot take stays for the next capture."""
    folder = os.path.join(root, run)
    observations = _read_all(folder, OBSERVATION, Observation)
    groups: dict[object, list[str]] = {}
    for path in sorted(observations, key=lambda path: observations[path].time):
        function = observations[path].function
        # Two copies with one fingerprint are one function, whatever scripts they came from.
        place = function.location if function.location.module else function.fingerprint
        groups.setdefault((place, any(function.configs)), []).append(path)
    functions = [observations[paths[-1]].function for paths in groups.values()]
    waiting = set[str]()
    for paths, function, home in zip(
        groups.values(), functions, find_homes(root, functions), strict=True
    ):
        seen = [observations[path] for path in paths]
        try:
            result.functions.append(_merge_function(root, run, home, seen, targets))
        except BuildError as error:
            result.errors.append(f"{error}\nfix {home.config}; the next capture adds what this saw")
            waiting |= {*map(os.path.basename, paths), *(each.function.id for each in seen)}
        if not targets and function.target not in (None, *NAMES):
            text = f"kernmill cannot build for {function.target}, so check its `targets`"
            result.notes.append(Note(function.name, text))
    result.notes += _read_all(folder, NOTE, Note).values()
    result.compiled |= {name for name in entries(folder) if name.endswith(COMPILED)}
    for name in entries(folder):
        if not name.startswith(tuple(waiting)):
            remove(f"{folder}/{name}")
    with contextlib.suppress(OSError):
        os.rmdir(folder)


def remove_unused_memory(root: str) -> None:
    """The caller holds the lock."""
    used = set()
    try:
        for path in all_samples(root):
            used |= read_sample(root, path).digests()
    except SampleError:  # it may be of a later format, and need any of the files
        return
    for digest in set(entries(os.path.join(root, MEMORY))) - used:
        remove(os.path.join(root, memory_file(digest)))
