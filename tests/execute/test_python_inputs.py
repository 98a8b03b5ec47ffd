"""What references and Triton sources import and read. Each kind has a kernel in one build."""

import base64
import contextlib
import hashlib
import json
import os
import shutil
import sqlite3
import subprocess
import sysconfig
import zipfile
from pathlib import Path

import pytest

import warm
from kernmill.execute.tracking.syscalls import is_supported
from needs import needs_triton
from support import NO_GPU, REAL_CC, run_python
from temp_project import DOUBLE_TRITON, Project

EXTENSION = """\
#include <Python.h>
static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "native"};
PyMODINIT_FUNC PyInit_native(void) {
    PyObject *module = PyModule_Create(&definition);
    PyModule_AddIntConstant(module, "F", %d);
    return module;
}
"""


def add_kernels(project, references):
    """Each reference sets F, and is right while that is 2."""
    for name, text in references.items():
        project.kernel(name, top="shapes: [{n: 5}]")
        project.write(f"kernels/{name}/reference.py", f"{text}\nreference = lambda x: F * x\n")


def wrong_kernels(project, **options):
    project.fail(**options)
    return {row["kernel"] for row in project.report() if "are wrong" in (row.get("reason") or "")}


@pytest.mark.slow
def test_what_a_reference_reads(project, tmp_path):
    references = {
        "mapped": "import numpy\nF = numpy.memmap('data/mapped', 'u1')[0]",
        "listed": "import os\nF = len(os.listdir('data/listed'))",
        "globbed": "import pathlib\nF = len([*pathlib.Path('data/deep').rglob('*.txt')])",
        "exists": "import os\nF = 3 if os.path.exists('data/switch') else 2",
        "kind": "import pathlib\nF = 2 + pathlib.Path('data/folder').is_file()",
        "size": "import os\nF = os.path.getsize('data/sized')",
        "program": "import os\nF = 2 + os.access('data/program', os.X_OK)",
        "newest": "import glob, os\nF = int(max(glob.glob('runs/*'), key=os.path.getmtime)[-1])",
        "appended": "F = int(open('data/appended').read())\nopen('data/appended', 'a').close()",
        "link": "import pathlib\nF = int(pathlib.Path('data/link/f').resolve().read_text())",
        "up": "F = int(open('data/deeper/../f').read())",
        "outside": f"F = int(open('{tmp_path}/outside').read())",
        "above": "F = int(open('../above').read())",
        "variable": "import os\nF = int(os.environ['FACTOR'])",
        "unset": "from os import getenv\nF = int(getenv('LATER', 2))",
        "scanned": "import os\nF = 1 + sum(name.startswith('MY_') for name in os.environ)",
    }
    if is_supported():
        references |= {
            "sqlite": "from sqlite3 import *\n(F,), = connect('data/db').execute('select*from t')",
            "child": "import os\nF = int(os.popen('cat data/child').read())",
            "access": "import ctypes\nF = 3 + ctypes.CDLL(None).access(b'data/switch', 0)",
        }
    add_kernels(project, references)
    add_kernels(project, {"steady": "import numpy, os\nF = 2 * os.path.isdir('data')"})

    def lay_out(factor):
        for name in ("data/child", "data/appended", f"data/{factor}/f", "../outside", "../above"):
            project.write(name, str(factor))
        project.write("data/program", "").chmod(0o755 if factor == 3 else 0o644)
        for number in (2, 3):
            os.utime(project.write(f"runs/{number}", ""), (0, number == factor))
        for number in range(factor):
            project.write(f"data/listed/{number}", "")
            project.write(f"data/deep/er/{number}.txt", "")
        project.write(f"data/{factor}/inner/file", "")
        project.write("data/sized", "." * factor)
        project.write("data/mapped", chr(factor))
        for link, target in (("link", f"{factor}"), ("deeper", f"{factor}/inner")):
            (project / f"data/{link}").unlink(missing_ok=True)
            (project / f"data/{link}").symlink_to(target)
        with contextlib.closing(sqlite3.connect(project / "data/db")) as database:
            database.executescript(f"drop table if exists t; create table t as select {factor}")

    lay_out(2)
    (project / "data/folder").mkdir()
    project.env |= {"FACTOR": "2", "MY_FIRST": "a secret value"}
    project.run()
    assert project.work() == (0, 0)
    state = (p for top in (project.cache, project / "generated") for p in top.rglob("*"))
    assert not [path for path in state if path.is_file() and b"secret value" in path.read_bytes()]
    lay_out(3)
    (project / "data/folder").rmdir()
    for name in ("data/folder", "data/switch"):
        project.write(name, "")
    stamp = (project / "generated/.state/kernels/steady/stamp").stat().st_mtime_ns
    assert wrong_kernels(project) == set(references) - {"variable", "unset", "scanned"}
    project.env |= {"FACTOR": "3", "LATER": "3", "MY_SECOND": ""}
    assert "the variable FACTOR changed" in project.run("info", "verify:variable", succeeds=None)
    assert wrong_kernels(project) == set(references)
    assert (project / "generated/.state/kernels/steady/stamp").stat().st_mtime_ns == stamp


@pytest.mark.slow
def test_files_that_a_reference_writes(project):
    """A file that it keeps for its next run is an input, and one that it only leaves is not."""
    references = {
        "caching": "import pathlib\nfile, F = pathlib.Path('memo'), 2\n"
        "if file.exists(): F = int(file.read_text())\nelse: file.write_text('2')",
        "logging": "F = 2\nprint('called', file=open('log', 'a'))",
        "rereading": "open('scratch', 'w').write('2')\nF = int(open('scratch').read())",
    }
    add_kernels(project, references)
    project.run()
    for name in ("log", "scratch"):
        project.write(name, "3")
    assert project.work() == (0, 0)
    project.write("memo", "3")
    assert wrong_kernels(project) == {"caching"}


def install(packages, name, version, files):
    """As pip does, with a RECORD."""
    for old in packages.glob(f"{name}-*.dist-info"):
        shutil.rmtree(old)
    lines = [f"../../bin/{name},sha256={hash(packages)},1"]
    for path, text in files.items():
        (packages / path).parent.mkdir(parents=True, exist_ok=True)
        (packages / path).write_text(text)
        digest = base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest()).decode()
        lines.append(f"{path},sha256={digest.rstrip('=')},{len(text)}")
    (packages / f"{name}-{version}.dist-info").mkdir()
    (packages / f"{name}-{version}.dist-info/RECORD").write_text("\n".join(lines))


def large_package(factor):
    files = {f"large/m{number}.py": "" for number in range(300)}
    imports = "".join(f"from . import m{number}\n" for number in range(300))
    return files | {"large/__init__.py": f"{imports}F = m7.F", "large/m7.py": f"F = {factor}"}


@pytest.mark.slow
def test_installed_packages(project, tmp_path):
    packages = Path(f"{tmp_path}/first{warm.UNTOUCHED_PACKAGES}")
    references = {
        "first": "from small import F",
        "second": "import importlib\nF = importlib.import_module('small').F",
        "through": "import outer\nF = outer.factor()",
        "upgraded": "from large import F",
        "optional": "try:\n    from newcomer import F\nexcept ImportError:\n    F = 2",
        "setting": "from configured import F",
        "same_setting": "from configured import F",
        "with_data": "from holder import F",
    }
    has_headers = Path(sysconfig.get_path("include"), "Python.h").exists()
    references |= {"extension": "from native import F"} if has_headers else {}
    add_kernels(project, references | {"with_its_own": "from small import OWN as F"})
    project.write("kernels/with_its_own/small.py", "OWN = 2")

    def lay_out(factor):
        install(packages, "large", f"1.{factor}", large_package(factor))
        (packages / "table.txt").write_text(str(factor))
        if has_headers:
            command = [
                REAL_CC,
                "-shared",
                "-fPIC",
                f"-I{sysconfig.get_path('include')}",
                "-xc",
                "-",
            ]
            source = (EXTENSION % factor).encode()
            subprocess.run([*command, "-o", packages / "native.so"], input=source, check=True)

    lay_out(2)
    small = {"small/__init__.py": "from .inner import F", "small/inner.py": "F = 2"}
    install(packages, "small", "1.0", small)
    install(packages, "outer", "1.0", {"outer.py": "def factor():\n import small\n return small.F"})
    project.write(packages / "configured.py", "import os\nF = int(os.environ.get('SETTING', 2))")
    project.write(packages / "holder/__init__.py", "F = int(open(f'{__path__[0]}/f').read())")
    project.write(packages / "holder/f", "2")
    project.env["PYTHONPATH"] = str(packages)
    project.env.pop("PYTHONDONTWRITEBYTECODE", None)
    project.run("-n", "1")  # one worker, which keeps each package for the later kernels
    assert project.work() == (0, 0)
    stamp = (project / "generated/.state/kernels/upgraded/stamp").read_text()
    assert 0 < stamp.count(f"{packages}/large") < 5

    elsewhere = Project(shutil.copytree(project.root, tmp_path / "checkout"), project.cache)
    shutil.rmtree(elsewhere / "generated")
    copied = shutil.copytree(packages, f"{tmp_path}/second{warm.UNTOUCHED_PACKAGES}")
    install(Path(copied), "large", "1.2", large_package(2))
    assert elsewhere.work(env={"PYTHONPATH": copied}) == (0, 0)

    lay_out(3)
    shutil.rmtree(packages / "large/__pycache__", ignore_errors=True)
    project.edit_unseen(packages / "small/inner.py", "2", "3")
    project.write(packages / "newcomer.py", "F = 3")
    project.write(packages / "holder/f", "3")
    assert wrong_kernels(project, env={"SETTING": "3"}) == set(references)
    assert [row["status"] for row in project.report("with_its_own")] == ["ok"]


@pytest.mark.slow
def test_packages_outside_site_packages(project, tmp_path):
    """As an editable install has them. A record names none of their files."""
    references = {"editable": "from mine.inner import F", "zipped": "from zipped import F"}
    add_kernels(project, references)
    project.write(tmp_path / "site-packages/user.py", "from mine.inner import F")

    def lay_out(folder, factor):
        project.write(folder / "src/mine/__init__.py", "")
        project.write(folder / "src/mine/inner.py", f"F = {factor}")
        with zipfile.ZipFile(folder / "modules.zip", "w") as archive:
            archive.writestr(zipfile.ZipInfo("zipped.py"), f"F = {factor}")
        return {"PYTHONPATH": f"{folder}/src:{folder}/modules.zip:{tmp_path}/site-packages"}

    project.run("tune", env=lay_out(tmp_path / "first", 2))
    for name in references:
        (record,) = project.root.glob(f"configs/tuned/{name}/*")
        header = json.loads(record.read_text().partition("\n")[0])
        assert header["references"] == [f"kernels/{name}/reference.py"]
    assert project.work(env=lay_out(tmp_path / "second", 2)) == (0, 0)
    add_kernels(project, indirect := dict.fromkeys(("one", "two"), "from user import F"))
    project.run("-n", "1", env=lay_out(tmp_path / "second", 2))
    assert wrong_kernels(project, env=lay_out(tmp_path / "second", 3)) == {*references, *indirect}


@pytest.mark.slow
@needs_triton
def test_what_a_triton_source_imports_and_reads(project, tmp_path):
    packages = Path(f"{tmp_path}{warm.UNTOUCHED_PACKAGES}")
    scaled = DOUBLE_TRITON.replace("2 * ", "F * ").replace(
        "\n\n@", "\nimport os\nF = tl.constexpr(int(os.environ['FACTOR']))\n@"
    )
    install(packages, "vendor", "1.0", {"vendor.py": DOUBLE_TRITON})
    sources = {"imported": "from vendor import double", "variable": scaled}
    for name, text in sources.items():
        project.triton_kernel(text, name=name, keys="entry: double", top="shapes: [{n: 5}]")
    project.env |= {"PYTHONPATH": str(packages), "FACTOR": "2", **NO_GPU}

    def cubins():
        project.run("compile")
        return [path.read_bytes() for path in sorted(project.root.glob("generated/*/*/*.cubin"))]

    before = cubins()
    assert project.work("compile", env={"HOME": str(tmp_path), "TERM": "other"}) == (0, 0)
    project.edit_unseen(packages / "vendor.py", "2 * ", "3 * ")
    project.env["FACTOR"] = "3"
    assert before and all(old != new for old, new in zip(before, cubins(), strict=True))
    assert project.work("compile") == (0, 0)


@pytest.mark.parametrize("call, kind", [("os.path.exists", "probed"), ("open", "read")])
def test_python_alone_tells_of_its_own_files(tmp_path, call, kind):
    """Where system calls cannot be traced."""
    (tmp_path / "data").touch()
    (tmp_path / "reference.py").write_text(f"import os\n{call}('data')")
    script = f"""
        import os, sys
        from kernmill.execute.tracking.modules import ProjectCode
        os.chdir(sys.argv[1])
        code = ProjectCode("reference.py")
        with code.running():
            code.load()
        print(*code.inputs().{kind})
    """
    assert "data" in run_python(script, tmp_path).stdout.split()
