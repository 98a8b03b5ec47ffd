"""Reads the arguments of `kernmill.build`."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ..config.discovery import check_kernel_name, config_suffixes, find_configs
from ..config.settings import read_settings
from ..errors import BuildError, suggestion
from ..model.project import CONFIGS, GENERATED, KERNELS, Settings
from ..util.files import digest, digest_json, entries
from ..util.text import encode
from .generated_file import CONFIG, GeneratedFile, unindented

_DEFAULT_NAME = "kernel"
_IN_A_PROJECT = (KERNELS,)
_OUTSIDE_A_PROJECT = (".", KERNELS)  # KERNELS is for an edited copy of a project's config


class BuildRequest(NamedTuple):
    origin: str  # the caller's folder that acts as the project's root, with links resolved
    configs: Mapping[str, Sequence[str]]  # the paths of each kernel's config
    search_folders: Sequence[str]  # where a config's relative paths are looked up
    files: Mapping[str, GeneratedFile]  # by path; these hide files of the same name in `origin`
    settings: Settings

    @property
    def is_plain_project(self) -> bool:
        """Whether the command line would build the same thing in `origin`."""
        return self.search_folders == _IN_A_PROJECT and not self.files

    @property
    def key(self) -> str:
        """Names the private folder, so that equal requests share one."""
        files = {path: digest(each.content) for path, each in self.files.items()}
        return digest_json([self.origin, self.configs, self.search_folders, files, self.settings])


def _read_settings(origin: str, given: Mapping[str, Any]) -> Settings:
    known = []

    def variable(name: str) -> str | None:
        known.append(name)
        value = given.get(name)
        if isinstance(value, list | tuple | set | frozenset):
            return ",".join(map(str, value))
        return None if value is None else str(value)

    settings = read_settings(origin, variable)
    for name in sorted(given.keys() - set(known)):
        hint = suggestion(name, ["name", "sources", "folder", "counters", *known])
        raise BuildError(f"build has no setting {name}{hint}")
    return settings


def _read_sources(sources: object, start: str) -> dict[str, GeneratedFile]:
    if not isinstance(sources, Mapping):
        raise BuildError(f"sources maps file names to texts, and is no {type(sources).__name__}")
    files = {}
    for name, text in sources.items():
        path = os.path.normpath(name) if isinstance(name, str | os.PathLike) else "."
        if path.partition("/")[0] in ("", ".", "..", GENERATED) or "\0" in path:
            raise BuildError(
                f"sources: {name!r} must be a relative file name, outside of .. and {GENERATED}/"
            )
        if not isinstance(text, str | bytes):
            raise BuildError(f"sources[{name!r}] must be text, not {type(text).__name__}")
        content = text if isinstance(text, bytes) else encode(unindented(text))
        files[os.path.normpath(f"{start}/{path}")] = GeneratedFile(content)
    return files


def _name(given: object, default: str, place: str) -> str:
    if given is not None and not isinstance(given, str):
        raise BuildError(f"name must be text, not {type(given).__name__}")
    name = default if given is None else given
    check_kernel_name(name, place if given is None else f"name={given!r}")
    return name


def _locate(path: str, name: str | None) -> tuple[str, dict[str, list[str]], Sequence[str]]:
    """Returns the origin, the configs and the search folders of a config or project at `path`."""
    if os.path.isdir(path):
        if name is not None:
            raise BuildError(f"name= is for one config, and {path} is a folder")
        if not (configs := find_configs(path)):
            raise BuildError(f"{path} is a folder, and no project: it has no {CONFIGS}/*.yaml")
        return path, configs, _IN_A_PROJECT
    folder, file = os.path.split(path)
    if not os.path.isfile(path):
        hint = suggestion(file, [n for n in entries(folder) if n.endswith(config_suffixes())])
        raise BuildError(f"{path} does not exist{hint}")
    name, root = _name(name, os.path.splitext(file)[0], path), os.path.dirname(folder)
    marks = (f"{root}/{mark}" for mark in ("dodo.py", KERNELS))
    if os.path.basename(folder) == CONFIGS and any(map(os.path.exists, marks)):
        return root, {name: [f"{CONFIGS}/{file}"]}, _IN_A_PROJECT
    return folder, {name: [file]}, _OUTSIDE_A_PROJECT


def read_request(
    config: object,
    name: str | None,
    sources: object,
    folder: object,
    settings: Mapping[str, Any],
) -> BuildRequest:
    folder = "." if folder is None else folder
    if not isinstance(folder, str | os.PathLike) or not os.path.isdir(os.path.expanduser(folder)):
        raise BuildError(f"folder={folder!r} is no folder")
    origin = os.path.expanduser(folder)
    search_folders: Sequence[str] = _OUTSIDE_A_PROJECT
    files: dict[str, GeneratedFile] = {}
    if isinstance(config, Mapping):
        from .mapping import files_of_mapping  # it imports NumPy, which a no-op must not

        name = _name(config.get("name") if name is None else name, _DEFAULT_NAME, "")
        configs, files = {name: [CONFIG]}, files_of_mapping(config, name, os.path.realpath(origin))
    elif isinstance(config, str) and "\n" in config:
        configs = {_name(name, _DEFAULT_NAME, ""): [CONFIG]}
        files = {CONFIG: GeneratedFile(encode(unindented(config)), "config")}
    elif isinstance(config, str | os.PathLike):
        path = os.path.abspath(os.path.join(origin, os.path.expanduser(config)))
        origin, configs, search_folders = _locate(path, name)
    else:
        raise BuildError(f"a config is a path, a mapping or YAML text, not {type(config).__name__}")
    files |= _read_sources({} if sources is None else sources, search_folders[0])
    origin = os.path.realpath(origin)
    return BuildRequest(origin, configs, search_folders, files, _read_settings(origin, settings))
