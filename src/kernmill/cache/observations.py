"""Inputs of an action that are not simply a path's contents or existence.

Such an observation is listed among the inputs like a path, with the name `/:KIND:SUBJECT`. Its
state is a digest or ABSENT, so no variable's value gets into a store. Names and states are the
same on any machine that has the same packages, wherever it keeps them.
"""

import functools
import os
import re
import stat
from collections.abc import Mapping
from typing import TYPE_CHECKING

from ..model.project import ORIGIN
from ..util.files import ABSENT, PRESENT, digest, digest_json, read_or_none

if TYPE_CHECKING:
    from .dependency_tracker import DependencyTracker

VARIABLE = "variable"  # one environment variable
ENVIRONMENT = "environment"  # all of them, for code that goes through them or passes them on
LISTING = "listing"  # a folder's entries
STATUS = "status"  # whether a path is a file, a program or a folder, its size, and a link's target
MODIFIED = "modified"  # a path's mtime
PARENT = "parent"  # the absolute path of a folder above the project
FILE = "file"  # the contents of a file that an installed package read, and may have kept in memory
IMPORT = "import"  # `name` is the file of that top-level module, and `name/x` a path in its folder
RECORD = "record"  # `name/x.dist-info` lists the files of a distribution, which lies beside `name`

_PREFIX = "/:"
# Checking a stamp computes these anew. File signatures cover the other kinds.
_DIRECT = (VARIABLE, ENVIRONMENT, LISTING, STATUS, MODIFIED, PARENT)
_SET_BY_THE_SHELL = ("_", "OLDPWD", "PWD", "SHLVL")  # they change from one command to the next
_MACHINE_VARIABLES = (
    r"(.*_)?(HOME|CACHE|CACHE_DIR|VISIBLE_DEVICES)|(LD_LIBRARY_|PYTHON)?PATH|(XDG|LC)_.*|LANG(UAGE)?"
    r"|USER(NAME)?|LOGNAME|LNAME|SHELL|TE?MP|TMPDIR|(COLOR)?TERM|COLUMNS|LINES|VIRTUAL_ENV"
    r"|CONDA_PREFIX"
)


def describes_the_machine(variable: str) -> bool:
    """Libraries and tools read such variables to find their way around a machine. They are inputs
    only where the project's own Python reads them."""
    return variable in _SET_BY_THE_SHELL or bool(re.fullmatch(_MACHINE_VARIABLES, variable))


def observation(kind: str, subject: str = "") -> str:
    return f"{_PREFIX}{kind}:{subject}"


def parse_observation(name: str) -> tuple[str, str]:
    """Its kind and its subject. For a plain path the kind is empty, and the subject is the path."""
    if not name.startswith(_PREFIX):
        return "", name
    kind, _, subject = name.removeprefix(_PREFIX).partition(":")
    return kind, subject


def describe_observation(name: str) -> str:
    kind, subject = parse_observation(name)
    return {
        VARIABLE: f"the variable {subject}",
        ENVIRONMENT: "the environment",
        LISTING: f"the list of files in {subject}",
        MODIFIED: f"the modification time of {subject}",
        PARENT: f"the folder {subject}",
        IMPORT: f"the installed {subject}",
        RECORD: f"the installed {subject.partition('/')[2].removesuffix('.dist-info')}",
    }.get(kind, subject)


def is_direct(name: str) -> bool:
    return parse_observation(name)[0] in _DIRECT


def environment_state(name: str, variables: Mapping[str, str]) -> str:
    """The state of a VARIABLE or of the ENVIRONMENT, among these variables."""
    kind, subject = parse_observation(name)
    if kind == VARIABLE:
        return digest_json(variables[subject]) if subject in variables else ABSENT
    return digest_json({key: variables[key] for key in variables if key not in _SET_BY_THE_SHELL})


def _listing(folder: str) -> str:
    try:
        with os.scandir(folder) as found:
            entries = [(each.name, each.is_dir()) for each in found if each.name != "__pycache__"]
    except OSError:
        return ABSENT
    return digest_json(sorted(entries))


def _link_target(path: str, root: str) -> str | None:
    """Ignores the links by which `kernmill.build` mirrors a project's own files."""
    if not os.path.islink(path):
        return None
    origin = os.path.realpath(f"{root}/{ORIGIN}")
    target = os.path.realpath(path).removeprefix(f"{root}/").removeprefix(f"{origin}/")
    return None if path == f"{root}/{target}" else target


def _status(path: str, root: str) -> str:
    target = _link_target(path, root)
    try:
        status = os.stat(path)
    except OSError:
        return digest_json([target]) if target else ABSENT
    size = status.st_size if stat.S_ISREG(status.st_mode) else None
    # The other permissions follow the umask, and so differ between equal checkouts.
    is_executable = bool(status.st_mode & stat.S_IXUSR)
    return digest_json([target, stat.S_IFMT(status.st_mode), size, is_executable])


def _modification_time(path: str) -> str:
    try:
        return digest_json(os.stat(path).st_mtime_ns)
    except OSError:
        return ABSENT


def direct_state(name: str, root: str) -> str:
    """The present state of an observation for which `is_direct` holds."""
    kind, subject = parse_observation(name)
    path = os.path.join(root, subject)
    if kind == LISTING:
        return _listing(path)
    if kind == STATUS:
        return _status(path, root)
    if kind == MODIFIED:
        return _modification_time(path)
    if kind == PARENT:
        return digest_json(os.path.realpath(path))
    return environment_state(name, os.environ)


def record_fingerprint(content: bytes) -> str:
    """A digest of a wheel's RECORD, without the lines on where and how it was installed."""
    lines = (line for line in content.splitlines() if b",sha" in line and line[:2] != b"..")
    return digest(
        b"\n".join(sorted(e for e in lines if not e.partition(b"/")[0].endswith(b"-info")))
    )


@functools.lru_cache(maxsize=256)
def _fingerprint_of(path: str, version: str) -> str:
    return record_fingerprint(read_or_none(path) or b"")


def _module_state(kind: str, subject: str, tracker: "DependencyTracker") -> str:
    name, slash, inner = subject.partition("/")
    file, folders = tracker.locate(name)
    if kind == RECORD:
        beside = [os.path.dirname(each) for each in folders or filter(None, [file])]
        for folder in beside if name else tracker.snapshot.locator.entries:
            path = f"{folder}/{inner}/RECORD"
            if (version := tracker.digest(path)) != ABSENT:
                return _fingerprint_of(path, version)
        return ABSENT
    if not slash and file:
        return tracker.digest(file)
    states = []
    for path in (f"{folder}/{inner or '__init__.py'}" for folder in folders):
        if subject.endswith("/"):
            entries = tracker.entries(path if inner else os.path.dirname(path))
            states.append(digest_json([each for each in entries if each != "__pycache__"]))
        elif not os.path.isdir(path) and (state := tracker.digest(path)) != ABSENT:
            states.append(state)
        elif tracker.exists(path) or not slash:  # a folder, or a part of a namespace package
            states.append(PRESENT)
    return digest_json(states) if states else ABSENT


def observe(name: str, tracker: "DependencyTracker") -> str:
    """The present state of an observation. The tracker watches the files behind it."""
    kind, subject = parse_observation(name)
    if kind == FILE:
        return tracker.digest(subject)
    if kind in (IMPORT, RECORD):
        return _module_state(kind, subject, tracker)
    tracker.snapshot.update(name)
    state = direct_state(name, tracker.snapshot.root)
    if tracker.watched.observations.setdefault(name, state) != state:
        tracker.inputs_unchanged = False
    return state
