"""Libraries from several sources, in C, C++ and assembly."""

import json
import shlex
import shutil
import subprocess

import ml_dtypes
import numpy as np
import pytest

from kernmill_runtime import KernmillError
from needs import needs_cxx, needs_x86
from support import REAL_CC, tree
from temp_project import DOUBLE_C

X = np.arange(5, dtype=np.float32)
CALLS_HELPER = "float helper(float);\n" + DOUBLE_C.replace("2 * x[i]", "helper(x[i])")
HELPER = "float helper(float x) { return 2 * x; }\n"
UNCONCERNED = "#include <stdio.h>\n#include <stdlib.h>\nint other;\n"
needs_binutils = pytest.mark.skipif(not shutil.which("nm"), reason="needs nm and ar")


def several(project, files, name="twice", keys="", **rest):
    """`files` are the sources in order, and any headers."""
    sources = [file for file in files if not file.endswith((".h", ".inc"))]
    project.kernel(name, files[sources[0]], sources[0], keys=keys, **rest)
    for file, text in files.items():
        project.write(f"kernels/{name}/{file}", text)
    listed = ", ".join(f"{name}/{source}" for source in sources)
    project.edit(f"configs/{name}.yaml", f"source: {name}/{sources[0]}", f"source: [{listed}]")


def watch_compiles(project):
    """Returns a function that gives the names of the C files compiled since it was last called."""
    log = project.cache.with_name("compiled")
    project.wrap_compiler(before=f'echo "${{source##*/}}" >> {shlex.quote(str(log))}')

    def compiled():
        names = sorted(log.read_text().split()) if log.exists() else []
        log.unlink(missing_ok=True)
        return names

    return compiled


def exported(project, name="twice"):
    (library, *_) = project.root.glob(f"generated/{name}/*/kernel.so")
    listed = subprocess.check_output(["nm", "-D", "--defined-only", library], text=True)
    return [line.split()[-1] for line in listed.splitlines()]


@pytest.mark.slow
def test_variants_share_what_does_not_depend_on_them(project):
    files = {
        "free.c": '/* no TILE here */ const char *name(void) { return "TILE"; }\n' + HELPER,
        "main.c.j2": "int tile(void), fast(void);\n"
        + CALLS_HELPER.replace("x[i])", "x[i]) + (tile() - {{ TILE }} + fast() - {{ USE_FAST }})"),
        "tiled.c": '#include "tile.h"\n',
        "tile.h": "int tile(void) { return TILE; }\n",
        "pasted.c": "#define HAS(x) USE_##x\nint fast(void) {\n"
        "#if HAS(FAST)\nreturn 1;\n#endif\nreturn 0; }\n",
    }
    several(project, files, keys="tunables: {TILE: [1, 2], USE_FAST: [0, 1]}")
    compiled = watch_compiles(project)
    project.run()
    assert compiled() == ["free.c", *["main.c"] * 4, *["pasted.c"] * 2, *["tiled.c"] * 2]
    project.edit("configs/twice.yaml", "[1, 2], USE_FAST: [0, 1]", "[1, 4], USE_FAST: 1")
    project.run()
    assert compiled() == ["main.c", "tiled.c"]
    project.edit_unseen("kernels/twice/tile.h", "TILE", "1234")
    project.fail()
    assert compiled() == ["tiled.c"]
    project.edit("kernels/twice/tile.h", "1234", "TILE")
    project.edit("kernels/twice/free.c", "2 * x;", "x * (TILE < 4 ? 2 : 3);")
    project.fail()
    assert [row["status"] for row in project.report()] == ["ok", "failed"]
    project.write("kernels/twice/free.c", files["free.c"])
    compiled()
    project.run()
    assert compiled() == []
    reused = tree(project / "generated")
    project.run("forget")
    project.run()
    assert compiled().count("free.c") == 1
    assert tree(project / "generated") == reused


@pytest.mark.slow
@needs_x86
@needs_binutils
def test_assembly_takes_the_call_as_its_declaration(project):
    loop = """\
        .include "step.inc"
        .text
        # if n is 0, it's done
        .globl twice
        twice: jmp 2f
        1: movss (%rdi,%rdx,4), %xmm0
        step
        movss %xmm0, (%rsi,%rdx,4)
        2: sub $STEP, %rdx
        jns 1b
        ret
        """
    files = {"loop.s": loop, "step.inc": ".macro step\naddss %xmm0, %xmm0\n.endm\n"}
    several(project, files, keys="tunables: {STEP: 1}")
    project.run()
    np.testing.assert_array_equal(project.load().twice(X), 2 * X)
    assert exported(project) == ["kernmill_entry"]
    project.edit("kernels/twice/step.inc", "addss", "mulss")
    assert "wanted" in project.fail()
    project.edit("kernels/twice/loop.s", "jns", "jnothing")
    assert "kernels/twice/loop.s:10:" in project.fail()


@needs_binutils
def test_libraries_are_linked_hidden_and_watched(project):
    def archive(text):
        project.write("helper.c", text)
        subprocess.check_call([REAL_CC, "-fPIC", "-c", "helper.c"], cwd=project.root)
        subprocess.check_call(["ar", "rc", "kernels/libhelp.a", "helper.o"], cwd=project.root)

    project.kernel("twice", CALLS_HELPER, keys="libraries: [libhelp.a, m]")
    archive(HELPER)
    project.run()
    assert exported(project) == ["kernmill_entry"]
    archive(HELPER.replace("2", "3"))
    assert "wanted" in project.fail()


@needs_binutils
def test_one_source_hides_what_it_marks_as_public(project):
    public = '__attribute__((visibility("default"), noinline)) '
    project.kernel("twice", (public + HELPER + CALLS_HELPER).replace("helper", "random"))
    project.run()
    assert exported(project) == ["kernmill_entry"]


def test_mistakes_are_named(project):
    loops = "{% for i in range(9) %}\nint unused{{ i }};\n{% endfor %}\n"
    several(project, {"a.c.j2": CALLS_HELPER, "b/a.c.j2": loops + "int oops = y;\n"}, "second")
    several(project, {"a.c": HELPER, "b.c": "int b;\n"}, "nowhere")
    several(project, {"a.c.j2": CALLS_HELPER, "b.c": '\n#include "lost.h"\n'}, "headless")
    project.kernel("unlinked", CALLS_HELPER, keys="libraries: m")
    project.kernel("shared", keys="libraries: libx.so")
    project.kernel("flagged", keys="libraries: -lm")
    project.kernel("smuggled", keys="flags: -include x.c kernels/more.c")
    project.kernel("repeated")
    project.edit("configs/repeated.yaml", "repeated/loop.c.j2", "[&a repeated/loop.c.j2, *a]")
    output = project.fail()
    assert "kernels/second/b/a.c.j2:4:" in output
    assert "configs/nowhere.yaml:8: no source declares nowhere" in output
    assert "kernels/headless/b.c:2:" in output
    assert "undefined reference to `helper'" in output
    assert "a bundle cannot carry the shared library libx.so" in output
    assert "a library is a name such as m" in output
    assert "`flags` names the source kernels/more.c" in output
    assert "loop.c.j2 is listed twice" in output
    project.write("configs/compile_commands.json.yaml", "")
    assert "is taken by other output" in project.fail()


@pytest.mark.slow
@pytest.mark.parametrize("others", [{}, {"other.c": UNCONCERNED}], ids=["alone", "with others"])
def test_names_that_a_file_has_too(project, others):
    def add(name, start, factor, parameter="", call=""):
        text = f"{start}\nvoid {name}(float *x, float *out, long n{parameter})"
        text += f" {{ while (n--) out[n] = {factor} * x[n]; }}\n"
        quot = ", quot: 1" if others else ""
        keys = f"tunables: {{EOF: 2, by: 1{quot}}}\ncall: [x, out, n{call}]"
        several(project, {"it.c": text, **others}, name, keys, top="on_failure: skip")

    project.write("kernels/taken/config.h", "#define _GNU_SOURCE\n")
    start = '#include "config.h"\n#include <math.h>\n#define EOF 32'
    add("taken", start, "EOF * by * (int32_t)exp10(0)", ", int by", ", by")
    add("overruled", "#include <stdio.h>", "EOF")
    add("declared", "static const int by = 2;", "by")
    project.run()
    np.testing.assert_array_equal(project.load().taken(X), 2 * X)
    assert (
        "definition of EOF would replace the config's" in project.report("overruled")[0]["reason"]
    )
    assert "it.c declares by, which the config makes" in project.report("declared")[0]["reason"]


def test_openmp_in_any_source(project):
    threaded = "#include <omp.h>\nfloat helper(float x) { return 2 * x + omp_get_level(); }\n"
    several(project, {"main.c.j2": CALLS_HELPER, "helper.c": threaded}, keys="openmp: true")
    if "-fopenmp" in project.run(succeeds=None):
        pytest.skip("the C compiler has no OpenMP")
    np.testing.assert_array_equal(project.load().twice(X), 2 * X)


@pytest.mark.slow
def test_show_and_replay_see_every_source(project):
    overrun = "float helper(float x) { float a[2] = {2, 2}; volatile int i = 2;\n"
    overrun += "volatile float *p = a, seen = p[i]; return 2 * x; }\n"
    several(project, {"main.c.j2": CALLS_HELPER, "helper.c": overrun})
    shown = project.run("show", "twice/main")
    assert "helper(x[i])" in shown and "volatile int i" in shown
    output = project.fail("replay", "twice/main", "under=asan")
    if "has no AddressSanitizer" in output:
        pytest.skip("needs AddressSanitizer")
    assert "stack-buffer-overflow" in output and "helper.c:2" in output


@pytest.mark.slow
def test_compile_commands(project):
    def entries():
        listed = json.loads((project / "generated/compile_commands.json").read_text())
        return {entry["file"]: entry for entry in listed}

    plain = "#include <far.h>\nfloat helper(float x) { return (int32_t)BY * FAR * x; }\n"
    project.write("kernels/headers/far.h", "#define FAR 1\n")
    keys = "tunables: {BY: 2}\ninclude: headers\nflags: -lm"
    several(project, {"main.c.j2": CALLS_HELPER, "helper.c": plain}, keys=keys)
    project.kernel("other")
    project.run("render")
    rendered = sorted(str(p.relative_to(project.root)) for p in project.root.glob("gen*/*/*/[lm]*"))
    assert list(entries()) == [*rendered, "kernels/twice/helper.c"]
    for entry in entries().values():
        subprocess.check_call([*entry["arguments"], "-fsyntax-only"], cwd=entry["directory"])
    before = entries()
    project.edit("configs/twice.yaml", "-lm", "-DNEW")
    project.run("render:other/*")
    assert entries() == before
    project.run("render:twice/*")
    assert ["-DNEW" in entry["arguments"] for entry in entries().values()] == [False, True, True]
    (project / "configs/twice.yaml").unlink()
    project.root = project.root.rename(project.root.with_name("moved"))
    project.run("render")
    assert [entry["directory"] for entry in entries().values()] == [str(project.root)]


THROWER = """\
#include <stdexcept>
#include <vector>
extern "C" float helper(float x) {
    if (x == 1234.5f) throw std::domain_error("no caf\\xc3\\xa9 for 1234.5");
    if (x == 2345.5f) throw 7;
    return std::vector<float>(3, 2 * x).at(1);
}
"""


@pytest.fixture(scope="module")
def throwing(shared_project):
    first = "void first(long n) {}\n"
    second = CALLS_HELPER.replace("signature", "signatures.second")
    keys = (
        "launches: [{entry: first, call: [n]}, {entry: second}]\nflags: -std=c++14 -std=c11 -Ofast"
    )
    files = {"thrower.cc": THROWER, "second.c.j2": second, "first.cxx": first}
    several(shared_project, files, keys=keys, top="data: {x: {special: false}}")
    shared_project.run()
    return shared_project


@needs_cxx
def test_an_exception_becomes_an_error(throwing, call_path):
    kernel = throwing.load().twice
    for value, said in 2 * [(1234.5, "no café for 1234.5$"), (2345.5, "no std::exception$")]:
        np.testing.assert_array_equal(kernel(X), 2 * X)
        with pytest.raises(KernmillError, match=f"twice: the kernel threw an exception: .*{said}"):
            kernel(np.full_like(X, value))


@needs_cxx
@needs_binutils
def test_only_the_entries_are_exported(throwing):
    assert exported(throwing) == ["kernmill_entry", "kernmill_entry_1"]


@pytest.mark.slow
@needs_cxx
def test_cxx_entries_and_types(project):
    loop = "(const {0} *x, {0} *out, int n) {{ while (n--) out[n] = {1}; }}\n"
    files = {
        "twice.py": "def twice(x):\n    return 2 * x\n",
        "generic.hpp": "namespace a::b { template <class T, int BY>\nvoid by"
        + loop.format("T", "BY * x[n]") + "}\n",
        "generic.cpp": '#include "generic.hpp"\n',
        "single.cpp": "void over" + loop.format("float", "2 * x[n]"),
        "double.cpp": "void over" + loop.format("double", "2 * x[n]"),
        "plain.cpp": '#include "generic.hpp"\nvoid twice'
        + loop.format("T", "T_from_float(BY * T_to_float(x[n]))"),
        "made.cpp.j2": DOUBLE_C.replace(
            "2 * x[i]", "{{ T.from_float }}(2 * {{ T.to_float }}(x[i]))"
        ),
    }  # fmt: skip
    for name, text in files.items():
        project.write(f"kernels/{name}", text)
    project.write(
        "configs/twice.yaml",
        """\
        types: {T: [float32, float64, float16, bfloat16]}
        inputs: {x: "T[n]"}
        outputs: {out: "T[n]"}
        reference: twice.py:twice
        implementations:
          instance:
            {backend: c, source: generic.cpp, entry: "a::b::by<T, BY>", tunables: {BY: 2},
             types: {T: float32}}
          overloaded:
            {backend: c, source: [single.cpp, double.cpp], entry: over,
             types: {T: [float32, float64]}}
          plain:
            {backend: c, source: plain.cpp, types: {T: bfloat16}, tunables: {BY: 2},
             flags: -fno-exceptions -g}
          made: {backend: c, source: made.cpp.j2, types: {T: [float16, bfloat16]}}
        """,
    )
    project.run()
    assert [row["evidence"] for row in project.report()] == ["device"] * 6
    assert not list(project.root.glob("generated/twice/*/*.log"))
    (with_debug_information,) = project.root.glob("generated/twice/plain-*/kernel.so")
    assert b".state" not in with_debug_information.read_bytes()
    narrow = X.astype(ml_dtypes.bfloat16)
    np.testing.assert_array_equal(project.load().twice(narrow), narrow + narrow)
