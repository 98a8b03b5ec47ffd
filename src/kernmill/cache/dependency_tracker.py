"""Records each file and environment variable that a kernel's build reads, for its stamp."""

import importlib.util
import threading

from ..errors import BuildError
from .module_locator import ModuleLocation
from .observations import observe, parse_observation
from .snapshot import ABSENT, PRESENT, FileState, Snapshot, States
from .stamps import Watched, variables


class DependencyTracker:
    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.watched = Watched()
        self.inputs_unchanged = True  # False once an input has changed under this build
        self._first_states: dict[str, FileState] = {}
        self._matches: dict[str, bool] = {}
        self._lock = threading.Lock()

    def _record(self, path: str, found: FileState, was_read: bool) -> None:
        with self._lock:
            if found.state in (ABSENT, PRESENT):
                exists = found.state == PRESENT
                if self.watched.presences.setdefault(path, exists) != exists:
                    self.inputs_unchanged = False
            elif found.signature is None or (
                self.watched.signatures.setdefault(path, found.signature) != found.signature
            ):
                self.inputs_unchanged = False
            if was_read:
                self._first_states.setdefault(path, found)

    def read(self, path: str) -> bytes:
        try:
            content, found = self.snapshot.read(path)
        except OSError as error:
            self.inputs_unchanged = False
            raise BuildError(f"cannot read {path}: {error.strerror}") from None
        self._record(path, found, was_read=True)
        return content

    def digest(self, path: str) -> str:
        """The file's digest, or ABSENT."""
        found = self.snapshot.content(path)
        self._record(path, found, was_read=True)
        return found.state

    def exists(self, path: str) -> bool:
        found = self.snapshot.presence(path)
        self._record(path, found, was_read=False)
        return found.state == PRESENT

    def entries(self, folder: str) -> list[str]:
        names, found = self.snapshot.listing(folder)
        self._record(folder, found, was_read=False)
        return names

    def variables(self, *patterns: str) -> dict[str, str]:
        """The environment variables that are set, of those named. A name may end in `*`."""
        if patterns not in self.watched.variables:
            self.watched.variables[patterns] = variables(patterns)
        return self.watched.variables[patterns]

    def package(self, name: str, version_file: str = "__init__.py") -> str | None:
        """Watches an installed package's version without importing it. Returns its folder."""
        spec = importlib.util.find_spec(name)
        if spec is None or not spec.submodule_search_locations or spec.origin is None:
            return None
        folder = spec.submodule_search_locations[0]
        self.digest(f"{folder}/{version_file}")
        return folder

    def locate(self, name: str) -> ModuleLocation:
        """Where a worker would find this top-level module."""
        for path, found in self.snapshot.search_path.items():
            self._record(path, found, was_read=False)
        return self.snapshot.locator.locate(name) if name else ModuleLocation()

    def _state(self, name: str, recorded: str) -> str:
        """The current state of a path or an observation, in as much detail as `recorded` has."""
        if parse_observation(name)[0]:
            return observe(name, self)
        if recorded in (ABSENT, PRESENT):
            return PRESENT if self.exists(name) else ABSENT
        return self.digest(name)

    def is_unchanged(self, path: str) -> bool:
        """Whether a file is still as it was when first read."""
        return self.snapshot.is_unchanged(path, self._first_states[path])

    def changes(self, states: States) -> list[str]:
        """Returns the inputs that are no longer in these states, without watching any."""
        unwatched = DependencyTracker(self.snapshot)
        return [name for name, was in states.items() if unwatched._state(name, was) != was]

    def matches(self, inputs: str) -> bool:
        """Whether a stored result's inputs are unchanged. If so, they are watched from now on."""
        if inputs not in self._matches:
            states = self.snapshot.load_states(inputs)
            if states is None:
                return False
            if self.changes(states):
                self._matches[inputs] = False
            else:
                self.adopt(inputs, states)
        return self._matches[inputs]

    def adopt(self, inputs: str, states: States) -> None:
        """Watches the paths of a result that the build is about to use."""
        if self._matches.get(inputs):
            return
        if [name for name, was in states.items() if self._state(name, was) != was]:
            self.inputs_unchanged = False
        self._matches[inputs] = True
