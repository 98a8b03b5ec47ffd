"""Runs an external tool in a worker, and reads what it wrote."""

import os
import re
import shlex
import shutil
import subprocess
import tempfile
import uuid
from collections.abc import Sequence

from kernmill_runtime.debug import debug_level, log

from ...errors import BuildError
from ...execute.pool import describe_exit
from ...util.files import read_or_none

_SHOWN_LINES = 12
# Compilers put $PWD into debug information, and this name for it is the same everywhere.
_PWD = "/proc/self/cwd"


def run_tool(command: Sequence[str]) -> tuple[int, str]:
    """Returns the exit status and the output."""
    # A fixed date keeps __DATE__ from making equal sources give different binaries.
    environment = {"SOURCE_DATE_EPOCH": "0", **os.environ, "LC_ALL": "C", "PWD": _PWD}
    # zig's cache of objects misses files that only the assembler reads, so each run gets its own.
    cache = environment["ZIG_LOCAL_CACHE_DIR"] = f"{tempfile.gettempdir()}/{uuid.uuid4().hex}"
    if debug_level():
        log(shlex.join(command))
    with tempfile.TemporaryFile() as output:  # a compiler cache's daemon would keep a pipe open
        try:
            status = subprocess.call(command, stdout=output, stderr=output, env=environment)
        except OSError as error:
            raise BuildError(f"cannot run {command[0]}: {error.strerror}") from None
        shutil.rmtree(cache, ignore_errors=True)
        output.seek(0)
        return status, os.fsdecode(output.read())


def tool_output(*command: str, may_fail: bool = False) -> str:
    """With `may_fail`, the tool need not know the option, and only a signal is an error."""
    status, output = run_tool(command)
    if status and not (may_fail and 0 < status < 128):
        raise BuildError(f"`{shlex.join(command)}` {describe_exit(status)}", output)
    return output.strip()


def error_excerpt(output: str, error_pattern: str) -> list[str]:
    """A few lines of a tool's output, from the first that matches the pattern."""
    lines = output.splitlines()
    first = next((n for n, line in enumerate(lines) if re.search(error_pattern, line)), 0)
    shown = lines[first : first + _SHOWN_LINES]
    return [*shown, "..."] if lines[first + _SHOWN_LINES :] else shown


def read_text(path: str) -> str:
    """A file's text, or "" if it is missing. The file names in it stay valid paths."""
    return os.fsdecode(read_or_none(path) or b"")
