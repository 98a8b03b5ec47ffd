"""Code that lies on a `noexec` mount gets an error with the cause and the remedy."""

import shutil
import subprocess
import sys

import pytest

from namespaces import with_noexec

CAUSE = "is on a file system that is mounted noexec"
CALL = "import sys, numpy, kernmill_runtime as k; k.load(sys.argv[1]).double(numpy.ones(1, 'f'))"


@pytest.fixture(scope="module")
def built(shared_project):
    shared_project.kernel(top="shapes: [{n: 8}]")
    shared_project.run()
    return shared_project


def failure(project, folder, *arguments, **variables):
    """What Python says when it fails while `folder` is mounted noexec."""
    command = [*with_noexec(folder), sys.executable, *arguments]
    options = {"cwd": project.root, "env": project.env | variables}
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode and CAUSE in done.stderr, done.stdout + done.stderr
    assert "failed to map segment" not in done.stderr
    return done.stderr


def test_a_bundle(built):
    bundle = built / "generated/bundle"
    assert "move the project, bundle or package" in failure(built, bundle, "-c", CALL, bundle)


def test_the_cache_of_unpacked_bundles(built, tmp_path):
    archive = shutil.make_archive(tmp_path / "kernels", "zip", built / "generated/bundle")
    assert "set KERNMILL_CACHE" in failure(built, built.cache, "-c", CALL, archive)


def test_the_store_that_a_build_from_python_works_in(built):
    script = (
        "import kernmill as k, numpy; k.build('configs/double.yaml').double(numpy.ones(1, 'f'))"
    )
    assert "set KERNMILL_CACHE" in failure(built, built.cache, "-c", script)


def test_a_kits_temporary_folder_fails_no_variant_on_record(built, tmp_path):
    built.run("pack")
    words = ["generated/kit.pyz", f"into={tmp_path}/records"]
    assert "set TMPDIR" in failure(built, tmp_path, *words, TMPDIR=str(tmp_path))
    assert not any("noexec" in each.read_text() for each in tmp_path.rglob("*.jsonl"))


@pytest.mark.slow
def test_a_project_fails_no_variant_on_record_and_builds_once_it_may(project):
    project.kernel(top="shapes: [{n: 8}]")
    assert "move the project" in failure(project, project.root, "-m", "kernmill", "tune")
    assert not any("noexec" in each.read_text() for each in project.root.rglob("*.jsonl"))
    project.run()
    assert [row["status"] for row in project.report()] == ["ok"]


def test_the_folder_that_clang_would_load_a_plugin_from(built):
    script = (
        "from kernmill.backends.c.compile import compile_object;"
        "from types import SimpleNamespace as S;"
        "compile_object(S(key=S(plugins=['any']), scratch='generated'))"
    )
    assert "clang cannot load `plugins`" in failure(built, built.root, "-c", script)
