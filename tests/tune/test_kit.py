"""`pack`, and the kit that it writes."""

import subprocess
import sys
import venv

import numpy as np
import pytest

from needs import needs_triton, needs_x86
from support import NO_GPU, tree
from wasteful import (
    LIGHT,
    SHAPES,
    chosen,
    import_the_factor,
    record,
    wasteful,
)


def run_kit(project, folder, *words):
    """With NumPy and nothing else: no kernmill, no compiler."""
    venv.create(folder / "bare")
    (folder / "packages").mkdir(exist_ok=True)
    for path in map(type(folder), np.__path__):
        for each in path.parent.glob("numpy*"):
            if not (folder / "packages" / each.name).exists():
                (folder / "packages" / each.name).symlink_to(each)
    command = [folder / "bare/bin/python", project / "generated/kit.pyz", *words]
    environment = {"PATH": "", "PYTHONPATH": "packages", "KERNMILL_IGNORE_LOAD": "1", **NO_GPU}
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


@pytest.mark.slow
def test_a_kit_tunes_the_same_bytes_with_numpy_alone(project, tmp_path):
    wasteful(project, f"{SHAPES}\nbuild: tuned").run("pack")
    done = run_kit(project, tmp_path)
    assert done.returncode == 0, done.stderr
    records = tree(tmp_path / "configs")
    assert "0 new timings" in run_kit(project, tmp_path).stdout
    assert tree(tmp_path / "configs") == records
    for name, content in records.items():
        project.write(f"configs/{name}", content.decode())
    project.run("stale=error")
    assert (chosen(project, 16), chosen(project, 65536)) == ("each50-setup0", "each0-setup100000")
    assert "did you mean budget" in run_kit(project, tmp_path, "budgit=1").stderr
    before = record(project)
    project.edit("kernels/double/reference.py", "2 * x", "3 * x")
    project.run("pack")
    assert run_kit(project, tmp_path, f"into={project.root}").returncode == 1
    after = record(project)
    assert (after.winners, after.results) == (before.winners, before.results)
    assert after.later_failures.keys() == before.results.keys()


@pytest.mark.slow
@needs_triton
@pytest.mark.skipif(sys.platform != "linux", reason="Triton is for Linux")
def test_without_the_gpu_a_kit_and_tune_say_so(project, tmp_path):
    project.triton_kernel(top="shapes: {n: 4096}")
    assert "this machine does not run; see `pack`" in project.fail("tune:double", env=NO_GPU)
    project.run("pack")
    assert "runs none of the kit's targets: sm_90" in run_kit(project, tmp_path).stderr


@pytest.mark.slow
def test_a_kit_carries_a_package_that_the_reference_imports(project, tmp_path):
    wasteful(project, "shapes: {n: 16}", [LIGHT]).write("shop/__init__.py", "")
    import_the_factor(project, 2, "shop/numbers.py", "shop.numbers")
    project.run("pack")
    done = run_kit(project, tmp_path, f"into={project.root}")
    assert "1 new timing" in done.stdout, done.stderr
    project.run("stale=error")


def test_a_kit_that_lacks_a_package_blames_no_variant(project, tmp_path):
    text = "{{ signature }} { for (int64_t i = 0; i < n; i++) out[i] = x[i]; }"
    project.kernel(text=text, top="shapes: {n: 16}", wanted="x")
    project.edit("configs/double.yaml", "float32", "bfloat16")
    project.run("pack")
    done = run_kit(project, tmp_path)
    assert (done.returncode, "pip install ml_dtypes" in done.stderr) == (1, True)
    assert not (tmp_path / "configs").exists()


@pytest.mark.slow
@needs_x86
def test_a_kit_for_another_level_keeps_the_timings_of_this_one(project, tmp_path):
    wasteful(project).run("tune")
    before = record(project).results
    project.edit("configs/double.yaml", "tunables:", "targets: x86-64\n    tunables:")
    project.run("pack", "shape=n:16")
    assert run_kit(project, tmp_path, f"into={project.root}").returncode == 0
    assert {name: record(project).results.get(name) for name in before} == before
