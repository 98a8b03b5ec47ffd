"""Follows the guides in docs/: writes their files, runs their commands, expects what they show."""

import importlib.util
import os
import re
import subprocess
import sys

import pytest

from needs import has_gpu, needs_cxx, needs_nvrtc, needs_triton, needs_zig
from support import CHECKOUT

BLOCK = re.compile(r"(?:^`([^`\n]+)`:\n\n)?^```(\w+)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
PROGRAMS = {"kernmill": [sys.executable, "-m", "kernmill"], "python": [sys.executable]}
FROM_A_PACKAGE = "\n## Build a kernel from a package\n"


def follow(guide, tmp_path):
    """Returns the number of commands that ran."""
    folder, commands = tmp_path, 0
    environment = os.environ | {"KERNMILL_CACHE": str(tmp_path / "store")}
    for path, language, body in BLOCK.findall(guide):
        if language != "console":
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_text(body)
            continue
        for session in body.split("$ ")[1:]:
            command, *shown = session.splitlines()
            program, *arguments = command.split()
            if program == "cd":
                folder /= arguments[0]
                continue
            options = {"cwd": folder, "env": environment, "capture_output": True, "text": True}
            done = subprocess.run([*PROGRAMS[program], *arguments], **options)
            output = done.stdout + done.stderr
            assert (done.returncode != 0) == ("error:" in session), output
            for line in shown:
                pattern = ".*".join(map(re.escape, line.split("...")))
                assert re.search(f"^{pattern}$", output, re.MULTILINE), (line, output)
            commands += 1
    return commands


@pytest.mark.slow
def test_the_tutorial(tmp_path):
    assert follow((CHECKOUT / "docs/tutorial.md").read_text(), tmp_path) == 5


@pytest.mark.slow
@needs_cxx
def test_the_guide_to_existing_cxx(tmp_path):
    guide = (CHECKOUT / "docs/cpp.md").read_text().partition("\n## Calls\n")[0]
    assert follow(guide, tmp_path) == 3


@pytest.mark.slow
@needs_nvrtc
def test_the_guide_to_existing_cuda(tmp_path):
    """Its last step is a call from torch on an H100."""
    can_call = has_gpu() and bool(importlib.util.find_spec("torch"))
    guide = (CHECKOUT / "docs/cuda.md").read_text()
    guide = guide.partition("\n## Keys\n" if can_call else "`use.py`")[0]
    assert follow(guide, tmp_path) == 2 + can_call


@pytest.mark.slow
@needs_triton
def test_the_guide_to_existing_triton(tmp_path):
    guide = (CHECKOUT / "docs/triton.md").read_text().partition(FROM_A_PACKAGE)[0]
    assert follow(guide, tmp_path) == 2


@pytest.mark.slow
@needs_triton
@pytest.mark.skipif(not importlib.util.find_spec("liger_kernel"), reason="needs liger-kernel")
def test_the_guide_to_a_triton_package(tmp_path):
    """Its last step is a call from torch on an H100."""
    guide = (CHECKOUT / "docs/triton.md").read_text().partition(FROM_A_PACKAGE)[2]
    guide = guide.partition("\n## Keys\n" if has_gpu() else "`use.py`")[0]
    assert follow(guide, tmp_path) == 2 + has_gpu()


@pytest.mark.slow
@needs_zig
def test_the_guide_to_amd_assembly(tmp_path):
    guide = (CHECKOUT / "docs/amd.md").read_text().partition("\n## Keys\n")[0]
    assert follow(guide, tmp_path) == 2
    source = tmp_path / "amd/kernels/double.s.j2"
    source.write_text(source.read_text().replace("v_add_f32", "s_waitcnt vmcnt(0)\nv_add_f32"))
    mended = "```console\n$ cd amd\n$ kernmill\nevidence: 1 emulated ...\n```"
    assert follow(mended, tmp_path) == 1
