"""Compiles the runtime's C extension into a wheel. Without a compiler, the wheel goes without."""

import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

RUNTIME = Path(__file__).parent
EXTENSION = "kernmill_runtime/_native.abi3.so"


def compile_extension(output: Path, flags: Sequence[str] = ()) -> None:
    """Raises OSError or CalledProcessError."""
    command = [
        *shlex.split(os.environ.get("CC") or "cc"),
        *("-O2", "-shared", "-fPIC", "-fvisibility=hidden", "-Wall", *flags),
        *(["-undefined", "dynamic_lookup"] if sys.platform == "darwin" else []),
        *(f"-I{sysconfig.get_path('include')}", "native/module.c", "-o", str(output), "-lm"),
    ]
    subprocess.run(command, cwd=RUNTIME, check=True, capture_output=True, text=True)


class ExtensionHook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._folder = Path(tempfile.mkdtemp())
        built = self._folder / "extension.so"
        if version == "editable":
            (RUNTIME / EXTENSION).unlink(missing_ok=True)
        try:
            compile_extension(built)
        except (OSError, subprocess.CalledProcessError) as error:
            cause = getattr(error, "stderr", None) or error
            self.app.display_warning(f"calls will go through ctypes, which is slower: {cause}")
            return
        if version == "editable":
            shutil.copy(built, RUNTIME / EXTENSION)
        else:
            platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
            build_data["force_include"][str(built)] = EXTENSION
            build_data.update(pure_python=False, tag=f"cp311-abi3-{platform}")

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        shutil.rmtree(self._folder)
