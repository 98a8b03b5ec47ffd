"""A stamp shows, by `stat` alone, that no input or output of some work has changed since.

A stamp only ever lets a build skip work. When one is missing, damaged or out of date, the
build compares file contents instead.
"""

import os
from collections.abc import Iterable, Sequence
from typing import Any, Protocol

from ..errors import BuildError
from ..util.files import Signature, read_or_none, seal, signature_of, unseal

_FORMAT = 2
_STAMPS_PER_PROCESS = 16
_MAX_PROCESSES = 4


def variables(patterns: Iterable[str]) -> dict[str, str]:
    names = {pattern for pattern in patterns if not pattern.endswith("*")}
    prefixes = tuple(pattern[:-1] for pattern in patterns if pattern.endswith("*"))
    if prefixes:
        names.update(name for name in os.environ if name.startswith(prefixes))
    return {name: os.environ[name] for name in sorted(names) if name in os.environ}


class GeneratedInputs(Protocol):
    """The inputs that a user's own doit tasks generate."""

    def update(self, names: Iterable[str]) -> int:
        """Runs the tasks that write any of these paths or observations, each at most once.

        Returns the time in nanoseconds at which the last one ended, or 0 if none had to run.
        Raises BuildError if one has failed.
        """

    def named_in(self, message: str) -> list[str]:
        """Returns the tasks' targets that an error message names, such as a missing header."""


class Watched:
    """The files and variables that a stamp covers."""

    def __init__(self) -> None:
        self.signatures: dict[str, Signature] = {}
        self.presences: dict[str, bool] = {}
        self.variables: dict[tuple[str, ...], dict[str, str]] = {}
        self.observations: dict[str, str] = {}  # by name, for the direct kinds


def _split(joined: str) -> list[str]:
    return joined.split("\0") if joined else []


class Stamps:
    def __init__(self, root: str) -> None:
        self._root = root
        self.generated: GeneratedInputs | None = None
        # Kernels watch the same toolchain, headers and variables: check those once.
        self._checked_groups: dict[tuple[Any, ...], bool] = {}
        self._variables: dict[tuple[str, ...], dict[str, str]] = {}
        self._observations: dict[str, str] = {}
        self._prefetched: dict[str, Sequence[Any] | None] = {}

    def _first_missing(self, path: str) -> str:
        """A hundred headers that are absent from one absent folder need one check."""
        while (parent := os.path.dirname(path)) and parent != path:
            if os.path.exists(os.path.join(self._root, parent)):
                break
            path = parent
        return path

    def make(self, context: str, watched: Watched, result: Any = None) -> bytes:
        absent = {self._first_missing(p) for p, there in watched.presences.items() if not there}
        present = [path for path, there in watched.presences.items() if there]
        groups = []
        for outside in (False, True):
            signed, missing, existing = (
                sorted(path for path in paths if path.startswith("/") == outside)
                for paths in (watched.signatures, absent, present)
            )
            expected = hash(tuple(watched.signatures[path] for path in signed))
            groups.append(["\0".join(signed), expected, "\0".join(missing), "\0".join(existing)])
        variables = list(watched.variables.items())
        return seal([_FORMAT, context, result, variables, watched.observations, groups])

    def check(self, path: str, context: str) -> Any:
        """Returns the result kept in a valid stamp (True if it has none), and else None."""
        found = self._prefetched.pop(path) if path in self._prefetched else self._inspect(path)
        if found is None or found[0] != context:
            return None
        return True if found[1] is None else found[1]

    def inspect_ahead(self, paths: Sequence[str], cores: int) -> None:
        """Shares the `stat` calls of a large project among the cores. Call it before any thread
        starts: it forks, since threads would only queue for the GIL."""
        if self.generated:  # then `check` may run a task, which a forked process must not
            return
        count = min(cores, _MAX_PROCESSES, len(paths) // _STAMPS_PER_PROCESS)
        children = []
        for share in (paths[index::count] for index in range(1, count)):
            reading, writing = os.pipe()
            try:
                child = os.fork()
            except OSError:  # then `check` does this share
                child = None
            if child == 0:
                try:
                    os.close(reading)
                    with open(writing, "wb") as pipe:
                        pipe.write(seal({path: self._inspect(path) for path in share}))
                finally:
                    os._exit(0)
            os.close(writing)
            children.append((child, reading))
        self._prefetched = {path: self._inspect(path) for path in paths[:: max(count, 1)]}
        for child, reading in children:
            with open(reading, "rb") as pipe:
                self._prefetched |= unseal(pipe.read()) or {}
            if child:
                os.waitpid(child, 0)

    def _inspect(self, path: str) -> Sequence[Any] | None:
        """The context and result of a stamp whose files and variables are unchanged."""
        stamp = unseal(read_or_none(f"{self._root}/{path}"))
        if stamp is None or stamp[0] != _FORMAT:
            return None
        _, context, result, environment, observations, (inside, outside) = stamp
        if self.generated:
            lists = (group[position] for group in (inside, outside) for position in (0, 2, 3))
            try:
                self.generated.update([*observations, *(p for each in lists for p in _split(each))])
            except BuildError:  # the kernel's build says so, if it still needs that task
                return None
        for name, state in observations.items():
            if name not in self._observations:
                from .observations import direct_state  # most projects never need it

                self._observations[name] = direct_state(name, self._root)
            if self._observations[name] != state:
                return None
        for patterns, values in environment:
            if (key := tuple(patterns)) not in self._variables:
                self._variables[key] = variables(key)
            if self._variables[key] != values:
                return None
        if (shared := tuple(outside)) not in self._checked_groups:
            self._checked_groups[shared] = self._is_unchanged(outside)
        is_valid = self._checked_groups[shared] and self._is_unchanged(inside)
        return (context, result) if is_valid else None

    def _is_unchanged(self, group: Sequence[Any]) -> bool:
        signed, expected, missing, existing = group
        root = os.open(self._root, os.O_RDONLY)
        try:
            found = [os.stat(path, dir_fd=root) for path in _split(signed)]
            return (
                hash(tuple(map(signature_of, found))) == expected
                and not any(os.access(path, os.F_OK, dir_fd=root) for path in _split(missing))
                and all(os.access(path, os.F_OK, dir_fd=root) for path in _split(existing))
            )
        except OSError:
            return False
        finally:
            os.close(root)
