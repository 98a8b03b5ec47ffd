"""The command line of `kernmill capture`."""

import os
import shutil
import sys
from collections.abc import Sequence

from ..capture.command import Options, capture
from ..capture.observations import stored_bytes
from ..capture.summary import summarize
from ..errors import BuildError, suggestion
from ..model.project import CONFIGS
from ..model.targets import find_target
from ..util.files import entries
from ..util.quantities import parse_size
from ..util.text import printable
from .scaffold import init

_USAGE = "write the command after --, as in `kernmill capture -- python train.py`"
_OTHER_CONFIGS = (
    f"a build reads every YAML file in {CONFIGS}/ as a kernel. If those there are your program's, "
    "capture from another folder, as in `kernmill init --empty aot && cd aot`"
)


def _gpu_name(name: str) -> str:
    if (target := find_target(name.strip())).kind not in ("nvidia", "amd"):
        raise BuildError(f"targets={name}: Triton compiles only for GPUs, such as sm_90 or gfx942")
    return target.name


def _read_options(words: Sequence[str]) -> Options:
    options = Options()
    for word in words:
        match word.partition("="):
            case ("targets", "=", names):
                options = options._replace(
                    targets=[*dict.fromkeys(map(_gpu_name, names.split(",")))]
                )
            case ("sample", "=", size):
                options = options._replace(sample_bytes=int(parse_size(size, "sample=")))
            case ("size", "=", size):
                options = options._replace(total_bytes=int(parse_size(size)))
            case (name, "=", _):
                hint = suggestion(name, ("targets", "sample", "size"))
                raise BuildError(f"capture has no setting {name}={hint}")
            case _:
                raise BuildError(f"capture does not take {word}; {_USAGE}")
    return options


def run_capture(root: str | None, arguments: Sequence[str]) -> int:
    """Without a project, it starts one in the working folder."""
    split = arguments.index("--") if "--" in arguments else len(arguments)
    options, command = _read_options(arguments[:split]), arguments[split + 1 :]
    if not command:
        raise BuildError(f"capture needs a command; {_USAGE}")
    if not shutil.which(command[0]):
        raise BuildError(f"cannot run {command[0]}: there is no such program")
    if root is None:
        if any(name.endswith((".yaml", ".yml")) for name in entries(CONFIGS)):
            print(f"warning: {_OTHER_CONFIGS}", file=sys.stderr)
        init(root := os.getcwd(), empty=True)
        print(f"started a project in {root}", file=sys.stderr)
    status, result = capture(root, command, options)
    print(printable(summarize(result, status, stored_bytes(root))), file=sys.stderr)
    return status or (2 if result.errors else 0)
