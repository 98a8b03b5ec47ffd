"""A project's layout and settings. Every path here is relative to the project's root."""

import os
import sys
from typing import NamedTuple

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
# What lies beside the kernels' folders, so that no kernel can have its name.
SHARED_OUTPUTS = {BUNDLE, DIST, CLIB, KIT}
SHARED_OUTPUTS |= {REPORT, REPORT_PAGE, BENCH_RESULTS, JUNIT, COMPILE_COMMANDS}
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
FORMULA = "kernmill:formula"  # a reference's file, if the function is the formula's text
TORCH = "torch"  # follows a reference's file and function, if it takes torch tensors
BUILT_IN = "kernmill:"  # a reference's file that starts so names a module of this package


def kernel_folder(kernel: str) -> str:
    return f"{GENERATED}/{kernel}"


def variants_file(kernel: str) -> str:
    return f"{GENERATED}/{kernel}/variants.json"


def kernel_state(kernel: str) -> str:
    return f"{KERNEL_STATES}/{kernel}"


def kernel_stamp(kernel: str) -> str:
    """Records the state of the kernel's inputs and of its folder after the last build."""
    return f"{KERNEL_STATES}/{kernel}/stamp"


def shipped_stamp(kernel: str) -> str:
    """Records the state of the kernel's binaries in the bundle."""
    return f"{KERNEL_STATES}/{kernel}/shipped"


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
    tools: tuple[tuple[str, str], ...] = ()  # the tool settings that are given, such as cc=
