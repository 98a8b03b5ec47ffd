"""The config keys that all backends with a C-like compiler share."""

import shlex
from dataclasses import dataclass

from ..config.backend_keys import KeyScope, config_key
from ..config.document import YamlNode
from ..config.keys import TEXTS
from ..config.paths import read_paths
from ..model.spec import BackendOptions


def _read_flags(node: YamlNode, scope: KeyScope) -> tuple[str, ...]:
    """One string is split as a shell would split it; the items of a list are left whole."""
    words = [item.text() for item in node.items()]
    try:
        return tuple(words if node.is_list else shlex.split(" ".join(words)))
    except ValueError as error:
        raise node.error(f"cannot split flags: {error}") from None


@dataclass(frozen=True)
class CompilerOptions(BackendOptions):
    flags: tuple[str, ...] = config_key(
        "Compiler and linker flags.", TEXTS, _read_flags, default=()
    )
    include: tuple[str, ...] = config_key(
        "Header folders under kernels/.",
        TEXTS,
        lambda node, scope: read_paths(node, scope.context),
        default=(),
    )
