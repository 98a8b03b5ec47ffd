"""`kernmill init` and `kernmill add`. Neither ever overwrites a file."""

import codecs
import contextlib
import json
import os
import re
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from .. import __version__
from ..backends.interface import find_backend
from ..cache.entry_points import BACKENDS, entry_point_names
from ..config.discovery import find_configs, reader_name
from ..config.schema import json_schema
from ..errors import BuildError, suggestion
from ..model.project import CONFIGS, GENERATED, KERNELS, TUNED
from ..util.files import read_or_none
from ..util.text import EncodingError, decode_file

SCHEMA = "kernmill.schema.json"
_COMMON = "common"  # the folder under kernels/ for what several kernels share
_WORKFLOW, _REQUIREMENTS = ".github/workflows/kernels.yml", "requirements.txt"
_PACKAGE = Path(__file__).parents[1]
_SKELETON = _PACKAGE / "skeleton"

_LOADER = "kernmill.tasks:Loader"
_DOIT_TABLE = f"""\
[tool.doit]
loader = "kernmill"
plugins.loader.kernmill = "{_LOADER}"
"""
_OWN_TABLE = """\
[tool.kernmill]
# targets = ["host", "sm_90"]
# require = "device"
"""


def _pretty(value: object) -> str:
    return json.dumps(value, indent=2) + "\n"


def schema() -> str:
    return _pretty(json_schema([find_backend(name) for name in entry_point_names(BACKENDS)]))


def _library() -> Path:
    """A wheel has the standard library inside the package, and a checkout has it at its root."""
    packaged = _PACKAGE / "library"
    return packaged if packaged.is_dir() else _PACKAGE.parents[1]


def library_kernels() -> list[str]:
    return list(find_configs(str(_library())))


def _first_sentence(config: Path) -> str:
    """Of a config's `description`, or of the first comment in a config that is not YAML."""
    text = config.read_text(encoding="utf-8")
    if reader_name(str(config)):
        return text.partition("\n")[0].lstrip("# ")
    return re.split(r"(?<=\.)\s", yaml.safe_load(text)["description"], maxsplit=1)[0]


def describe_library() -> str:
    library = _library()
    configs = find_configs(str(library))
    width = max(map(len, configs))
    lines = [
        f"  {name:{width}}  {_first_sentence(library / paths[0])}"
        for name, paths in configs.items()
    ]
    advice = "`kernmill add NAME...` copies them into your project."
    return "\n".join(["The standard library has these kernels:", "", *lines, "", advice])


def _files_under(top: Path, folder: str) -> dict[str, bytes]:
    found = (path for path in sorted((top / folder).rglob("*")) if "__pycache__" not in path.parts)
    return {path.relative_to(top).as_posix(): path.read_bytes() for path in found if path.is_file()}


def _write_new(root: Path, files: Mapping[str, bytes]) -> list[str]:
    """Writes all of the files, or none if one would replace something else."""
    existing = {name for name in files if os.path.lexists(root / name)}
    same = {n for n in existing if (root / n).is_file() and (root / n).read_bytes() == files[n]}
    if clashes := sorted(existing - same):
        raise BuildError(
            f"{root} already has a different {', '.join(clashes)}; nothing was written"
        )
    for name in files.keys() - existing:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(files[name])
    return [name for name in files if name not in existing]


def _addition(old: bytes, text: str) -> bytes:
    """`text` as a new paragraph after `old`, with the same line endings."""
    if old and text:
        text = ("\n" if old.endswith(b"\n") else "\n\n") + text
    return text.replace("\n", "\r\n" if b"\r\n" in old else "\n").encode()


def _existing(path: Path) -> bytes:
    return path.read_bytes() if os.path.lexists(path) else b""


def _read_settings(path: Path) -> dict[str, Any]:
    """Parses pyproject.toml as strictly as doit and pip will."""
    content = _existing(path)
    try:
        if content.startswith(codecs.BOM_UTF8):
            raise ValueError("it starts with a byte order mark; save it as UTF-8 without one")
        return tomllib.loads(decode_file(path.name, content))
    except (EncodingError, ValueError, RecursionError) as error:
        raise BuildError(f"{path} cannot be read, so nothing was written: {error}") from None


def _look_up(table: Any, dotted_key: str) -> Any:
    for key in dotted_key.split("."):
        table = table.get(key) if isinstance(table, dict) else None
    return table


def _has_loader(settings: Mapping[str, Any]) -> bool:
    name = _look_up(settings, "tool.doit.loader")
    return bool(_look_up(settings, f"tool.doit.plugins.loader.{name}") == _LOADER)


def _settings_addition(path: Path, settings: Mapping[str, Any]) -> bytes:
    """Raises BuildError if appending cannot give a valid file that selects kernmill's loader."""
    if _has_loader(settings):
        return b""
    tables = [_DOIT_TABLE]
    if _look_up(settings, "tool.kernmill") is None:
        tables.append(_OWN_TABLE)
    if not os.path.lexists(path):
        name = re.sub(r"[^A-Za-z0-9._]+", "-", path.parent.name).strip("-._") or "kernels"
        tables.insert(0, f'[project]\nname = {json.dumps(name)}\nversion = "0.1.0"\n')
    addition = _addition(old := _existing(path), "\n".join(tables))
    with contextlib.suppress(ValueError):
        if _has_loader(tomllib.loads((old + addition).decode())):
            return addition
    has_doit = _look_up(settings, "tool.doit") is not None
    problem = "already sets up doit" if has_doit else "has a `tool` that cannot be extended"
    raise BuildError(
        f"{path} {problem}; add these lines by hand, and run init again:\n{_DOIT_TABLE}"
    )


def _ignores(gitignore: bytes, folder: str) -> bool:
    """Whether the last pattern that names this top-level folder ignores it.

    It overlooks wildcards that happen to match, which at worst adds a redundant line.
    """
    pattern = rf"(?m)^(!?)(?:/|\*\*/)?{folder}(?:/|/\*|/\*\*)? *\r?$"
    negations = re.findall(pattern.encode(), gitignore.removeprefix(codecs.BOM_UTF8))
    return negations[-1:] == [b""]


def _gitignore_addition(path: Path) -> bytes:
    if b"\0" in (old := _existing(path)):
        raise BuildError(
            f"{path} has NUL bytes, as UTF-16 does, so git cannot read it. Nothing was written; "
            "save it as UTF-8"
        )
    lines = {GENERATED: f"/{GENERATED}/\n", "__pycache__": "__pycache__/\n"}
    return _addition(old, "".join(line for name, line in lines.items() if not _ignores(old, name)))


def _workflow(root: Path) -> dict[str, bytes]:
    files = {_WORKFLOW: (_SKELETON / "github/kernels.yml").read_bytes()}
    if not os.path.lexists(root / _REQUIREMENTS):
        advice = "# Pin Triton and NVRTC here too: a tuning record is valid for one binary only."
        files[_REQUIREMENTS] = f"{advice}\nkernmill=={__version__}\n".encode()
    return files


def init(folder: str, empty: bool, github: bool = False) -> str:
    root = Path(folder).resolve()
    pyproject, gitignore = root / "pyproject.toml", root / ".gitignore"
    settings = _read_settings(pyproject)
    if github and _has_loader(settings):
        lines = [f"wrote {name}" for name in _write_new(root, _workflow(root))]
        return "\n".join(lines) or "the project already has the workflow"
    additions = {
        pyproject: _settings_addition(pyproject, settings),
        gitignore: _gitignore_addition(gitignore),
    }
    files = {"dodo.py": (_SKELETON / "dodo.py").read_bytes()}
    editor = {"yaml.schemas": {f"./{SCHEMA}": [f"{CONFIGS}/*.yaml", f"{CONFIGS}/*.yml"]}}
    for name, text in ((SCHEMA, schema()), (".vscode/settings.json", _pretty(editor))):
        if not os.path.lexists(root / name):
            files[name] = text.encode()
    if not empty:
        files |= _files_under(_SKELETON, CONFIGS) | _files_under(_SKELETON, KERNELS)
    _write_new(root, files | (_workflow(root) if github else {}))
    for name in (CONFIGS, KERNELS):
        (root / name).mkdir(exist_ok=True)
    for path, addition in additions.items():
        if addition:
            with path.open("ab") as file:
                file.write(addition)
    return f"started a project in {root}; run `kernmill` there to build it"


def _may_render(text: bytes, path: str) -> bool:
    """Whether a templated include, such as "gemm/{{ schedule }}.cuh", could expand to `path`."""
    includes = re.findall(rb'"([\w/]+/\w*)\{\{[^}"]*\}\}([\w.]+)"', text)
    patterns = (rb"/%s\w+%s$" % (re.escape(before), re.escape(after)) for before, after in includes)
    return any(re.search(pattern, path.encode()) for pattern in patterns)


def _mentions(text: bytes, path: str) -> bool:
    """Whether `text` names the file or imports it. A file in common/ needs no folder for that."""
    inner = path.removeprefix(f"{KERNELS}/")
    name = os.path.basename(inner) if inner.startswith(f"{_COMMON}/") else inner
    spellings = [re.escape(name)]
    if name.endswith(".py"):
        package = os.path.basename(os.path.dirname(inner))
        module = name.removesuffix(".py").replace("__init__", package).removesuffix(f"/{package}")
        dotted = r"(\.| import [^\n]*\b)".join(map(re.escape, module.split("/")))
        spellings.append(rf"(import|from) [^\n#]*\b{dotted}")
    return bool(re.search(rf"\b({'|'.join(spellings)})\b".encode(), text))


def _shared_files(library: Path, own: Mapping[str, bytes]) -> dict[str, bytes]:
    """The library's other files that these name, directly or through each other."""
    others = {p: text for p, text in _files_under(library, KERNELS).items() if p not in own}
    needed: dict[str, bytes] = {}
    unread = list(own.values())
    while unread:
        text = unread.pop()
        for path in [path for path in others if _mentions(text, path) or _may_render(text, path)]:
            needed[path] = others.pop(path)
            unread.append(needed[path])
    return needed


def add(root: str, names: Sequence[str]) -> str:
    library, known = _library(), find_configs(str(_library()))
    files, records = dict[str, bytes](), dict[str, bytes]()
    for name in names:
        if name not in known:
            raise BuildError(f"the standard library has no kernel {name}{suggestion(name, known)}")
        if others := set(find_configs(root).get(name, ())) - set(known[name]):
            raise BuildError(f"{min(others)} already defines {name}; nothing was written")
        files[known[name][0]] = (library / known[name][0]).read_bytes()
        files |= _files_under(library, f"{KERNELS}/{name}")
        records |= _files_under(library, f"{TUNED}/{name}")
    # Existing records and shared files are kept: the project's records are newer than the
    # library's, and its other kernels may rely on edits to a shared file.
    shared = _shared_files(library, files)
    files |= {p: text for p, text in (shared | records).items() if not Path(root, p).exists()}
    lines = [f"wrote {name}" for name in _write_new(Path(root), files)]
    lines += [
        f"kept {path}, which differs from the library's; if the build fails or a record is stale, "
        f"compare it with {library / path}"
        for path, text in shared.items()
        if read_or_none(os.path.join(root, path)) != text
    ]
    return "\n".join(lines) or "the project already has these files"
