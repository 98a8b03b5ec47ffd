"""Names the entries of an action's key, so that `info` can say which of them has changed."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

from ..cache.serialization import to_json
from .action import AnyAction


def _fields(value: Any) -> Mapping[str, Any] | None:
    if dataclasses.is_dataclass(value):
        return vars(value)
    return value._asdict() if hasattr(value, "_asdict") else None


def _entries(key: Any) -> Iterator[tuple[str, Any]]:
    for name, value in (_fields(key) or {}).items():
        if name == "variables":  # each environment variable goes by its own name
            yield from value.items()
        elif _fields(value):
            yield from _entries(value)
        elif isinstance(value, Mapping) and any(map(_fields, value.values())):
            for owner, each in value.items():
                yield from ((f"{n} of {owner.upper()}", entry) for n, entry in _entries(each))
        else:
            yield name.replace("_", " "), value


def key_entries(action: AnyAction) -> dict[str, Any]:
    """The key's fields as JSON, with those of nested classes at the same level."""
    return dict(to_json({"source": action.source_digest, **dict(_entries(action.key))}))
