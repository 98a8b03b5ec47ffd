"""Finds a project's config files. A no-op build runs this, so it must not import PyYAML."""

import os
import re
from collections.abc import Iterable

from ..cache.entry_points import CONFIG_READERS, cached_entry_point_names
from ..errors import BuildError
from ..model.project import CONFIGS, GENERATED

_YAML_SUFFIXES = (".yaml", ".yml")
_KERNEL_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,99}")
_RESERVED_NAMES = (
    "bundle",
    "clib",
    "dist",
    "report.json",
    "report.html",
    "bench.json",
    "kit.pyz",
    "junit.xml",
    "compile_commands.json",
)


def check_kernel_name(name: str, place: str) -> None:
    if not _KERNEL_NAME.fullmatch(name):
        raise BuildError(
            f"{place}: a config's name is its kernel's, so rename it with up to 100 ASCII "
            "letters, digits, `_`, `-` and `.`"
        )
    if name.lower() in _RESERVED_NAMES:
        raise BuildError(f"{place}: rename it; {GENERATED}/{name} is taken by other output")


def reader_name(path: str) -> str | None:
    """The entry point that reads this file, if an installed package has one for its suffix."""
    suffix = os.path.splitext(path)[1].lower()
    is_other = suffix and suffix not in _YAML_SUFFIXES
    return (
        suffix[1:] if is_other and suffix[1:] in cached_entry_point_names(CONFIG_READERS) else None
    )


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
