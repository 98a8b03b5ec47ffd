"""The runtime on another Python than the one that built it. `.ci/pythons` tries real installs."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support import CHECKOUT, run_python

DESCRIBE = (
    "import json, sys, sysconfig;"
    "print(json.dumps([sys.version_info[:2], sys.abiflags, sysconfig.get_path('include')]))"
)


@pytest.fixture(scope="module")
def pythons():
    """The version, ABI flags and header folder of each Python from 3.12 on PATH or in pyenv."""
    folders = [*map(Path, os.get_exec_path()), *Path.home().glob(".pyenv/versions/*/bin")]
    found = {}
    for path in (each for folder in folders for each in folder.glob("python3.*")):
        if path.parent.name != "shims" and re.fullmatch(r"python3\.(1[2-9]|[2-9]\d)t?", path.name):
            done = subprocess.run([path, "-c", DESCRIBE], capture_output=True, text=True)
            if done.returncode == 0:
                found[path] = json.loads(done.stdout)
    return found


@pytest.mark.slow
@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="only 3.11 counts references to None")
def test_an_extension_built_with_newer_headers_runs_on_the_oldest_python(
    pythons, calls_bundle, tmp_path
):
    hook = pytest.importorskip("hatch_build")
    headers = {
        tuple(version): folder
        for version, flags, folder in pythons.values()
        if "t" not in flags and os.path.isfile(f"{folder}/Python.h")
    }
    if not headers:
        pytest.skip("needs the headers of Python 3.12 or later")
    shutil.copytree(CHECKOUT / "runtime/kernmill_runtime", tmp_path / "kernmill_runtime")
    environment = os.environ | {"PYTHONPATH": str(tmp_path), "KERNMILL_NO_EXTENSION": "0"}
    for version in {min(headers), max(headers)}:
        hook.compile_extension(tmp_path / hook.EXTENSION, [f"-I{headers[version]}", "-Werror"])
        command = [sys.executable, CHECKOUT / "tests/helpers/new_shapes.py", calls_bundle, "1000"]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert done.stdout == f"{tmp_path / hook.EXTENSION}\n", (version, done.stderr)


def test_a_free_threaded_python_leaves_the_extension_alone(pythons):
    found = [path for path, (_, flags, _) in pythons.items() if "t" in flags]
    if not found:
        pytest.skip("needs a free-threaded Python, such as python3.14t")
    script = "import sys, kernmill_runtime as k; print(k.native.extension, sys._is_gil_enabled())"
    environment = {"PYTHONPATH": str(CHECKOUT / "runtime"), "PYTHONDONTWRITEBYTECODE": "1"}
    assert subprocess.check_output([found[0], "-c", script], env=environment) == b"None False\n"


def test_the_abi_flags_decide_before_the_extension_is_imported():
    script = """
        import sys
        sys.abiflags = "t"
        import kernmill_runtime.native
        print([name for name in sys.modules if name.endswith("runtime._native")])
    """
    assert run_python(script).stdout == "[]\n"
