"""Finds a project's config files. A no-op build runs this, so it must not import PyYAML."""

import os
import re
from collections.abc import Iterable

from ..cache.entry_points import CONFIG_READERS, cached_entry_point_names
from ..errors import BuildError
from ..model.project import CONFIGS, SHARED_OUTPUTS, kernel_folder

_YAML_SUFFIXES = (".yaml", ".yml")
_KERNEL_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,99}")


def check_kernel_name(name: str, place: str) -> None:
    if not _KERNEL_NAME.fullmatch(name):
        raise BuildError(
            f"{place}: a config's name is its kernel's, so rename it with up to 100 ASCII "
            "letters, digits, `_`, `-` and `.`"
        )
    if kernel_folder(name.lower()) in SHARED_OUTPUTS:
        raise BuildError(f"{place}: rename it; {kernel_folder(name)} is taken by other output")


def reader_name(path: str) -> str | None:
    """The entry point that reads this file, if an installed package has one for its suffix."""
    suffix = os.path.splitext(path)[1].lower()
    if not suffix or suffix in _YAML_SUFFIXES:
        return None
    return suffix[1:] if suffix in config_suffixes() else None


def config_suffixes() -> tuple[str, ...]:
    return (*_YAML_SUFFIXES, *(f".{name}" for name in cached_entry_point_names(CONFIG_READERS)))


def find_configs(root: str, expected: Iterable[str] = ()) -> dict[str, list[str]]:
    """Each kernel's name, and the files that define it. Having several is that kernel's error.

    The `expected` paths count as if they existed.
    """
    folder = os.path.join(root, CONFIGS)
    names = {os.path.basename(path) for path in expected if os.path.dirname(path) == CONFIGS}
    names.update(os.listdir(folder) if os.path.isdir(folder) else ())
    files = [os.path.splitext(name) for name in sorted(names) if not name.startswith(".")]
    only_yaml = all(suffix.lower() in ("", *_YAML_SUFFIXES) for _, suffix in files)
    suffixes = _YAML_SUFFIXES if only_yaml else config_suffixes()
    found: dict[str, list[str]] = {}
    for name, suffix in files:
        if suffix.lower() in suffixes:
            path = f"{CONFIGS}/{name}{suffix}"
            check_kernel_name(name, path)
            found.setdefault(name, []).append(path)
    return found
