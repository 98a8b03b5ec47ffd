"""One config on machines that differ: CPU features, missing compilers, OpenMP and its threads."""

import os
import shutil
import subprocess
import sys
import time

import numpy as np
import pytest

from kernmill.commands import scaffold
from kernmill.model.targets import find_target
from kernmill.model.variants import expand
from kernmill.timing.contention import Contention
from kernmill_runtime.cpu import cpu
from support import DOUBLE_C, REAL_CC, needs_x86, tree
from test_config import changed, read

VNNI = "[host, host+avx512vnni, host+avxvnni]"
THREADED = """\
#ifdef _OPENMP
#include <omp.h>
#endif
{{ signature }} {
    int team = 1;
#ifdef _OPENMP
#pragma omp parallel
#pragma omp single
    team = omp_get_num_threads();
#endif
    for (int64_t i = 0; i < n; i++)
        out[i] = (WRONG ? 3 : 2) * x[i];
}
"""


@pytest.fixture
def machine(monkeypatch):
    def become(*provided):
        monkeypatch.setattr(cpu(), "provides", frozenset({sys.platform, *provided}))
        find_target.cache_clear()

    yield become
    find_target.cache_clear()


def targets(*selection, listed=VNNI, gpu="sm_90", for_elsewhere=False):
    config = changed("[x86-64-v2, x86-64-v3]", listed).replace("targets: sm_90", f"targets: {gpu}")
    return sorted({each.target.name for each in expand(read(config), selection, for_elsewhere)})


@pytest.mark.skipif(sys.platform != "linux", reason="names the targets as Linux does")
def test_host_with_features_follows_the_machine(machine):
    machine("x86-64", "x86-64-v2", "x86-64-v3", "avxvnni")
    assert targets("host") == ["x86-64-v3", "x86-64-v3+avxvnni"]
    assert targets("x86-64-v3") == ["x86-64-v3"]
    assert targets("x86-64-v4+avx512vnni") == ["x86-64-v4", "x86-64-v4+avx512vnni"]
    assert targets("aarch64") == ["aarch64"]
    machine("aarch64")
    assert targets() == ["aarch64", "sm_90"]
    assert targets("x86-64-v3+avxvnni") == ["x86-64-v3", "x86-64-v3+avxvnni"]


def test_a_level_that_the_kernel_lists_stands_for_host_only_in_a_kit():
    both = changed("[x86-64-v2, x86-64-v3]", "host")
    both += "  old: {backend: c, source: k/old.c, targets: x86-64-v2}\n"
    for for_elsewhere, wanted in ((False, {"old"}), (True, {"old", "cpu"})):
        variants = expand(read(both), ["x86-64-v2"], for_elsewhere)
        assert {each.implementation.name for each in variants} == wanted
    assert targets("x86-64-v2", listed="x86-64-v3") == []


def test_a_gpu_selects_its_own_specific_target():
    assert targets("sm_90", gpu="sm_90a") == ["sm_90a"]
    assert targets("sm_90", gpu="[sm_90, sm_90a]") == ["sm_90", "sm_90a"]
    assert targets("sm_90a", gpu="[sm_90, sm_90a]") == ["sm_90a"]


@needs_x86
def test_an_unlisted_level_is_built(project):
    project.kernel()
    project.run("targets=x86-64-v2")
    assert [row["target"] for row in project.report()] == ["x86-64-v2"]


def test_an_optional_implementation_waits_for_its_compiler(project, tmp_path):
    for name in ("first", "second"):
        project.kernel(name, keys="optional: true")
    compiler, host = tmp_path / "later-cc", find_target("host").name
    project.env["CC"] = str(compiler)
    for _ in range(2):
        output = project.run()
        assert f"note on first/main for {host}, second/main for {host}: left out, since" in output
    assert list(project.load()) == []
    assert "was not found" in project.fail(f"targets={host}")
    project.run()
    compiler.write_text(f'#!/bin/sh\nexec {REAL_CC} "$@"\n')
    compiler.chmod(0o755)
    assert "left out" not in project.run()
    assert list(project.load()) == ["first", "second"]
    project.edit("kernels/first/loop.c.j2", "2 * x[i]", "2 *")
    assert "kernels/first/loop.c.j2:3" in project.fail()


def test_openmp_auto_follows_the_compiler(project, tmp_path):
    project.kernel(text=THREADED.replace("WRONG", "0"), keys="openmp: auto")
    lack, compiler = tmp_path / "lack", tmp_path / "cc"
    refusal = 'case "$*" in *-fopenmp*-shared*) echo "ld: cannot find -lomp"; exit 1;; esac'
    compiler.write_text(f'#!/bin/sh\n[ ! -e {lack} ] || {refusal}\nexec {REAL_CC} "$@"\n')
    compiler.chmod(0o755)
    project.env["CC"] = str(compiler)
    lack.touch()
    assert "note on double/main: built without OpenMP" in project.run()
    assert project.load().double(np.ones(2, np.float32)).tolist() == [2, 2]
    lack.unlink()
    if "built without OpenMP" in project.run():
        pytest.skip("the C compiler has no OpenMP")
    (binary,) = project.root.glob("generated/bundle/double/*")
    assert b"omp_get_num_threads" in binary.read_bytes()


def threaded(project, condition, **rest):
    project.kernel(text=THREADED.replace("WRONG", condition), keys="openmp: auto", **rest)


def skip_without_openmp(output):
    if "built without OpenMP" in output:
        pytest.skip("the C compiler has no OpenMP")


@pytest.mark.parametrize("team", [1, 3, 4])
def test_verification_runs_on_several_teams_whatever_is_set(project, team):
    threaded(project, f"team == {team}")
    output = project.run(env={"OMP_NUM_THREADS": "1", "OMP_THREAD_LIMIT": "1"}, succeeds=None)
    skip_without_openmp(output)
    assert f"on {team} thread" in output
    assert "elements of out are wrong" in output


def test_timing_follows_the_users_threads(project, tmp_path):
    log = tmp_path / "teams"
    note = f'FILE *log = fopen("{log}", "a"); fprintf(log, "%d ", team); fclose(log);'
    text = "#include <stdio.h>\n" + THREADED.replace("WRONG", "0")
    project.kernel(
        text=text.replace("    for (", f"{note}\nfor ("), keys="openmp: auto", top="shapes: {n: 8}"
    )
    skip_without_openmp(project.run())
    project.env |= {"OMP_NUM_THREADS": "5", "OMP_WAIT_POLICY": "passive"}
    project.run("pack")
    kit = [sys.executable, "generated/kit.pyz", f"into={tmp_path}"]
    for run, teams in (
        (lambda: project.run("tune"), {"5"}),
        (lambda: project.run("bench"), {"5"}),
        (lambda: subprocess.run(kit, cwd=project.root, env=project.env, check=True), {*"1345"}),
    ):
        log.unlink()
        run()
        assert set(log.read_text().split()) == teams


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


@pytest.fixture
def library(tmp_path, monkeypatch):
    files = {
        "configs/one.yaml": "include: common",
        "configs/two.yaml": "reference: one/reference.py:f",
        "kernels/one/main.c": '#include "vector.h"',
        "kernels/one/reference.py": "",
        "kernels/two/main.py": "from common.tiles import f  # as vector.h does",
        "kernels/common/vector.h": '#include "x86.h"',
        "kernels/common/x86.h": '#include "deep/outer.h"',
        "kernels/common/deep/outer.h": '#include "inner.h"',
        "kernels/common/deep/inner.h": "",
        "kernels/common/tiles.py": "",
        "kernels/common/unused.h": "",
    }
    for name, text in files.items():
        (tmp_path / "library" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "library" / name).write_text(text)
    monkeypatch.setattr(scaffold, "_library", lambda: tmp_path / "library")


def test_add_copies_the_shared_files_that_a_kernel_needs(project, library):
    scaffold.add(str(project.root), ["one"])
    assert sorted(os.listdir(project / "kernels/common")) == ["deep", "vector.h", "x86.h"]
    assert sorted(os.listdir(project / "kernels/common/deep")) == ["inner.h", "outer.h"]
    project.write("kernels/common/x86.h", "mine")
    *written, kept = scaffold.add(str(project.root), ["two"]).splitlines()
    assert written[2:] == ["wrote kernels/common/tiles.py"]
    assert kept.startswith("kept kernels/common/x86.h, which differs from the library's")
    assert (project / "kernels/common/x86.h").read_text() == "mine"
