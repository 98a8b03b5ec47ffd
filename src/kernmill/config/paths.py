"""Reads the names of files. In a project they start in kernels/."""

import difflib
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ..model.project import KERNELS
from ..model.spec import BackendTraits
from .document import YamlNode


@dataclass(frozen=True)
class ConfigContext:
    """What reading a config needs from outside it."""

    exists: Callable[[str], bool]
    backend: Callable[[str], BackendTraits]
    entries: Callable[[str], list[str]] = lambda folder: []  # only to suggest a name
    starts: Sequence[str] = (KERNELS,)  # the folders where paths may start, in order


def read_path(text: str, node: YamlNode, surroundings: ConfigContext) -> str:
    relative = text.replace("\\", "/")
    paths = [os.path.normpath(os.path.join(start, relative)) for start in surroundings.starts]
    if "\0" not in text and (path := next(filter(surroundings.exists, paths), None)):
        return path
    folder, name = os.path.split(paths[0])
    near = difflib.get_close_matches(name, surroundings.entries(folder.replace("\0", "")), n=1)
    hint = f"; did you mean {near[0]}?" if near else ""
    if text.startswith(f"{KERNELS}/") and surroundings.starts[0] == KERNELS:
        hint = f"; paths start in {KERNELS}/"
    raise node.error(f"{paths[0]} does not exist{hint}")


def read_paths(node: YamlNode, surroundings: ConfigContext) -> tuple[str, ...]:
    found = []
    for item in node.items():
        with item.noting_errors():
            found.append(read_path(item.text(), item, surroundings))
    return tuple(found)


def read_sources(
    node: YamlNode, backend: BackendTraits, surroundings: ConfigContext
) -> tuple[str, ...]:
    if not node.items():
        raise node.error("source is empty")
    if backend.has_one_source and node.items()[1:]:
        raise node.error(f"the backend {backend.name} takes one source, which may import others")
    sources = read_paths(node, surroundings)
    if twice := [path for path in sources if sources.count(path) > 1]:
        raise node.error(f"{twice[0]} is listed twice")
    return sources


def _read_library(node: YamlNode, surroundings: ConfigContext) -> str:
    text = node.text()
    if re.search(r"\.(so(\.\d+)*|dylib)$", text):
        raise node.error(
            f"a bundle cannot carry the shared library {text}; list a static one (.a), "
            "or install it wherever the kernel runs and list its name alone"
        )
    if "/" in text or text.endswith((".a", ".o")):
        path = read_path(text, node, surroundings)
        return path if "/" in path else f"./{path}"
    if not re.fullmatch(r"\w[\w.+-]*", text, re.ASCII):
        raise node.error(f"a library is a name such as m, or a file such as libm.a, not `{text}`")
    return text


def read_libraries(node: YamlNode, surroundings: ConfigContext) -> tuple[str, ...]:
    found = []
    for item in node.items():
        with item.noting_errors():
            found.append(_read_library(item, surroundings))
    return tuple(found)


def read_function(node: YamlNode, surroundings: ConfigContext) -> tuple[str, str]:
    file, colon, function = node.text().rpartition(":")
    if not colon or not function.strip().isidentifier():
        raise node.error(f"write the {node.label} as `file.py:function`, not `{node.text()}`")
    return read_path(file.strip(), node, surroundings), function.strip()
