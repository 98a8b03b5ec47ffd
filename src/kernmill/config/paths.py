"""Reads the names of files. In a project they start in kernels/."""

import difflib
import os

from ..model.project import KERNELS
from ..model.spec import BackendTraits
from .backend_keys import ConfigContext
from .document import YamlNode


def read_path(text: str, node: YamlNode, context: ConfigContext) -> str:
    relative = text.replace("\\", "/")
    paths = [os.path.normpath(os.path.join(start, relative)) for start in context.search_folders]
    if "\0" not in text and (path := next(filter(context.exists, paths), None)):
        return path
    folder, name = os.path.split(paths[0])
    near = difflib.get_close_matches(name, context.entries(folder.replace("\0", "")), n=1)
    hint = f"; did you mean {near[0]}?" if near else ""
    if text.startswith(f"{KERNELS}/") and context.search_folders[0] == KERNELS:
        hint = f"; paths start in {KERNELS}/"
    raise node.error(f"{paths[0]} does not exist{hint}")


def read_paths(node: YamlNode, context: ConfigContext) -> tuple[str, ...]:
    return node.read_items(lambda item: read_path(item.text(), item, context))


def read_sources(node: YamlNode, backend: BackendTraits, context: ConfigContext) -> tuple[str, ...]:
    if not node.items():
        raise node.error("source is empty")
    if backend.has_one_source and node.items()[1:]:
        raise node.error(f"the backend {backend.name} takes one source, which may import others")
    sources = read_paths(node, context)
    if twice := [path for path in sources if sources.count(path) > 1]:
        raise node.error(f"{twice[0]} is listed twice")
    return sources


def read_function(node: YamlNode, context: ConfigContext) -> tuple[str, str]:
    file, colon, function = node.text().rpartition(":")
    if not colon or not function.strip().isidentifier():
        raise node.error(f"write the {node.label} as `file.py:function`, not `{node.text()}`")
    return read_path(file.strip(), node, context), function.strip()
