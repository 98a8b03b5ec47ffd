"""A call is compared with the prototype of the function that it calls, in C and in C++."""

import json

import numpy as np
import pytest

from kernmill_runtime import KernmillError
from needs import needs_clang, needs_cxx
from temp_project import Project

LOOP = "{ for (long i = 0; i < (long)n; i++) ((float *)out)[i] = 2 * ((float *)x)[i]; }\n"
POINTERS = "const float *x, float *out"
# A kernel's name, its function's parameters, its `call`, and the guards that it must get.
GUARDED = {
    "sized": ("float *x, void *out, size_t n", "n", []),
    "narrower": (f"{POINTERS}, short n", "int32(n)", ["int32(n) <= 32767"]),
    "computed": (
        f"{POINTERS}, int n, signed char a, unsigned b, float one, double c, float eps",
        "n, n % 9 - 4, n // 2, 1.0, n, 1e-5",
        [
            "n <= 2147483647",
            "(n % 9 - 4) <= 127",
            "(n % 9 - 4) >= -128",
            "(n // 2) <= 4294967295",
            "(n // 2) >= 0",
        ],
    ),
}
# Likewise, with what the error must say.
REFUSED = {
    "more": (
        f"{POINTERS},\n long n, long spare",
        "n",
        "passed:   more(float *x, float *out, int64",
    ),
    "pointer": ("const double *x, float *out, long n", "n", "pointer(float *x"),
    "address": (f"{POINTERS}, long n", "x", "float *out, float *x)"),
    "rounded": (f"{POINTERS}, float n, float half", "n, n / 2", "float32(n)\nn / 2 is passed as"),
    "cut": (f"{POINTERS}, long n, int whole", "n, 0.1", "0.1 is passed as float64"),
}
COMPILERS = [
    pytest.param(("c", {}), id="cc"),
    pytest.param(("cpp", {}), id="c++", marks=needs_cxx),
    pytest.param(("cpp", {"CXX": "clang++"}), id="clang++", marks=needs_clang),
]


@pytest.fixture(scope="module", params=COMPILERS)
def built(request, tmp_path_factory):
    suffix, environment = request.param
    folder = tmp_path_factory.mktemp("prototypes")
    project = Project(folder / "project", folder / "store")
    for name, (declared, call, _) in (GUARDED | REFUSED).items():
        keys = f"call: [x, out, {call}]\nflags: {'-w' if name == 'narrower' else '-Werror'}"
        attribute = "__attribute__((deprecated)) " if name == "sized" else ""
        text = f"{attribute}void {name}({declared}) {LOOP}"
        project.kernel(name, text, f"old.{suffix}", top="on_failure: skip", keys=keys)
    project.run(env=environment)
    return project


@pytest.mark.parametrize("name", GUARDED)
def test_a_narrow_parameter_is_guarded(built, name):
    (row,) = built.report(name)
    assert row["status"] == "ok", row["reason"]
    assert not [file for file in row["files"] if file.endswith(".log")]
    manifest = json.loads((built / "generated/bundle/manifest.json").read_text())
    assert manifest["kernels"][name]["variants"][0]["guards"] == GUARDED[name][2]


def test_a_call_that_does_not_fit_is_refused(built):
    assert built.load().narrower(np.ones(32767, np.float32)).sum() == 2 * 32767
    with pytest.raises(KernmillError, match="32767"):
        built.load().narrower(np.ones(32768, np.float32))


@pytest.mark.parametrize("name", REFUSED)
def test_a_call_that_disagrees_shows_both_sides(built, name):
    declared, _, said = REFUSED[name]
    (row,) = built.report(name)
    assert row["reason"].startswith(f"configs/{name}.yaml:8: error: the call does not match")
    assert f"declared: void {name}({' '.join(declared.split())})" in row["reason"]
    assert said in row["reason"]
    assert "trial" not in row["reason"]


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["c", pytest.param("cpp", marks=needs_cxx)])
def test_other_names_for_the_same_bytes_are_taken(project, suffix):
    project.write("kernels/it.py", "def it(rows, counts, h):\n    return rows[:, 1] + counts + h\n")
    project.write(
        f"kernels/it.{suffix}",
        """\
        struct own { unsigned short bits; };
        void it(const float rows[][3], long long *counts, const struct own *h, float *y, int n) {
            for (int i = 0; i < n; i++)
                y[i] = (double)rows[i][1] + counts[i] + kernmill_bfloat16_to_float(h[i].bits);
        }
        """,
    )
    project.write(
        "configs/it.yaml",
        f"""\
        inputs: {{rows: "float32[n, 3]", counts: "int64[n]", h: "bfloat16[n]"}}
        outputs: {{y: "float32[n]"}}
        reference: it.py:it
        implementations:
          old: {{backend: c, source: it.{suffix}}}
        """,
    )
    project.run()
    assert project.report()[0]["evidence"] == "device"


def test_one_source_still_takes_one_call_of_the_compiler(project):
    project.kernel("old", f"void old({POINTERS}, int n) {LOOP}", "old.c")
    project.wrap_compiler()
    project.run()
    assert project.compiles() == 1
    project.wrap_compiler(flags="-w")
    assert "the compiler's warnings are switched off" in project.fail()
