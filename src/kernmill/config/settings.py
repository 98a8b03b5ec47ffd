"""Reads a project's settings from `[tool.kernmill]` and from the command line."""

import os
import tomllib
from collections.abc import Callable

from ..errors import BuildError, suggestion
from ..model.project import Settings

_COMPILERS = [c + cross for cross in ("", "_aarch64", "_x86_64", "_macos") for c in ("cc", "cxx")]
# Each names a tool or a toolkit, and overrides both the environment and the search for one.
_TOOLS = (*_COMPILERS, "nvcc", "cuda_home", "cuda_compiler", "amd_llvm")
_NAMES = (*Settings._fields[:-1], *_TOOLS)


def _project_table(root: str) -> dict[str, object]:
    try:
        with open(os.path.join(root, "pyproject.toml"), "rb") as file:
            table: dict[str, object] = tomllib.load(file).get("tool", {}).get("kernmill", {})
    except FileNotFoundError:
        return {}
    except ValueError as error:
        raise BuildError(f"pyproject.toml: {error}") from None
    for key in table:
        if key not in _NAMES:
            hint = suggestion(key, _NAMES)
            raise BuildError(f"pyproject.toml: [tool.kernmill] has no setting {key}{hint}")
    return table


def read_settings(root: str, variable: Callable[[str], str | None]) -> Settings:
    """A variable on the command line overrides `[tool.kernmill]`."""
    chosen = Settings()._asdict() | _project_table(root)
    for name in _NAMES:
        if (given := variable(name)) is not None:
            chosen[name] = given
    listed = chosen["targets"]
    targets = listed if isinstance(listed, list | tuple) else str(listed).split(",")
    try:
        compile_timeout = float(str(chosen["compile_timeout"]))
    except ValueError:
        compile_timeout = 0
    if not compile_timeout > 0:
        raise BuildError(f"compile_timeout is in seconds, not {chosen['compile_timeout']!r}")
    if chosen["cases"] not in ("default", "full"):
        raise BuildError(f"cases is default or full, not {chosen['cases']}")
    if chosen["stale"] not in ("warn", "error"):
        raise BuildError(f"stale is warn or error, not {chosen['stale']}")
    return Settings(
        tuple(sorted({str(target).strip().lower() for target in targets} - {""})),
        str(chosen["require"]),
        str(chosen["cases"]),
        compile_timeout,
        str(chosen["stale"]),
        tuple((name, str(chosen[name])) for name in _TOOLS if chosen.get(name)),
    )
