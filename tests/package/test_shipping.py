"""Wheels, merged bundles, archives and URLs."""

import gc
import hashlib
import importlib.util
import io
import json
import lzma
import os
import pty
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest

import kernmill
import kernmill_runtime
import servers
from kernmill.commands import scaffold
from kernmill.errors import BuildError
from kernmill.model import project as layout
from kernmill.package.merge import merge, run_merge
from kernmill_runtime import ArgumentValueError, BundleError, sources
from support import CHECKOUT, DOUBLE_C, REAL_CC, Project, needs_x86, tree

needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="wheels are for Linux")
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
    assert "only `compiled`" in other.fail("wheel", words, "require=device")
    make_library(1)
    project.run()
    assert "fails with the wheel's own libraries" in project.fail("wheel")


@pytest.fixture
def jobs(project, tmp_path):
    """Builds with these targets, and keeps the bundle."""
    project.kernel(keys="targets: [x86-64, x86-64-v2]\ntunables: {k: [2, 1]}")

    def job(name, *settings):
        project.run(*settings)
        return str(shutil.copytree(project / "generated/bundle", tmp_path / name))

    return job


@needs_x86
def test_merged_jobs_dispatch_as_one_build(jobs, project, tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("KERNMILL_CACHE", str(tmp_path / "cache"))
    low, high, whole = (
        jobs("low", "targets=x86-64"),
        jobs("high", "targets=x86-64-v2"),
        jobs("whole"),
    )
    run_merge([low, high, "-o", str(tmp_path / "merged")])
    ids = [
        [each["id"] for each in merge([path]).variants] for path in (f"{tmp_path}/merged", whole)
    ]
    listed = json.loads(Path(whole, "manifest.json").read_text())["kernels"]["double"]["variants"]
    assert ids[0] == ids[1] == [each["id"] for each in listed]
    run_merge([high, low, "-o", archive := str(tmp_path / "merged.zip")])
    digest = capsys.readouterr().out.split()[-1]
    assert kernmill_runtime.load(archive, sha256=digest).double(ONES)[0] == 2
    assert tree(tmp_path / "cache/bundles" / digest).items() > tree(tmp_path / "merged").items()
    run_merge([low, "-o", str(tmp_path / "merged")])
    assert tree(tmp_path / "merged").keys() == tree(low).keys()
    with pytest.raises(BuildError, match="neither empty nor a bundle"):
        run_merge([low, "-o", str(project.root)])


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
        run_merge([first, jobs("second"), "-o", str(tmp_path / "merged")])
    assert not (tmp_path / "merged").exists()


@needs_x86
@needs_linux
@needs_x86
def test_merging_harms_neither_other_files_nor_an_application(jobs, project, tmp_path):
    first = jobs("first")
    notes = project.write("out.zip/notes", "mine")
    for output, cause in ((notes.parent, "is a folder"), (notes, "neither"), ("k.tar.gz", ".zip")):
        with pytest.raises(BuildError, match=cause):
            run_merge([first, "-o", str(output)])
    assert notes.read_text() == "mine"
    running = kernmill_runtime.load(first)
    project.edit(
        "kernels/double/loop.c.j2", "{{ sig", "__attribute__((used)) int more = 1;\n{{ sig"
    )
    run_merge([second := jobs("second"), "-o", first])
    assert running.double(ONES)[0] == 2
    del running
    gc.collect()
    run_merge([second, "-o", first])
    assert tree(first).keys() == tree(second).keys()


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


def test_bundles_of_earlier_formats_merge(tmp_path):
    earlier = [str(CHECKOUT / f"tests/released/bundle-{number}") for number in (1, 2, 3)]
    run_merge([*earlier, "-o", str(tmp_path / "merged")])
    merged = kernmill_runtime.load(tmp_path / "merged")
    assert set(merged) == {name for path in earlier for name in kernmill_runtime.load(path)}
    x = np.ones((2, 3), "float32")
    assert np.array_equal(merged.affine(x), kernmill_runtime.load(earlier[1]).affine(x))
    assert np.array_equal(merged.rescale(x, 3), 3 * x)


@pytest.fixture
def archive(shared_project, tmp_path, monkeypatch):
    monkeypatch.setenv("KERNMILL_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    shared_project.kernel()
    shared_project.run()
    made = shutil.make_archive(
        tmp_path / "kernels", "gztar", shared_project.root, "generated/bundle"
    )
    return Path(made), hashlib.sha256(Path(made).read_bytes()).hexdigest()


def test_a_url_is_fetched_once_and_checked(archive, tmp_path):
    (path, digest), requests = archive, []
    with servers.web(tmp_path, requests.append) as host:
        url = f"http://{host}/{path.name}?token=secret"
        for given, kind, cause in (
            ((url, None), ArgumentValueError, "needs sha256="),
            ((url, "0" * 64), BundleError, f"has the SHA-256 {digest}"),
            ((url.replace("kernels", "lost"), digest), BundleError, "cannot fetch .*not found"),
        ):
            with pytest.raises(kind, match=cause) as caught:
                kernmill_runtime.load(given[0], sha256=given[1])
            assert "secret" not in str(caught.value)
        assert not (tmp_path / "cache").exists()
        watcher, terminal = pty.openpty()
        script = f"import kernmill_runtime; kernmill_runtime.load('{url}#sha256={digest}')"
        subprocess.run([sys.executable, "-c", script], stderr=terminal, check=True)
        assert b"kernels.tar.gz [####" in os.read(watcher, 1000)
    assert kernmill_runtime.load(url, sha256=digest.upper()).double(ONES)[0] == 2
    assert len(requests) == 3 and sources.cache_folder() == layout.cache_folder()


def test_credentials_go_in_a_header_and_a_cleaned_cache_is_refilled(archive, tmp_path):
    (path, digest), requests = archive, []
    path.rename(path.with_name("k@1.tar.gz"))
    with servers.web(tmp_path, requests.append) as host:
        for _ in range(2):
            lib = kernmill_runtime.load(f"http://u:p%40w@{host}/k@1.tar.gz", sha256=digest)
            assert lib.double(ONES)[0] == 2
            next((tmp_path / "cache").rglob("*.so")).unlink()
    assert [each.headers["Authorization"] for each in requests] == ["Basic dTpwQHc="] * 2


def test_archives_that_are_amiss(archive, tmp_path):
    path, _ = archive
    with tarfile.open(path) as sound, tarfile.open(odd := tmp_path / "odd.tar", "w") as tar:
        for member in sound:
            tar.addfile(member, sound.extractfile(member))
        for name in ("generated/bundle/../../../../escaped", f"{tmp_path}/escaped"):
            tar.addfile(tarfile.TarInfo(name), io.BytesIO())
    assert kernmill_runtime.load(odd).double(ONES)[0] == 2
    assert not list(tmp_path.rglob("escaped"))
    zipfile.ZipFile(tmp_path / "empty.zip", "w").close()
    (tmp_path / "cut.tar.gz").write_bytes(path.read_bytes()[:-200])
    packed = bytearray(lzma.compress(odd.read_bytes()))
    packed[len(packed) // 2] ^= 1
    (tmp_path / "flipped.tar.xz").write_bytes(packed)
    causes = dict.fromkeys(["cut.tar.gz", "flipped.tar.xz"], "no whole zip or tar")
    for name, cause in {"empty.zip": "holds no bundle", **causes}.items():
        with pytest.raises(BundleError, match=cause):
            kernmill_runtime.load(tmp_path / name)
