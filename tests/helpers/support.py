"""Paths, environments, and small functions on files and processes."""

import json
import os
import shutil
import subprocess
import sys
import textwrap
import time
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]
REAL_CC = shutil.which("cc") or shutil.which("gcc") or shutil.which("clang")


NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}
STRICT = {"CFLAGS": "-Wall -Werror"}


def run_python(script, *arguments, env=None, prefix=()):
    command = [*prefix, sys.executable, "-c", textwrap.dedent(script), *map(str, arguments)]
    done = subprocess.run(
        command, env=os.environ | (env or {}), capture_output=True, text=True, timeout=200
    )
    assert done.returncode == 0, done.stderr
    return done


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)


def tree(folder):
    """Every file that is not the build's private state, with its bytes."""
    files = (path for path in sorted(Path(folder).rglob("*")) if path.is_file())
    named = {path.relative_to(folder).as_posix(): path for path in files}
    found = {name: path.read_bytes() for name, path in named.items() if name[:7] != ".state/"}
    if commands := found.get("compile_commands.json"):  # editors need the project's own place
        root = json.dumps(str(Path(folder).resolve().parent)).encode()
        found["compile_commands.json"] = commands.replace(root, b'"."')
    return found


def processes_in(folder):
    """The live processes whose working folder this is."""
    found = []
    for link in Path("/proc").glob("[0-9]*/cwd"):
        try:
            if os.readlink(link) == str(folder):
                found.append(int(link.parent.name))
        except OSError:
            pass
    return found
