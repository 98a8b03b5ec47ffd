"""What a captured program's processes leave in the folder of their run, for merging."""

import contextlib
import fcntl
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from ..samples.storage import CAPTURES, MEMORY
from ..util.files import entries

RUNS = f"{CAPTURES}/.runs"  # has a folder for each run that is not merged yet
OBSERVATION, NOTE, SAMPLE, COMPILED = ".observation", ".note", ".json", ".compiled"

Values = Mapping[str, str]  # names, and their values as a config spells them


@dataclass(frozen=True)
class RunSettings:
    root: str
    folder: str  # of this run, from the root
    sample_bytes: int
    total_bytes: int
    prefix: str  # kernmill's own sys.prefix
    installed: tuple[str, ...]  # the folders from which a build can import packages


@dataclass(frozen=True)
class Location:
    """How a build gets the function: from `module`, or else from a file with the text `source`."""

    entry: str
    module: str | None = None
    path: str | None = None  # the project's folder that has the module, unless that is the root
    source: str | None = None
    origin: str | None = None  # names its definition in the program


@dataclass(frozen=True)
class Function:
    id: str  # the names of its samples start with this
    name: str
    module: str  # a script's name stands for __main__
    fingerprint: str
    location: Location
    parameters: tuple[str, ...]
    unread: tuple[str, ...]
    options: tuple[str, ...]  # the names of Triton's compiler options
    configs: tuple[Values, ...]  # its autotuner's, if it has one
    is_pruned: bool
    target: str | None  # None under the interpreter


@dataclass(frozen=True)
class Observation:
    """A launch whose specialization is new to its process."""

    function: Function
    time: int
    # Each config that pruning kept, with its whole specialization. The first one ran.
    launches: tuple[tuple[Values, Values], ...]
    was_sampled: bool  # by an earlier capture
    files: Mapping[str, str]  # the modules that its constants name, by their paths


@dataclass(frozen=True)
class Note:
    """Something that the summary must say about a function."""

    function: str
    text: str


@contextlib.contextmanager
def locked(root: str) -> Iterator[None]:
    """Held while samples are added or removed, so that no process sees one without its memory."""
    descriptor = os.open(os.path.join(root, CAPTURES), os.O_RDONLY)
    try:
        with contextlib.suppress(OSError):  # some network file systems have no locks
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        with contextlib.suppress(OSError):  # closing would not unlock it for a forked child
            fcntl.flock(descriptor, fcntl.LOCK_UN)
        os.close(descriptor)


def all_samples(root: str) -> list[str]:
    """The paths of the samples of every config, and of the runs that are not merged yet."""
    folders = [
        f"{parent}/{name}"
        for parent in (CAPTURES, RUNS)
        for name in entries(os.path.join(root, parent))
        if not name.startswith(".")
    ]
    return [
        f"{folder}/{name}"
        for folder in folders
        for name in entries(os.path.join(root, folder))
        if name.endswith(SAMPLE)
    ]


def stored_bytes(root: str) -> int:
    total = 0
    memory = [f"{MEMORY}/{name}" for name in entries(os.path.join(root, MEMORY))]
    for path in (*memory, *all_samples(root)):
        with contextlib.suppress(FileNotFoundError):
            total += os.path.getsize(os.path.join(root, path))
    return total
