"""A project's layout and settings. Every path here is relative to the project's root."""

import os
import re
import sys
import tomllib
from collections.abc import Callable, Iterable
from typing import NamedTuple

from ..errors import BuildError, suggestion

CONFIGS = "configs"
TUNED = f"{CONFIGS}/tuned"
KERNELS = "kernels"
GENERATED = "generated"
BUNDLE = f"{GENERATED}/bundle"
MANIFEST = f"{BUNDLE}/manifest.json"
REPORT = f"{GENERATED}/report.json"
REPORT_PAGE = f"{GENERATED}/report.html"
BENCH_RESULTS = f"{GENERATED}/bench.json"
KIT = f"{GENERATED}/kit.pyz"
DIST = f"{GENERATED}/dist"
CLIB = f"{GENERATED}/clib"
JUNIT = f"{GENERATED}/junit.xml"
COMPILE_COMMANDS = f"{GENERATED}/compile_commands.json"
STATE = f"{GENERATED}/.state"
BUNDLE_STAMP = f"{STATE}/bundle"
REPORT_STAMP = f"{STATE}/report"
JOURNAL = f"{STATE}/written"
PACKAGE_STATES = f"{STATE}/packages"
SCRATCH = f"{STATE}/tmp"
KERNEL_STATES = f"{STATE}/kernels"
# Where the runtime looks for the binaries of a manifest that has been replaced under it.
RETIRED = f"{GENERATED}/.retired"
ORIGIN = f"{GENERATED}/.origin"  # in the mirror that `kernmill.build` makes: a link to the original
FORMULA = "kernmill:formula"  # in place of a reference's file; its text stands for the function
BUILT_IN = "kernmill:"  # in place of a file's path, it starts the name of a module of ours
CONFIG_SUFFIXES = (".yaml", ".yml", ".config")

_KERNEL_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,99}")
_RESERVED_NAMES = (
    "bundle",
    "clib",
    "dist",
    "report.json",
    "report.html",
    "bench.json",
    "kit.pyz",
    "junit.xml",
    "compile_commands.json",
)


def kernel_folder(kernel: str) -> str:
    return f"{GENERATED}/{kernel}"


def variants_file(kernel: str) -> str:
    return f"{GENERATED}/{kernel}/variants.json"


def kernel_state(kernel: str) -> str:
    return f"{KERNEL_STATES}/{kernel}"


def kernel_stamp(kernel: str) -> str:
    """Vouches for the kernel's inputs and its folder."""
    return f"{KERNEL_STATES}/{kernel}/stamp"


def shipped_stamp(kernel: str) -> str:
    """Vouches for the kernel's binaries in the bundle."""
    return f"{KERNEL_STATES}/{kernel}/shipped"


def check_kernel_name(name: str, place: str) -> None:
    if not _KERNEL_NAME.fullmatch(name):
        raise BuildError(
            f"{place}: a config's name is its kernel's, so rename it with up to 100 ASCII "
            "letters, digits, `_`, `-` and `.`"
        )
    if name.lower() in _RESERVED_NAMES:
        raise BuildError(f"{place}: rename it; {GENERATED}/{name} is taken by other output")


def is_misa_file(path: str) -> bool:
    return path.lower().endswith(".config")


def find_configs(root: str, expected: Iterable[str] = ()) -> dict[str, list[str]]:
    """Each kernel's name, and the files that claim it: more than one is that kernel's error.

    The `expected` paths count as if they existed.
    """
    found: dict[str, list[str]] = {}
    folder = os.path.join(root, CONFIGS)
    names = {os.path.basename(path) for path in expected if os.path.dirname(path) == CONFIGS}
    for file_name in sorted(names.union(os.listdir(folder) if os.path.isdir(folder) else ())):
        name, suffix = os.path.splitext(file_name)
        if suffix.lower() not in CONFIG_SUFFIXES or name.startswith("."):
            continue
        path = f"{CONFIGS}/{file_name}"
        check_kernel_name(name, path)
        found.setdefault(name, []).append(path)
    return found


def cache_folder() -> str:
    if chosen := os.environ.get("KERNMILL_CACHE"):
        return os.path.abspath(os.path.expanduser(chosen))
    default = "~/Library/Caches" if sys.platform == "darwin" else "~/.cache"
    return os.path.join(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser(default), "kernmill")


class Settings(NamedTuple):
    targets: tuple[str, ...] = ()
    require: str = "compiled"
    cases: str = "default"
    compile_timeout: float = 120.0
    stale: str = "warn"
    tools: tuple[tuple[str, str], ...] = ()  # those of TOOLS that are set, with their values


_COMPILERS = [c + cross for cross in ("", "_aarch64", "_x86_64", "_macos") for c in ("cc", "cxx")]
# Each names a tool or a toolkit, and comes before the environment and the search for one.
TOOLS = (*_COMPILERS, "nvcc", "cuda_home", "cuda_compiler", "amd_llvm")
_NAMES = (*Settings._fields[:-1], *TOOLS)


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
    """A variable on the command line comes before `[tool.kernmill]`."""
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
        tuple((name, str(chosen[name])) for name in TOOLS if chosen.get(name)),
    )
