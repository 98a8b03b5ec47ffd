"""What each step of a kernel was last built from. It only explains rebuilds, for `info`."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

from ..cache.dependency_tracker import DependencyTracker
from ..cache.observations import describe_observation
from ..cache.outputs import Outputs
from ..cache.serialization import dumps, field_names
from ..cache.snapshot import ABSENT, PRESENT, States
from ..execute.action import AnyAction
from ..model.project import kernel_state
from ..util.files import digest, read_or_none, seal, unseal

_SHOWN_CHARACTERS = 60


class LogEntry(NamedTuple):
    summary: Mapping[str, str]  # of the step's cache key
    inputs: str = ""  # the digest of the states of the files that it read


def summarize(parts: Mapping[str, Any]) -> dict[str, str]:
    """Keeps short values as they are, and replaces long ones with # and a digest."""
    texts = {name: dumps(value, sort_keys=True) for name, value in parts.items()}
    return {
        name: text.decode() if len(text) <= _SHOWN_CHARACTERS else f"#{digest(text)[:12]}"
        for name, text in texts.items()
    }


def _key_entries(key: Any) -> dict[str, Any]:
    """The fields of an action's key, named for users, and those of the classes in it."""
    entries: dict[str, Any] = {}
    for name in field_names(key.__class__):
        value = getattr(key, name)
        if name == "variables":  # each environment variable goes by its own name
            entries |= value
        elif field_names(value.__class__):
            entries |= _key_entries(value)
        elif isinstance(value, dict) and any(map(field_names, map(type, value.values()))):
            for owner, each in value.items():
                entries |= {f"{n} of {owner.upper()}": v for n, v in _key_entries(each).items()}
        elif value is not None:
            entries[name.replace("_", " ")] = value
    return entries


def summarize_key(action: AnyAction) -> dict[str, str]:
    return summarize({"source": action.source_digest, **_key_entries(action.key)})


def _describe(name: str, old: str | None, new: str | None) -> str:
    if "#" in ((old or " ")[0], (new or " ")[0]):
        return f"{name} changed"
    return f"{name} changed from {old or 'unset'} to {new or 'unset'}"


class BuildLog:
    def __init__(self, kernel: str, tracker: DependencyTracker, outputs: Outputs) -> None:
        self._path = f"{kernel_state(kernel)}/build-log"
        self._tracker = tracker
        self._outputs = outputs

    @functools.cached_property
    def _earlier(self) -> dict[str, Any]:
        found = unseal(read_or_none(self._outputs.full(self._path)))
        return found or {"steps": {}, "states": {}}

    def changes(self, step: str, summary: Mapping[str, str]) -> dict[str, str] | None:
        """A sentence for each part and file that differs; None if the step has never run here."""
        if step not in self._earlier["steps"]:
            return None
        old, inputs = self._earlier["steps"][step]
        found = {
            name: _describe(name, old.get(name), summary.get(name))
            for name in {**old, **summary}
            if old.get(name) != summary.get(name)
        }
        states: States = self._earlier["states"].get(inputs) or {}
        for path in self._tracker.changes(states):
            is_gone = states[path] == PRESENT or not self._tracker.changes({path: ABSENT})
            change = "is new" if states[path] == ABSENT else "is gone" if is_gone else "changed"
            found[path] = f"{describe_observation(path)} {change}"
        return found

    def discard(self) -> None:
        self._outputs.remove(self._path)

    def save(self, entries: Mapping[str, LogEntry | None]) -> None:
        """A step whose entry is None keeps its earlier one."""
        steps = {step: entry for step, entry in entries.items() if entry}
        inputs = {entry.inputs for entry in steps.values() if entry.inputs}
        states = {name: self._tracker.snapshot.load_states(name) for name in inputs}
        for step in entries.keys() - steps.keys():
            if entry := self._earlier["steps"].get(step):
                steps[step] = entry
                states.setdefault(entry[1], self._earlier["states"].get(entry[1]))
        self._outputs.ensure(self._path, seal({"steps": steps, "states": states}))
