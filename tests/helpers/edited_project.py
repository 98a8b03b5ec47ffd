"""The project that test_random_edits.py edits: its files for each state of its choices.

Every choice either reaches a binary, or makes a reference wrong with one of its values. So an edit
that a build misses shows in the output.
"""

import array
import contextlib
import functools
import importlib.util
import io
import os
import shutil
import sqlite3
import subprocess
import tempfile
import zipfile
from pathlib import Path

import warm
from kernmill.execute.tracking.syscalls import is_supported
from support import NO_GPU, REAL_CC
from temp_project import DOUBLE_TRITON

CONFIG = """\
# {remark}
inputs: {{x: "float32[n]"}}
outputs: {{out: "float32[n]"}}
reference: {name}/reference.py:reference
implementations:
  main:
    backend: c
    source: {name}/{source}
    include: [near, "far é"]
    tunables: {{STEP: {steps}}}
    guard: n < {limit}
    flags: {flags}
"""
FLAGS_OF_B = ["-include", "pre.h", "-Wp,@cpp.rsp", "-Wa,@as.rsp", "-Wl,@ld.rsp", "-march=x86-64"]
BODY = """\
#include "outer.h"
const int marks[] = {OUTER, INNER, EXTRA, WRAPPED + 3 * OF_FILE + 9 * OF_VARIABLE, %s};
%s {
    for (int64_t i = 0; i < n; i++)
        out[i] = x[i] == 12345 ? marks[i %% 6] : %s * x[i];
}
"""
MORE_OF_A = '#include "made.h"\nconst int made __attribute__((used)) = MADE;\n'
MORE_OF_B = """\
int member(void);
__attribute__((used)) static int more(void) { return member() + PRE + CPP; }
__asm__(".data\\n.incbin \\"embedded.bin\\"\\n.include \\"included.s\\"\\n.long ASSEMBLED\\n.text");
"""
WRAPPER = '#!/bin/sh\nexec %s -DWRAPPED=%d "$@"\n'
REFERENCE_OF_A = """\
import os, sqlite3, sys
import numpy as np
from helper import F
import installed
sys.path.insert(0, "data/modules.zip")
import zipped
numbers = [
    installed.NUMBER,
    zipped.NUMBER,
    np.memmap("data/mapped.bin", dtype="i4")[0],
    sqlite3.connect("data/table.db").execute("select * from numbers").fetchone()[0],
    len(os.listdir("data/listed")),
    4 if os.path.exists("data/switch") else 1,
    int(open(os.path.realpath("data/link")).read()),
    int(os.environ["MODEL_NUMBER"]),
    int(open("data/appended").read()),
    4 if os.access("data/program", os.X_OK) else 1,
]
open("data/appended", "a").close()
def reference(x):
    return F * x * (max(numbers) < 3)
"""
REFERENCE_OF_B = """\
from helper import F
import glob, installed, os
newest = int(max(glob.glob("data/dated/*"), key=os.path.getmtime)[-1])
def reference(x):
    return F * x * (max(installed.NUMBER, newest) < 3)
"""
# The config, the source and a header of the kernel `a` are written by tasks.
GENERATED = ("configs/a.yaml", "kernels/a/loop.c.j2", "kernels/near/made.h")
DODO = f"""\
from pathlib import Path
from kernmill.tasks import task_kernmill

def task_generate():
    for target in map(Path, {GENERATED}):
        text = Path("specs", target.name).read_text()
        yield {{
            "name": target.name,
            "actions": [lambda target=target, text=text: bool(target.write_text(text))],
            "uptodate": [target.exists() and target.read_text() == text],
            "targets": [target],
            "clean": True,
        }}
"""
GPU_CONFIG = """\
inputs: {x: "float32[n]"}
outputs: {out: "float32[n]"}
reference: b/reference.py:reference
shapes: [{n: 100}]
implementations:
  main: {targets: sm_90, grid: "cdiv(n, 64)", %s}
"""
TRITON_KEYS = "backend: triton, source: shim.py, tunables: {BLOCK: 64}"
CUDA_KEYS = "backend: cuda, source: c.cu.j2, block: 64, compiler: nvcc, flags: -ccbin ./host-c++"
CUDA_SOURCE = "{{ signature }} { out[0] = WRAPPED; }\n"
GPU_KERNELS = [
    *(["triton"] if importlib.util.find_spec("triton") else []),
    *(["cuda"] if shutil.which("nvcc") and shutil.which("g++") else []),
]

_OF_REFERENCES = ("package", "zip", "mapped", "listed", "link", "variable", "appended", "newest")
# Each choice's values. The first is the start, and those in FAULTY make the build fail.
CHOICES = {
    "remark": range(3),
    "steps": ([1, 2], [1], [2, 1, 3]),
    "limit": (99999, 88888),
    "template": range(3),
    "template remark": range(2),
    "macro": range(3),
    "near macro": (None, 7),
    "plain": range(3),
    "plain name": ("old.c", "new.c"),
    "outer": range(3),
    "inner": (0, 1, 2, "missing"),
    "shadow": (None, "near", "a", "b"),
    "header remark": range(2),
    "factor": (2, 2, "syntax error", 3),
    "helper": ("1 + 1", "4 - 2", "2 + 2"),
    "has b": (True, True, False),
    "wrapper": range(2),
    "file of the wrapper": range(3),
    "variable of the wrapper": range(3),
    "CFLAGS": range(2),
    **dict.fromkeys(_OF_REFERENCES, (1, 2, 3)),
    "opened by C": (1, 2, 3) if is_supported() else (1,),
    "switch": (False, True),
    "executable": (False, True),
    **dict.fromkeys(("-Wp", "-Wa", "-Wl", "member", "incbin", "include", "made"), range(3)),
    "precompiled": (None, 1, 2),
    "GPU kernel": (None,),
}
FAULTY = {
    "inner": ("missing",),
    "factor": ("syntax error", 3),
    "helper": ("2 + 2",),
    **dict.fromkeys((*_OF_REFERENCES, "opened by C"), (3,)),
    "switch": (True,),
    "executable": (True,),
}


@functools.cache
def _made_by(commands, source, made):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "member.c").write_text(source)
        subprocess.run(commands, shell=True, cwd=folder, check=True)
        return Path(folder, made).read_bytes()


@functools.cache
def _database(number):
    with contextlib.closing(sqlite3.connect(":memory:")) as connection:
        connection.execute(f"create table numbers as select {number}")
        return connection.serialize()


def _zipped(text):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr(zipfile.ZipInfo("zipped.py"), text)
    return content.getvalue()


def _what_references_read(state):
    files = {
        "kernels/a/reference.py": REFERENCE_OF_A,
        "kernels/b/reference.py": REFERENCE_OF_B,
        "kernels/helper.py": f"F = {state['helper']}\n",
        "site-packages/installed/__init__.py": "from .inner import NUMBER\n",
        "site-packages/installed/inner.py": f"NUMBER = {state['package']}\n",
        "data/modules.zip": _zipped(f"NUMBER = {state['zip']}\n"),
        "data/mapped.bin": array.array("i", [state["mapped"]]).tobytes(),
        "data/table.db": _database(state["opened by C"]),
        "data/appended": str(state["appended"]),
        "data/program": "",
        **{f"data/dated/{number}": "" for number in (1, 2, 3)},
        "data/link": Path(f"{state['link']}.txt"),
        **{f"data/{number}.txt": str(number) for number in (1, 2, 3)},
        **{f"data/listed/{number}": "" for number in range(state["listed"])},
    }
    return files | ({"data/switch": ""} if state["switch"] else {})


def _what_compilers_read(state):
    compiling = f"{REAL_CC} -fPIC -c member.c"
    member = f"int member(void) {{ return {state['member']}; }}"
    files = {
        "cpp.rsp": "@inner.rsp",
        "inner.rsp": f"-DCPP={state['-Wp']}",
        "as.rsp": f"--defsym ASSEMBLED={state['-Wa']}",
        "ld.rsp": f"libthin.a --defsym=linked={state['-Wl']}",
        "member.o": _made_by(compiling, member, "member.o"),
        "libthin.a": _made_by(f"{compiling}; ar rcTD t.a member.o", "int member(void){}", "t.a"),
        "embedded.bin": str(state["incbin"]),
        "included.s": f".long {state['include']}\n",
        "pre.h": "#define PRE 0\n",
    }
    if state["precompiled"]:
        precompiling = f"{REAL_CC} -O3 -fPIC -march=x86-64 -x c-header member.c -o pre.gch"
        files["pre.h.gch"] = _made_by(
            precompiling, f"#define PRE {state['precompiled']}", "pre.gch"
        )
    return files


def _gpu_kernel(kind, number):
    if kind == "triton":
        return {
            "configs/c.yaml": GPU_CONFIG % TRITON_KEYS,
            "kernels/shim.py": "from vendor import double\n",
            "site-packages/vendor.py": DOUBLE_TRITON.replace("2 * ", f"{number + 2} * "),
        }
    return {
        "configs/c.yaml": GPU_CONFIG % CUDA_KEYS,
        "kernels/c.cu.j2": CUDA_SOURCE,
        "host-c++": WRAPPER % (shutil.which("g++"), number),
    }


@functools.cache
def _has_gnu_tools():
    about = subprocess.run([REAL_CC, "-v"], capture_output=True, text=True).stderr
    return "gcc version" in about and os.uname().machine == "x86_64"


def files_of(state):
    """Text, bytes, or a Path for a link."""

    def config(name, source, flags=()):
        return CONFIG.format(name=name, source=source, flags=list(flags), **state)

    template = BODY % (f"{{{{ STEP }}}}, {state['template']} + {{{{ m }}}}", "{{ signature }}", 2)
    declarator = "void b(const float *x, float *out, int64_t n)"
    plain = BODY % (f"STEP, {state['plain']}", declarator, state["factor"])
    flags, more = (FLAGS_OF_B, MORE_OF_B) if _has_gnu_tools() else ((), "")
    outer = f'/* {state["header remark"]} */\n#include "inner.h"\n#define OUTER {state["outer"]}\n'
    files = {
        "dodo.py": DODO,
        "cc": WRAPPER % (f"{REAL_CC} $(cat cc.flags) -DOF_VARIABLE=$MODEL_CC", state["wrapper"]),
        "cc.flags": f"-DOF_FILE={state['file of the wrapper']}",
        "specs/a.yaml": config("a", "loop.c.j2"),
        "specs/loop.c.j2": f"{{# {state['template remark']} #}}\n"
        + '{% from "m.j2" import m %}\n'
        + template
        + MORE_OF_A,
        "specs/made.h": f"#define MADE {state['made']}\n",
        "kernels/m.j2": f"{{% set m = {state['macro']} %}}",
        f"kernels/b/{state['plain name']}": plain + more,
        "kernels/near/outer.h": outer,
        "kernels/far é/other.h": "",
        **_what_references_read(state),
        **(_what_compilers_read(state) if flags else {}),
        **(_gpu_kernel(*state["GPU kernel"]) if state["GPU kernel"] else {}),
    }
    if state["has b"]:
        files["configs/b.yaml"] = config("b", state["plain name"], flags)
    if state["inner"] != "missing":
        files["kernels/far é/inner.h"] = f"#define INNER {state['inner']}\n"
    if state["shadow"]:
        name = "inner.h" if state["shadow"] == "near" else "outer.h"
        text = "#define INNER 8\n#define OUTER 8\n" if name == "outer.h" else "#define INNER 8\n"
        files[f"kernels/{state['shadow']}/{name}"] = text
    if state["near macro"]:
        files["kernels/a/m.j2"] = f"{{% set m = {state['near macro']} %}}"
    return files


def lay_out(project, home, old, new, rng):
    """Some edits keep the mtime, and most keep the size. Packages are installed in `home`."""
    packages = Path(f"{home}{warm.UNTOUCHED_PACKAGES}")

    def place(name):
        return (packages.parent if name.startswith("site-packages/") else project) / name

    before, after = files_of(old) if old else {}, files_of(new)
    for name in before.keys() - after.keys():
        place(name).unlink()
    for name in (name for name in after if after[name] != before.get(name)):
        path, content = place(name), after[name]
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Path):
            path.with_name("new link").symlink_to(content)
            path.with_name("new link").replace(path)
            continue
        status = path.stat() if name in before else None
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        path.chmod(0o755)
        if status and rng.random() < 0.5:
            os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    if not old or old["executable"] != new["executable"]:
        (project / "data/program").chmod(0o755 if new["executable"] else 0o644)
    for number in (1, 2, 3) if not old or old["newest"] != new["newest"] else ():
        os.utime(project / f"data/dated/{number}", (0, number == new["newest"]))
    project.env["MODEL_CC"] = str(new["variable of the wrapper"])
    project.env |= {"CC": "./cc", "CFLAGS": f"-DEXTRA={new['CFLAGS']}", **NO_GPU}
    project.env |= {"PYTHONPATH": str(packages), "MODEL_NUMBER": str(new["variable"])}
