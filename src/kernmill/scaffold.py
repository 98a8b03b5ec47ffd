"""`kernmill init` and `kernmill add`. Neither ever overwrites a file."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from . import __version__
from .config.keys import json_schema
from .errors import BuildError, suggestion
from .project import CONFIGS, KERNELS, TUNED, find_configs
from .store.files import read_or_none

SCHEMA = "kernmill.schema.json"
_COMMON = "common"  # the folder under kernels/ for what several kernels share
_WORKFLOW, _REQUIREMENTS = ".github/workflows/kernels.yml", "requirements.txt"
_PACKAGE = Path(__file__).parent
_SKELETON = _PACKAGE / "skeleton"

_DOIT_TABLES = """\
[tool.doit]
loader = "kernmill"
plugins.loader.kernmill = "kernmill.tasks:Loader"

[tool.kernmill]
# targets = ["host", "sm_90"]
# require = "device"
"""


def _pretty(value: object) -> str:
    return json.dumps(value, indent=2) + "\n"


def schema() -> str:
    return _pretty(json_schema())


def _library() -> Path:
    """In a wheel it lies in the package; a checkout is itself that project."""
    packaged = _PACKAGE / "library"
    return packaged if packaged.is_dir() else _PACKAGE.parents[1]


def library_kernels() -> list[str]:
    return list(find_configs(str(_library())))


def _files_under(top: Path, folder: str) -> dict[str, bytes]:
    found = (path for path in sorted((top / folder).rglob("*")) if "__pycache__" not in path.parts)
    return {path.relative_to(top).as_posix(): path.read_bytes() for path in found if path.is_file()}


def _write_new(root: Path, files: Mapping[str, bytes]) -> list[str]:
    """Writes all of the files, or none if one would replace something else."""
    existing = {name for name in files if os.path.lexists(root / name)}
    clashes = [
        n
        for n in sorted(existing)
        if not (root / n).is_file() or (root / n).read_bytes() != files[n]
    ]
    if clashes:
        raise BuildError(
            f"{root} already has a different {', '.join(clashes)}; nothing was written"
        )
    for name in files.keys() - existing:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(files[name])
    return [name for name in files if name not in existing]


def _append(path: Path, text: str) -> None:
    old = path.read_bytes() if path.exists() else b""
    gap = b"" if not old else b"\n" if old.endswith(b"\n") else b"\n\n"
    with path.open("ab") as file:
        file.write(gap + text.encode())


def _workflow(root: Path) -> dict[str, bytes]:
    files = {_WORKFLOW: (_SKELETON / "github/kernels.yml").read_bytes()}
    if not os.path.lexists(root / _REQUIREMENTS):
        advice = "# Pin Triton and NVRTC here too: a record holds for the bytes that it measured."
        files[_REQUIREMENTS] = f"{advice}\nkernmill=={__version__}\n".encode()
    return files


def init(folder: str, empty: bool, github: bool = False) -> str:
    root = Path(folder).resolve()
    settings, ignored = root / "pyproject.toml", root / ".gitignore"
    old_settings = settings.read_text(errors="replace") if settings.exists() else None
    has_loader = old_settings is not None and "kernmill.tasks:Loader" in old_settings
    if github and has_loader:
        lines = [f"wrote {name}" for name in _write_new(root, _workflow(root))]
        return "\n".join(lines) or "the project already has the workflow"
    if (
        old_settings
        and not has_loader
        and re.search(r"^\[tool\.(doit|kernmill)", old_settings, re.M)
    ):
        raise BuildError(
            f"{settings} already sets up doit; add these lines by hand:\n{_DOIT_TABLES}"
        )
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
    if old_settings is None:
        name = re.sub(r"[^A-Za-z0-9._]+", "-", root.name).strip("-._") or "kernels"
        _append(settings, f'[project]\nname = {json.dumps(name)}\nversion = "0.1.0"\n')
    if not has_loader:
        _append(settings, _DOIT_TABLES)
    if not ignored.exists() or "generated" not in ignored.read_text(errors="replace"):
        _append(ignored, "/generated/\n__pycache__/\n")
    return f"started a project in {root}; run `kernmill` there to build it"


def _may_render(text: bytes, path: str) -> bool:
    """A template's "gemm/{{ schedule }}.cuh" may name each file that fits around the hole."""
    holes = re.findall(rb'"([\w/]+/\w*)\{\{[^}"]*\}\}([\w.]+)"', text)
    patterns = (rb"/%s\w+%s$" % (re.escape(before), re.escape(after)) for before, after in holes)
    return any(re.search(pattern, path.encode()) for pattern in patterns)


def _mentions(text: bytes, path: str) -> bool:
    """A file in common/ goes by its name or as a module, and another kernel's by its path."""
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
    others = {
        path: text for path, text in _files_under(library, KERNELS).items() if path not in own
    }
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
    # The project's own records of a device are newer than the library's, and its other kernels
    # may rely on its edits to a shared file.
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
