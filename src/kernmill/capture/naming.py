"""Finds the config that a captured function already has, or else a free name for one."""

import collections
import itertools
import os
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import yaml

from ..config.discovery import find_configs
from ..config.keys import SPECIALIZATIONS
from ..model.project import CONFIGS, KERNELS, SHARED_OUTPUTS, kernel_folder
from ..util.files import read_or_none
from ..util.text import decode
from .config_text import ConfigText
from .observations import Function

_COPY_HEADER = (
    "# A copy of {origin}, by `kernmill capture`.\n"
    "# It is written again if that function changes. Fingerprint: {fingerprint}\n\n"
)
_COPY_PATTERN = re.compile(r"# A copy of (.*), by `kernmill capture`\.\n.*Fingerprint: (\w+)\n")


class Home(NamedTuple):
    """Where a function's files are."""

    name: str
    config: str
    source: str | None  # the copy of the function, under kernels/
    copied: str | None = None  # the fingerprint of the copy that is there


class _Existing(NamedTuple):
    home: Home
    module: str | None = None
    path: str | None = None
    entry: str | None = None  # None if the file is not valid YAML
    origin: str | None = None
    is_tuned: bool = False


def _one_line(origin: str | None) -> str:
    return ascii(origin or "")[1:-1]


def copy_text(function: Function) -> str:
    origin, source = _one_line(function.location.origin), function.location.source or ""
    return _COPY_HEADER.format(origin=origin, fingerprint=function.fingerprint) + source


def _read_existing(root: str, name: str, path: str) -> _Existing | None:
    """None for a config that is not a captured function's."""
    config = ConfigText(decode(read_or_none(os.path.join(root, path)) or b"", "replace"))
    if not re.search(rf"(?m)^{SPECIALIZATIONS} *:", config.text):
        return None
    try:
        module, folder, entry, source = map(config.get, ("module", "path", "entry", "source"))
    except (TypeError, ValueError, yaml.YAMLError):
        return _Existing(Home(name, path, None))
    copy = read_or_none(os.path.join(root, KERNELS, source)) if source else None
    header = _COPY_PATTERN.search(decode(copy or b""))
    origin, fingerprint = header.groups() if header else (None, None)
    if source and copy is None:  # it was deleted, so any function of this name may take its place
        origin = ""
    is_tuned = bool(re.search(r"(?m)^(tunables|autotuner) *:", config.text))
    home = Home(name, path, source, fingerprint)
    return _Existing(home, module, folder and os.path.normpath(folder), entry, origin, is_tuned)


def _match(function: Function, existing: _Existing) -> int:
    """How surely a config is this function's, or 0 if it is not."""
    location = function.location
    is_alike = existing.is_tuned == any(function.configs)
    if existing.entry is None:
        return int(existing.home.name in itertools.islice(_names(function), 2))
    if existing.module and location.module:
        place = (existing.module, existing.path, existing.entry)
        return (place == (location.module, location.path, location.entry)) * (4 + is_alike)
    if existing.entry not in (function.name, location.entry):
        return 0
    if existing.module:  # it can no longer be imported
        return int(existing.module == function.module and "<" not in (location.origin or ""))
    if location.source and existing.home.copied == function.fingerprint:
        return 4 + is_alike
    return (existing.origin in ("", _one_line(location.origin))) * (2 + is_alike)


def _names(function: Function) -> Iterator[str]:
    name, module = (
        re.sub(r"[^\w.]", "_", e, flags=re.ASCII) for e in (function.name, function.module)
    )
    yield name[:95]
    yield (qualified := f"{module}.{name}"[-95:].lstrip("."))
    yield from (f"{qualified}_{number}" for number in itertools.count(2))


def _source_name(name: str) -> str:
    return f"{name.replace('.', '_')}.py"


def find_homes(root: str, functions: Sequence[Function]) -> list[Home]:
    """One for each function. No two get the same, and none gets a file that is the user's."""
    configs = find_configs(root)
    existing = [
        found for n, paths in configs.items() if (found := _read_existing(root, n, paths[0]))
    ]
    matches = [
        (-score, at, each.home)
        for at, function in enumerate(functions)
        for each in existing
        if (score := _match(function, each))
    ]
    homes: dict[int, Home] = {}
    for _, at, home in sorted(matches, key=lambda each: each[:2]):
        if at not in homes and home not in homes.values():
            homes[at] = home
    taken = {name.lower() for name in configs}
    sources = set[str]()

    def is_free_source(name: str) -> bool:
        source = _source_name(name)
        return source not in sources and not os.path.lexists(os.path.join(root, KERNELS, source))

    new = [at for at in range(len(functions)) if at not in homes]
    wanted = collections.Counter(next(_names(functions[at])).lower() for at in new)
    for at in sorted(new, key=lambda at: functions[at].module):
        name = next(
            name
            for name in _names(functions[at])
            if name.lower() not in taken
            and wanted[name.lower()] < 2
            and kernel_folder(name.lower()) not in SHARED_OUTPUTS
        )
        taken.add(name.lower())
        homes[at] = Home(name, f"{CONFIGS}/{name}.yaml", None)
    for at, function in enumerate(functions):
        if function.location.source and not homes[at].source:
            names = itertools.chain([homes[at].name], _names(function))
            sources.add(source := _source_name(next(filter(is_free_source, names))))
            homes[at] = homes[at]._replace(source=source)
    return [homes[at] for at in range(len(functions))]
