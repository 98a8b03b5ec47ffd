"""kernmill replaces and removes only the files that it wrote."""

import gc
import shutil
import sys
import zipfile

import numpy as np
import pytest

import kernmill_runtime
from kernmill.commands import cli
from support import tree
from temp_project import DOUBLE_C, Project

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="packages are written on Linux")

X = np.ones(3, np.float32)
USERS = (
    "bundle/app.js",
    "bundle/double/lib.0123456789ab.txt",
    "bundle/assets/site.css",
    "double/notes/n.txt",
    "other/variants.json",
    "other/data/rows.csv",
    "dist/other-1.0-py3-none-any.whl",
    "clib/include/mine.h",
    "report.html",
    "bench.json",
    "kit.pyz",
)


def stepped(project, step, source="loop.c.j2"):
    text = "int step = {{ step }};\n" + DOUBLE_C
    project.kernel(text=text, source=source, keys=f"tunables: {{step: {step}}}")


def add_users_files(project, names=USERS):
    for name in names:
        project.write(f"generated/{name}", "mine")
    return dict.fromkeys(names, b"mine")


@pytest.fixture(scope="module")
def original(shared_project):
    stepped(shared_project, 1)
    shared_project.run("wheel", "clib")
    return shared_project


@pytest.fixture
def packaged(original, tmp_path):
    shutil.copytree(original.root, tmp_path / "project")
    return Project(tmp_path / "project", original.cache)


@pytest.mark.slow
def test_a_generated_folder_that_was_there_before_keeps_its_files(original, tmp_path):
    project = Project(tmp_path / "project", original.cache)
    mine = add_users_files(project)
    stepped(project, 1)
    project.run("wheel", "clib")
    (variant,) = project.root.glob("generated/double/main-*")
    mine |= add_users_files(project, [f"double/{variant.name}/kernel.s"])
    for task, name in (("report", "report.html"), ("bench", "bench.json"), ("pack", "kit.pyz")):
        assert f"generated/{name}: something that kernmill did not write" in project.fail(task)
    stepped(project, 2)
    project.run()
    assert tree(project / "generated").items() >= mine.items()
    assert not (variant / "kernel.so").exists()
    assert "is up to date" in project.run()
    project.run("clean")
    assert tree(project / "generated") == mine
    assert not (project / "generated/.state").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["junit.xml", "bundle/manifest.json", "bundle", "double/variants.json", "report.json/x"]
)
def test_a_users_file_in_the_place_of_an_output_is_an_error(original, tmp_path, name):
    project = Project(tmp_path / "project", original.cache)
    mine = add_users_files(project, [name])
    stepped(project, 1)
    for _ in range(2):
        output = project.fail()
        assert "kernmill did not write" in output
        if name == "report.json/x":
            assert "generated/bundle is as it was" in output and "details are in" not in output
        elif name == "bundle":
            assert "details are in generated/report.json" in output
        assert name.startswith("bundle") or not (project / "generated/bundle").exists()
    project.run("clean")
    assert tree(project / "generated") == mine


@pytest.mark.slow
@pytest.mark.parametrize("lost", [".state/written", ".state"])
@pytest.mark.parametrize("is_rebuilt", [False, True])
def test_output_is_recognized_without_the_journal(packaged, lost, is_rebuilt):
    """As version 0.1 left it."""
    path = packaged / "generated" / lost
    shutil.rmtree(path) if path.is_dir() else path.unlink()
    (variant,) = packaged.root.glob("generated/double/main-*")
    mine = add_users_files(packaged, [*USERS, f"double/{variant.name}/notes.c"])
    if is_rebuilt:
        stepped(packaged, 2, "renamed.c.j2")
        packaged.run()
        assert [path.name for path in variant.iterdir()] == ["notes.c"]
    packaged.run("clean")
    assert tree(packaged / "generated") == mine


def test_clean_leaves_a_running_application_its_binaries(packaged):
    library = packaged.load()
    assert "an application has the bundle loaded" in packaged.run("clean")
    stepped(packaged, 2)
    packaged.run()
    packaged.run("clean")
    assert library.double(X)[0] == 2
    del library
    gc.collect()
    packaged.run("clean")
    assert not (packaged / "generated").exists()


@pytest.mark.slow
def test_packages_of_an_earlier_bundle_are_removed(packaged):
    packaged.run()
    before = tree(packaged / "generated")
    shutil.rmtree(packaged / "generated/bundle")
    assert "removed" not in packaged.run()
    assert tree(packaged / "generated") == before
    stepped(packaged, 2)
    output = packaged.run("wheel")
    assert "removed the C library in generated/clib" in output
    assert "removed the wheel" not in output
    assert not (packaged / "generated/clib").exists()
    stepped(packaged, 1)
    assert "removed the wheel in generated/dist" in packaged.run()
    assert not (packaged / "generated/dist").exists()


def test_a_package_of_another_bundle_stays(original, packaged):
    packaged.run("wheel", f"bundle={original / 'generated/bundle'}")
    stepped(packaged, 2)
    packaged.run()
    assert any(packaged.root.glob("generated/dist/*.whl"))


def merge(original, output):
    return cli.main(["merge", str(original / "generated/bundle"), "-o", str(output)])


def test_merge_replaces_a_zip_only_if_it_is_a_bundle(original, tmp_path, capsys):
    output = tmp_path / "out.zip"
    assert merge(original, output) == merge(original, output) == 0
    with zipfile.ZipFile(output, "a") as archive:
        archive.writestr("photo.jpg", "mine")
    for content in (output.read_bytes(), b"no zip"):
        output.write_bytes(content)
        assert merge(original, output) == 2
        assert "something other than a bundle" in capsys.readouterr().err
        assert output.read_bytes() == content


def test_merge_goes_on_after_a_kill_and_keeps_other_files(original, tmp_path):
    output = tmp_path / "out"
    assert merge(original, output) == 0
    whole = tree(output)
    (output / "manifest.json").rename(output / ".0123456789ab-1")
    assert merge(original, output) == 0
    assert tree(output) == whole
    (mine := output / "double/mine.0123456789ab.so").write_text("mine")
    assert merge(original, output) == 0
    assert kernmill_runtime.load(output).double(X)[0] == 2
    (output / "manifest.json").unlink()
    assert merge(original, output) == 2
    assert mine.read_text() == "mine"
