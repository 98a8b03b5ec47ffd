"""One config on machines that differ: CPU features, missing compilers, OpenMP and its threads."""

import subprocess
import sys

import numpy as np
import pytest

from kernmill.model.targets import find_target
from needs import needs_x86
from support import REAL_CC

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


@needs_x86
def test_an_unlisted_level_is_built(project):
    project.kernel()
    project.run("targets=x86-64-v2")
    assert [row["target"] for row in project.report()] == ["x86-64-v2"]


@pytest.mark.slow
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


@pytest.mark.slow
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


@pytest.mark.slow
@pytest.mark.parametrize("team", [1, 3, 4])
def test_verification_runs_on_several_teams_whatever_is_set(project, team):
    threaded(project, f"team == {team}")
    output = project.run(env={"OMP_NUM_THREADS": "1", "OMP_THREAD_LIMIT": "1"}, succeeds=None)
    skip_without_openmp(output)
    assert f"on {team} thread" in output
    assert "elements of out are wrong" in output


@pytest.mark.slow
def test_timing_follows_the_users_threads(project, tmp_path):
    log = tmp_path / "teams"
    note = f'FILE *log = fopen("{log}", "a"); fprintf(log, "%d ", team); fclose(log);'
    text = "#include <stdio.h>\n" + THREADED.replace("WRONG", "0")
    project.kernel(
        text=text.replace("    for (", f"{note}\nfor ("), keys="openmp: auto", top="shapes: {n: 8}"
    )
    skip_without_openmp(project.run())
    project.env |= {"OMP_NUM_THREADS": "9", "OMP_WAIT_POLICY": "passive"}
    project.run("pack")
    kit = [sys.executable, "generated/kit.pyz", f"into={tmp_path}"]
    verified = set(map(int, log.read_text().split()))
    assert {1, 3, 4} <= verified and 9 not in verified
    for run, teams in (
        (lambda: project.run("tune"), {9}),
        (lambda: project.run("bench"), {9}),
        (
            lambda: subprocess.run(kit, cwd=project.root, env=project.env, check=True),
            verified | {9},
        ),
    ):
        log.unlink()
        run()
        assert set(map(int, log.read_text().split())) == teams
