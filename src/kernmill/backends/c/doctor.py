"""What `kernmill doctor` reports on the tools of the backend `c`."""

from collections.abc import Callable

from ...errors import BuildError, MissingToolError
from ...execute.runner import Runner
from ...model.targets import Target
from ..interface import ToolStatus
from .compiler_search import choose_compiler
from .compilers import Compilers
from .qemu import can_emulate, find_emulation


def _status(topic: str, describe: Callable[[], str]) -> ToolStatus:
    try:
        return ToolStatus(topic + describe())
    except MissingToolError as error:
        return ToolStatus(None, topic + error.trouble, error.remedy)
    except BuildError as error:
        return ToolStatus(None, f"{topic}{error}")


def check_tools(runner: Runner, compilers: Compilers, target: Target) -> ToolStatus:
    def compiler(language: str) -> str:
        # zig always has a C++ library, and a test would take a minute to build it.
        if language == "c++" and (choice := choose_compiler(runner, language, target)).is_zig:
            return f"zig ({choice.command[0]})"
        found = compilers.find(language, target, [], [])
        return f"{found.info.name} ({found.info.programs[0]})"

    def openmp() -> str:
        compilers.find("c", target, ["-fopenmp"], [])
        return "yes"

    def float16() -> str:
        is_native = compilers.find("c", target, [], []).info.has_float16
        return "_Float16" if is_native else "a storage type, since the compiler lacks _Float16"

    main = _status("", lambda: compiler("c"))
    others = [_status("C++: ", lambda: compiler("c++"))]
    if main.tool is None:
        return main._replace(others=others)
    others += [_status("OpenMP: ", openmp), _status("float16: ", float16)]
    if target.runs_on_this_cpu or not can_emulate(target):
        return main._replace(others=others)
    emulator = _status("emulator: ", lambda: find_emulation(runner, compilers, target)[1])
    return main._replace(stand_in=emulator.tool and "emulated", others=[*others, emulator])
