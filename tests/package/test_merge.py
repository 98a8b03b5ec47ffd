"""Merging the bundles of several builds."""

import gc
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import kernmill_runtime
from kernmill.errors import BuildError
from kernmill.package.merge import merge, merge_into
from needs import needs_linux, needs_x86
from support import CHECKOUT, tree

ONES = np.ones(3, "float32")


@pytest.fixture
def jobs(project, tmp_path):
    """Builds with these targets, and keeps the bundle."""
    project.kernel(keys="targets: [x86-64, x86-64-v2]\ntunables: {k: [2, 1]}")

    def job(name, *settings):
        project.run(*settings)
        return str(shutil.copytree(project / "generated/bundle", tmp_path / name))

    return job


@pytest.mark.slow
@needs_x86
def test_merged_jobs_dispatch_as_one_build(jobs, project, tmp_path, monkeypatch):
    monkeypatch.setenv("KERNMILL_CACHE", str(tmp_path / "cache"))
    low, high, whole = (
        jobs("low", "targets=x86-64"),
        jobs("high", "targets=x86-64-v2"),
        jobs("whole"),
    )
    merge_into(str(tmp_path / "merged"), [low, high])
    ids = [
        [each["id"] for each in merge([path]).variants] for path in (f"{tmp_path}/merged", whole)
    ]
    listed = json.loads(Path(whole, "manifest.json").read_text())["kernels"]["double"]["variants"]
    assert ids[0] == ids[1] == [each["id"] for each in listed]
    digest = merge_into(archive := str(tmp_path / "merged.zip"), [high, low]).split()[-1]
    assert kernmill_runtime.load(archive, sha256=digest).double(ONES)[0] == 2
    assert tree(tmp_path / "cache/bundles" / digest).items() > tree(tmp_path / "merged").items()
    merge_into(str(tmp_path / "merged"), [low])
    assert tree(tmp_path / "merged").keys() == tree(low).keys()
    with pytest.raises(BuildError, match="neither empty nor a bundle"):
        merge_into(str(project.root), [low])


@pytest.mark.slow
@needs_x86
@pytest.mark.parametrize(
    ("path", "old", "new", "cause"),
    [
        (
            "kernels/double/loop.c.j2",
            "2 * x[i]",
            "x[i] * 4 - x[i] * 2",
            "different binaries for main-",
        ),
        ("configs/double.yaml", "tunables:", "guard: n > 0\n    tunables:", "different guards"),
        (
            "configs/double.yaml",
            "reference:",
            "requires: n < 99999\nreference:",
            "different `requires`",
        ),
    ],
)
def test_a_clash_is_an_error(jobs, project, tmp_path, path, old, new, cause):
    first = jobs("first")
    project.edit(path, old, new)
    with pytest.raises(BuildError, match=f"double: .*first and .*second have {cause}"):
        merge_into(str(tmp_path / "merged"), [first, jobs("second")])
    assert not (tmp_path / "merged").exists()


@pytest.mark.slow
@needs_x86
@needs_linux
@needs_x86
def test_merging_harms_neither_other_files_nor_an_application(jobs, project, tmp_path):
    first = jobs("first")
    notes = project.write("out.zip/notes", "mine")
    for output, cause in ((notes.parent, "is a folder"), (notes, "neither"), ("k.tar.gz", ".zip")):
        with pytest.raises(BuildError, match=cause):
            merge_into(str(output), [first])
    assert notes.read_text() == "mine"
    running = kernmill_runtime.load(first)
    project.edit(
        "kernels/double/loop.c.j2", "{{ sig", "__attribute__((used)) int more = 1;\n{{ sig"
    )
    merge_into(first, [second := jobs("second")])
    assert running.double(ONES)[0] == 2
    del running
    gc.collect()
    merge_into(first, [second])
    assert tree(first).keys() == tree(second).keys()


def test_released_bundles_merge(tmp_path):
    earlier = [str(CHECKOUT / f"tests/released/{name}") for name in ("bundle-3", "bundle-3-merged")]
    merge_into(str(tmp_path / "merged"), [*earlier])
    merged = kernmill_runtime.load(tmp_path / "merged")
    assert set(merged) == {name for path in earlier for name in kernmill_runtime.load(path)}
    x = np.ones((2, 3), "float32")
    assert merged.total(np.int32([1, 2])) == 3
    assert np.array_equal(merged.rescale(x, 3), 3 * x)
