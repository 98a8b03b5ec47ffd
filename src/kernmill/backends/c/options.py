"""The config keys of the backend `c`."""

import re
from dataclasses import dataclass
from typing import Literal

from ...config.backend_keys import ConfigContext, KeyScope, config_key
from ...config.document import YamlNode
from ...config.keys import TEXTS
from ...config.paths import read_path, read_paths
from ..compiler_options import CompilerOptions


def _read_library(node: YamlNode, context: ConfigContext) -> str:
    """Returns a path, which always has a slash, or a system library's name, which has none."""
    text = node.text()
    if re.search(r"\.(so(\.\d+)*|dylib)$", text):
        raise node.error(
            f"a bundle cannot carry the shared library {text}; list a static one (.a), "
            "or install it wherever the kernel runs and list its name alone"
        )
    if "/" in text or text.endswith((".a", ".o")):
        path = read_path(text, node, context)
        return path if "/" in path else f"./{path}"
    if not re.fullmatch(r"\w[\w.+-]*", text, re.ASCII):
        raise node.error(f"a library is a name such as m, or a file such as libm.a, not `{text}`")
    return text


def _read_openmp(node: YamlNode, scope: KeyScope) -> bool | Literal["auto"]:
    if node.text() == "auto":
        return "auto"
    if not node.with_text(node.text()).is_boolean:
        raise node.error(f"openmp must be true, false or auto, not {node.text()}")
    return node.boolean()


@dataclass(frozen=True)
class COptions(CompilerOptions):
    libraries: tuple[str, ...] = config_key(
        "What to link: names such as m, or .a and .o files under kernels/.",
        TEXTS,
        lambda node, scope: node.read_items(lambda item: _read_library(item, scope.context)),
        default=(),
    )
    plugins: tuple[str, ...] = config_key(
        "C++ sources of LLVM passes, which clang loads for this compile.",
        TEXTS,
        lambda node, scope: read_paths(node, scope.context),
        default=(),
    )
    openmp: bool | Literal["auto"] = config_key(
        "Build with OpenMP; with auto, only where the compiler has it.",
        {"enum": [True, False, "auto"]},
        _read_openmp,
        default=False,
    )

    @property
    def uses_openmp(self) -> bool:
        return bool(self.openmp) or "-fopenmp" in self.flags

    def restrictions(self, implementation: str) -> list[str]:
        """A flag such as -mavx512f may need more of the CPU than the target does."""
        return [flag for flag in self.flags if flag.startswith("-m")]
