"""Wheels, and what a bundle says about its origin."""

import importlib.util
import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

import kernmill
from kernmill.commands import scaffold
from kernmill.package.merge import merge
from needs import needs_linux, needs_x86
from support import REAL_CC, tree
from temp_project import DOUBLE_C, Project

THREADED = DOUBLE_C.replace("    for", "    #pragma omp parallel for\n    for")
ONES = np.ones(3, "float32")


@pytest.fixture(scope="module")
def wheels(tmp_path_factory):
    """Two projects, of which the second needs OpenMP, and an environment with both and NumPy."""
    top = tmp_path_factory.mktemp("wheels")
    scaffold.init(str(top / "mykernels"), empty=False)
    plain, threaded = (
        Project(top / name, top / "store") for name in ("mykernels", "Other Kernels")
    )
    threaded.kernel(text=THREADED, keys="openmp: auto")
    threaded.kernel("not-a-name", top="options: {mode: [a, b]}")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", top / "venv"], check=True)
    (site,) = top.glob("venv/lib/python*/site-packages")
    for path in Path(np.__file__).parents[1].glob("numpy*"):
        (site / path.name).symlink_to(path)
    files = []
    for project in (plain, threaded):
        project.run("wheel")
        files += (project / "generated/dist").iterdir()
    pip = [
        sys.executable,
        "-m",
        "pip",
        "--python",
        top / "venv/bin/python",
        "install",
        "--no-index",
    ]
    subprocess.run([*pip, *files], check=True, capture_output=True)
    return plain, threaded, files, top / "venv/bin/python"


@needs_linux
def test_two_wheels_work_with_numpy_alone(wheels):
    script = """if True:
        import importlib.util, numpy as np, mykernels, other_kernels
        assert not any(map(importlib.util.find_spec, ["kernmill_runtime", "kernmill", "yaml"]))
        x = np.ones(3, "float32")
        assert other_kernels.double(mykernels.scale(x)).tolist() == [4, 4, 4]
        assert other_kernels.library["not-a-name"](x, mode="b")[0] == 2
        assert "scale" in dir(mykernels) and not hasattr(mykernels, "double")
        mapped = {line.split()[-1] for line in open("/proc/self/maps")}
        print(*(path for path in mapped if "omp" in path.split("/")[-1]))
    """
    *_, files, python = wheels
    loaded = subprocess.check_output([python, "-I", "-c", script], env={"PATH": ""}, text=True)
    assert [path.name.split("-")[0] for path in files] == ["mykernels", "other_kernels"]
    taken_along = [name for name in zipfile.ZipFile(files[1]).namelist() if "_libraries" in name]
    assert [os.path.basename(each) for each in loaded.split()] == [
        *map(os.path.basename, taken_along)
    ]


@needs_linux
@pytest.mark.skipif(not importlib.util.find_spec("auditwheel"), reason="needs auditwheel")
def test_the_tag_is_auditwheels(wheels):
    for path in wheels[2]:
        said = subprocess.check_output(
            [sys.executable, "-m", "auditwheel", "show", path], text=True
        )
        assert said.split('"')[1] == path.stem.rpartition("-")[2] or "manylinux_2_17" in path.name
        assert "manylinux" in said.split('"')[1]


@pytest.mark.slow
@needs_linux
@pytest.mark.skipif(not importlib.util.find_spec("mypy"), reason="needs mypy")
def test_the_stubs_type_a_call(wheels, tmp_path):
    (tmp_path / "use.py").write_text(
        "import mykernels\n"
        "x: list[int] = mykernels.scale([1])\n"
        "y: str = mykernels.scale([1])\n"
        "mykernels.scale([1], nonsense=2)\n"
        "name: str | None = mykernels.scale.explain([1]).variant\n"
    )
    command = [sys.executable, "-m", "mypy", "--python-executable", wheels[3], "use.py"]
    said = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    assert {line.split(":")[1] for line in said.splitlines() if ": error" in line} == {"3", "4"}


@pytest.mark.slow
@needs_linux
def test_equal_inputs_give_equal_bytes(wheels, tmp_path):
    _, threaded, files, _ = wheels
    shutil.copytree(threaded.root, tmp_path / "copy", ignore=shutil.ignore_patterns("generated"))
    copy = Project(tmp_path / "copy", tmp_path / "store")
    copy.run("wheel")
    assert tree(copy / "generated/dist") == {files[1].name: files[1].read_bytes()}
    assert "could not be imported" in copy.fail("wheel", "name=2fast")
    (copy / "configs/double.yaml").write_text("broken: [")
    copy.run("wheel", "name=wrapped", f"bundle={threaded / 'generated/bundle'}")
    assert [path.name[:8] for path in (copy / "generated/dist").iterdir()] == ["wrapped-"]
    copy.run("clean", "wheel")
    assert not (copy / "generated/dist").exists()


@needs_linux
def test_a_named_bundle_that_the_same_run_writes_is_packaged_after_it(project):
    project.kernel()
    project.run("wheel", "report", "bundle=generated/bundle")
    (wheel,) = (project / "generated/dist").iterdir()
    assert [name for name in zipfile.ZipFile(wheel).namelist() if "/double/" in name]


@pytest.mark.slow
@needs_linux
def test_a_patched_binary_is_verified_again(project, tmp_path):
    """The kernel's library answers wrongly under any other name than its own, once told to."""
    source = """\
        #define _GNU_SOURCE
        #include <dlfcn.h>
        #include <string.h>
        static char here;
        int factor(void) {
            Dl_info info;
            dladdr(&here, &info);
            return PICKY && !strstr(info.dli_fname, "libfactor.so") ? 3 : 2;
        }
    """
    project.write("factor.c", source)
    text = "int factor(void);\n" + DOUBLE_C.replace("2 *", "factor() *")
    project.kernel(text=text, keys=f"flags: [-L., -lfactor, '-Wl,-rpath,{project.root}']")

    def make_library(is_picky):
        command = [REAL_CC, "-shared", "-fPIC", f"-DPICKY={is_picky}", "factor.c", "-ldl"]
        subprocess.run([*command, "-o", "libfactor.so"], cwd=project.root, check=True)

    def evidence(owner):
        (path,) = (owner / "generated/dist").iterdir()
        manifest = json.loads(
            zipfile.ZipFile(path).read(f"{owner.root.name}/_bundle/manifest.json")
        )
        return [each["binary"]["evidence"] for each in manifest["kernels"]["double"]["variants"]]

    make_library(0)
    project.run("wheel", "require=device")
    assert evidence(project) == ["device"]
    other, words = (
        Project(tmp_path / "other", project.cache),
        f"bundle={project / 'generated/bundle'}",
    )
    assert "with less evidence" in other.run("wheel", words)
    assert evidence(other) == ["compiled"]
    refusal = other.fail("wheel", words, "require=device")
    assert "only `compiled`, since this project has no such variant" in refusal
    kept = shutil.copytree(project / "generated/bundle", tmp_path / "kept")
    refusal = project.fail("wheel", f"bundle={kept}", "require=device", env={"CFLAGS": "-O0"})
    assert "since this project does not compile it to those bytes" in refusal
    make_library(1)
    project.run()
    assert "fails with the wheel's own libraries" in project.fail("wheel")


@needs_linux
@needs_x86
def test_glibcs_vector_library_is_left_to_the_system(project):
    text = "#include <math.h>\n" + DOUBLE_C.replace("2 * x[i]", "sinf(x[i])")
    top = "tolerance: {atol: 1.0e-3, rtol: 1.0e-3}\ndata: {x: {range: [-3, 3]}}"
    project.kernel(
        text=text, top=top, keys="flags: -ffast-math", wanted="__import__('numpy').sin(x)"
    )
    project.run("wheel", "version=2.0")
    if b"libmvec" not in next((project / "generated/bundle/double").iterdir()).read_bytes():
        pytest.skip("this compiler does not call libmvec")
    (wheel,) = (project / "generated/dist").glob("project-2.0-*manylinux*")
    assert not [name for name in zipfile.ZipFile(wheel).namelist() if "mvec" in name]


@pytest.mark.slow
def test_a_bundle_says_what_made_it(project, tmp_path):
    project.kernel(text='#include "factor.h"\n' + DOUBLE_C, keys="tunables: {unused: [1, 2]}")
    project.write("kernels/double/factor.h", "#define FACTOR 2\n")
    project.run()
    (origin,) = project.load().double.origins
    version = subprocess.check_output([REAL_CC, "-dumpversion"], text=True).strip()
    assert [version in name for name in origin["toolchains"]] == [True]
    assert origin["sources"] == ["kernels/double/factor.h", "kernels/double/loop.c.j2"]
    assert (origin["kernmill"], origin["evidence"]) == (kernmill.__version__, {"device": 2})
    first = shutil.copytree(project / "generated/bundle", tmp_path / "first")
    project.kernel(keys="tunables: {other: [1, 2]}")
    project.run()
    merged = merge([str(first), str(project / "generated/bundle"), str(first)]).kernels["double"]
    assert sorted(len(each["sources"]) for each in merged["origins"]) == [1, 2]
