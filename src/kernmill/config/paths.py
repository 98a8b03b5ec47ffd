"""Reads the names of files. They start in kernels/."""

import difflib
import os
from collections.abc import Callable
from dataclasses import dataclass

from ..project import KERNELS
from .document import Node
from .spec import BackendTraits


@dataclass(frozen=True)
class Surroundings:
    """What reading a config needs from outside it."""

    exists: Callable[[str], bool]
    backend: Callable[[str], BackendTraits]
    entries: Callable[[str], list[str]] = lambda folder: []  # only to suggest a name


def read_path(text: str, node: Node, surroundings: Surroundings) -> str:
    path = os.path.normpath(os.path.join(KERNELS, text.replace("\\", "/")))
    if "\0" in path or not surroundings.exists(path):
        folder, name = os.path.split(path)
        near = difflib.get_close_matches(name, surroundings.entries(folder.replace("\0", "")), n=1)
        hint = f"; did you mean {near[0]}?" if near else ""
        hint = f"; paths start in {KERNELS}/" if text.startswith(f"{KERNELS}/") else hint
        raise node.error(f"{path} does not exist{hint}")
    return path


def read_function(node: Node, surroundings: Surroundings) -> tuple[str, str]:
    file, colon, function = node.text().rpartition(":")
    if not colon or not function.strip().isidentifier():
        raise node.error(f"write the {node.label} as `file.py:function`, not `{node.text()}`")
    return read_path(file.strip(), node, surroundings), function.strip()
