"""Timing while another program takes the same core."""

import os
import shutil
import subprocess
import sys
import time

import pytest

from kernmill.timing.contention import Contention
from support import tree
from temp_project import DOUBLE_C


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("taskset"), reason="needs taskset")
def test_tune_records_no_time_while_another_program_takes_its_core(project):
    spinning = "while (n == 1001 && clock() < started + CLOCKS_PER_SEC / 50);"
    text = "#include <time.h>\n" + DOUBLE_C.replace(
        "    for", f"clock_t started = clock();\n{spinning}\nfor"
    )
    project.kernel(text=text)
    project.run("tune", "shape=n:1001")
    before = tree(project / "configs")
    pinned = ["taskset", "-c", str(min(os.sched_getaffinity(0))), sys.executable]
    with subprocess.Popen([*pinned, "-c", "while True: pass"]) as rival:
        try:
            command = [*pinned, "-m", "doit", "tune", "force=true"]
            env = project.env | {"KERNMILL_IGNORE_LOAD": "0"}
            done = subprocess.run(
                command, cwd=project.root, env=env, capture_output=True, text=True
            )
        finally:
            rival.kill()
    assert done.returncode
    assert "too busy to time main" in done.stdout + done.stderr
    assert tree(project / "configs") == before


@pytest.mark.skipif(not os.path.exists("/proc/self/schedstat"), reason="needs Linux's schedstat")
def test_a_disturbed_sample_is_taken_again():
    cores, taken = os.sched_getaffinity(0), []

    def sample():
        if not taken:  # a child shares the one core with it
            with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as rival:
                end = time.monotonic() + 0.2
                while time.monotonic() < end:
                    pass
                rival.kill()
        taken.append(len(taken))
        return taken[-1]

    os.sched_setaffinity(0, {min(cores)})
    try:
        with Contention() as contention:
            assert contention.undisturbed(sample, "it") > 0
    finally:
        os.sched_setaffinity(0, cores)
