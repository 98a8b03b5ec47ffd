"""Reads the names of files. In a project they start in kernels/."""

import difflib
import os
from collections.abc import Callable, Sequence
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
    starts: Sequence[str] = (KERNELS,)  # the folders where paths may start, in order


def read_path(text: str, node: Node, surroundings: Surroundings) -> str:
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


def read_function(node: Node, surroundings: Surroundings) -> tuple[str, str]:
    file, colon, function = node.text().rpartition(":")
    if not colon or not function.strip().isidentifier():
        raise node.error(f"write the {node.label} as `file.py:function`, not `{node.text()}`")
    return read_path(file.strip(), node, surroundings), function.strip()
