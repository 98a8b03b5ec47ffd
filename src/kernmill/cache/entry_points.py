"""The entry points through which installed packages extend kernmill."""

import contextlib
import os
import sys
from typing import TYPE_CHECKING, Any

from ..errors import BuildError, suggestion
from ..model.project import cache_folder
from ..util.files import (
    digest_json,
    entries,
    read_or_none,
    seal,
    signature,
    unseal,
    write_atomically,
)
from . import LAYOUT

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

BACKENDS = "kernmill.backends"
CONFIG_READERS = "kernmill.config_readers"  # each is named after a file suffix, without the dot
COMMANDS = "kernmill.commands"


def _entry_points(group: str) -> dict[str, "EntryPoint"]:
    import importlib.metadata  # slow to import, and no worker needs it

    return {each.name: each for each in importlib.metadata.entry_points(group=group)}


def entry_point_names(group: str) -> list[str]:
    return sorted(_entry_points(group))


def load_entry_point(group: str, name: str, kind: str) -> Any:
    """`kind` is what error messages call the object, such as "backend"."""
    installed = _entry_points(group)
    if name not in installed:
        raise BuildError(f"unknown {kind} {name}{suggestion(name, sorted(installed))}")
    try:
        return installed[name].load()
    except Exception as error:  # importing another package can raise anything
        subject = f"the {kind} {name} ({installed[name].value})"
        raise BuildError(f"cannot load {subject}: {type(error).__name__}: {error}") from None


def _installed_state() -> str:
    """A digest that changes when any package on `sys.path` gains or loses an entry point."""
    files = [entry for entry in sys.path if os.path.isfile(entry)]  # zip archives
    for folder in sys.path:
        packages = (n for n in entries(folder or ".") if n.endswith((".dist-info", ".egg-info")))
        files += (f"{folder or '.'}/{name}/entry_points.txt" for name in packages)
    return digest_json({path: found for path in files if (found := signature(path))})


def cached_entry_point_names(group: str) -> list[str]:
    """Kept in the cache folder, since a real look-up would add much to a no-op build's time."""
    name, state = digest_json([sys.prefix, group]), _installed_state()
    folder = f"{cache_folder()}/{LAYOUT}/entry-points/{name[:2]}"  # as in the store, so gc trims it
    path = f"{folder}/{name[2:]}"
    known = unseal(read_or_none(path))
    if not known or known["state"] != state:
        known = {"state": state, "names": entry_point_names(group)}
        with contextlib.suppress(OSError):  # the cache may be read-only
            write_atomically(path, seal(known), folder)
    return list(known["names"])
