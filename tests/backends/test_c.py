import numpy as np
import pytest

from kernmill_runtime.cpu import cpu
from needs import needs_clang, needs_x86
from temp_project import DOUBLE_C

X = np.arange(5, dtype=np.float32)
LEVELS = ["x86-64-v2", "x86-64-v3", "x86-64-v4"]


@pytest.mark.slow
@needs_x86
@pytest.mark.parametrize("compiler", ["cc", pytest.param("clang", marks=needs_clang)])
def test_each_level_builds_and_the_highest_that_runs_is_chosen(project, compiler):
    project.kernel(keys=f"targets: {LEVELS}\nflags: -g")
    project.run(env={"CC": compiler})
    runnable = [level for level in LEVELS if level in cpu().provides]
    evidence = {row["target"]: row["evidence"] for row in project.report()}
    assert evidence == {level: "device" if level in runnable else "compiled" for level in LEVELS}
    assert project.load().double.explain(X).variant == f"main-{runnable[-1]}"
    assert project.work(env={"CC": compiler}) == (0, 0)
    for library in project.root.glob("generated/bundle/double/*.so"):
        assert str(project.root).encode() not in library.read_bytes()


@needs_x86
def test_a_binary_that_needs_more_than_its_target_is_never_run_without_it(project):
    missing = next(name for name in ("fma4", "avx512vnni") if name not in cpu().provides)
    project.kernel(keys=f"targets: x86-64-v2\nflags: -m{missing}")
    project.run()
    assert project.report()[0]["evidence"] == "compiled"
    with pytest.raises(ValueError, match=missing):
        project.load().double(X)


@pytest.mark.slow
def test_existing_code_with_its_own_names_order_and_types(project):
    project.write("kernels/headers/factor.h", "#define FACTOR (EXTRA + TILE)\n")
    project.write(
        "kernels/old.c",
        """\
        #define _GNU_SOURCE
        #include <math.h>
        #include <factor.h>
        static void go(short rows, unsigned pitch, T *to, T *from, double half) {
            for (int i = 0; i < rows * pitch; i++)
                to[i] = FACTOR * from[i] + half + exp10(0) - 1;
        }
        """,
    )
    project.write("kernels/old.py", "def wanted(x):\n    return 7 * x + x.shape[1] / 2\n")
    project.write(
        "configs/old.yaml",
        """\
        types: {T: [float32, float64]}
        inputs: {x: "T[m, n]"}
        outputs: {y: "T[m, n]"}
        reference: old.py:wanted
        implementations:
          legacy:
            backend: c
            source: old.c
            entry: go
            call: [int32(m), stride(x, 0), y, x, n / 2]
            include: headers
            flags: [-DEXTRA=4]
            tunables: {TILE: 3}
        """,
    )
    project.run()
    np.testing.assert_array_equal(project.load().old(np.ones((2, 3))), np.full((2, 3), 8.5))


@pytest.mark.slow
def test_openmp(project):
    threaded = DOUBLE_C.replace("    for", "#pragma omp parallel for\n    for")
    project.kernel(text=f"#ifndef _OPENMP\n#error\n#endif\n{threaded}", keys="openmp: true")
    output = project.run(succeeds=None)
    if "-lomp" in output or "-fopenmp" in output:
        pytest.skip("the C compiler has no OpenMP")
    np.testing.assert_array_equal(project.load().double(X), 2 * X)


@pytest.mark.slow
@pytest.mark.parametrize("compiler", ["cc", pytest.param("clang", marks=needs_clang)])
def test_errors_point_at_the_users_own_line(project, compiler):
    loops = "{% for i in range(9) %}\nint unused{{ i }};\n{% endfor %}\n"
    project.kernel("templated", text=loops + DOUBLE_C.replace("x[i]", "y[i]"))
    project.kernel("plain", source="plain.c", text="\nvoid plain(void) {\n    oops = 1;\n}\n")
    project.kernel("headed", text='#include "bad.h"\n' + DOUBLE_C)
    project.write("kernels/headed/bad.h", "\n#error not today\n")
    project.kernel(
        "unlinked", text="float lost(float);\n" + DOUBLE_C.replace("2 * x[i]", "lost(1)")
    )
    project.kernel(
        "swapped", source="swapped.c", text="void swapped(long n, float *x, float *y) {}"
    )
    output = project.fail(env={"CC": compiler})
    assert "configs/swapped.yaml:8: error: " in output
    assert "kernels/templated/loop.c.j2:6:" in output
    assert "kernels/plain/plain.c:3:" in output
    assert "kernels/headed/bad.h:2:" in output
    assert "undefined reference to `lost'" in output
    (row,) = project.report("headed")
    assert "not today" in row["reason"]
    assert "not today" in (project / row["files"][-1]).read_text()


def test_a_missing_compiler_is_one_clear_error(project):
    project.kernel(keys="tunables: {a: [1, 2, 3]}")
    output = project.fail(env={"CC": "no-such-cc"})
    assert output.count("the C compiler no-such-cc was not found") == 1


def test_a_flag_stays_one_word(project):
    project.kernel(
        text='_Static_assert(sizeof TEXT == 21, "");\n' + DOUBLE_C,
        keys="""flags: ['-DTEXT="a b; $(touch marker)"']""",
    )
    project.run()
    assert not (project / "marker").exists()
