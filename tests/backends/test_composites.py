"""Structs and enums as arguments of C and C++ functions."""

import json
import random
import re

import numpy as np
import pytest

from kernmill.errors import BuildError
from kernmill.model.composites import by_argument
from needs import needs_clang, needs_cxx
from sample_config import read

CONFIG = """\
inputs:
  x: float32[n]
  scale: float32 = 2
outputs:
  out: float32[n]
options:
  mode: [KEEP, NEGATE]
reference: reference.py:reference
implementations:
  main: {{backend: c, source: {source}, entry: run, {keys}}}
"""
REFERENCE = """\
def reference(x, scale, mode):
    return (x * scale + 3) * (-1 if mode == "NEGATE" else 1)
"""
SOURCE = """\
typedef enum { KEEP = 5, NEGATE = -9 } Mode;
enum other { WRONG };
struct term { char unused; double weight; };
typedef struct {
    short absent;
    const float *x;
    struct term terms[2];
    struct { int length; } shape;
    Mode mode;
} Job;
struct sink { float *values; };

void run(const Job job, struct sink *const out, Mode mode) {
    for (int i = 0; i < job.shape.length; i++) {
        float value = job.x[i] * job.terms[0].weight + job.terms[1].weight + job.absent;
        out->values[i] = job.mode == NEGATE && mode == NEGATE ? -value : value;
    }
}
"""
JOB = "{x: x, terms: [{weight: scale}, {weight: min(3, 4)}], shape: {length: n}, mode: enum(mode)}"
CALL = f"[{JOB}, {{values: out}}, enum(NEGATE)]"
COMPILERS = [
    pytest.param("run.c", {}),
    pytest.param("run.cpp", {}, marks=needs_cxx),
    pytest.param("run.c", {"CC": "clang"}, marks=needs_clang),
    pytest.param("run.cpp", {"CC": "clang", "CXX": "clang++"}, marks=needs_clang),
]


def write(project, name, source, keys, text=SOURCE):
    project.write(f"configs/{name}.yaml", CONFIG.format(source=source, keys=keys))
    project.write(f"kernels/{source}", text)
    project.write("kernels/reference.py", REFERENCE)


@pytest.mark.slow
@pytest.mark.parametrize(("source", "env"), COMPILERS, ids=["c", "c++", "clang", "clang++"])
def test_the_compiler_lays_out_and_checks_each_member(project, source, env):
    project.env |= env
    write(project, "listed", source, f"call: {CALL}")
    by_name = f"{{mode: enum(mode), out: {{values: out}}, job: {JOB}}}"
    write(project, "named", source, f"dynamic: mode, call: {by_name}")
    assert "evidence: 3 device" in project.run()
    lib, x = project.load(), np.arange(5, dtype=np.float32)
    for kernel in (lib.listed, lib.named):
        assert kernel(x, 0.5, mode="NEGATE").tolist() == (-0.5 * x - 3).tolist()
    assert "n <= 2147483647" in project.shipped("named")[0]["guards"]
    mistakes = {
        "typo": ("length:", "lenght:", "lenght"),
        "long": ("4)}]", "4)}, {weight: 1}]", "array"),
        "pointer": ("{values: out}", "{values: 1.5}", "float *"),
        "float": ("length: n", "length: scale", "cast it"),
        "enumerator": ("enum(NEGATE)", "enum(WRONG)", "WRONG"),
        "scalar": ("enum(NEGATE)", "{a: 1}", "the call does not match"),
    }
    for name, (old, new, _) in mistakes.items():
        write(project, name, source, f"dynamic: mode, call: {CALL.replace(old, new)}")
    doubles = SOURCE.replace("const float *x", "const double *x")
    write(project, "pointee", f"double_{source}", f"dynamic: mode, call: {CALL}", doubles)
    project.fail()
    reasons = {row["kernel"]: row.get("reason") for row in project.report()}
    assert "the call does not match" in reasons["pointee"]
    for name, (*_, cause) in mistakes.items():
        assert cause in reasons[name], reasons[name]


@pytest.mark.slow
@needs_cxx
def test_overloads_references_defaults_and_scoped_enums(project):
    text = """\
        namespace ops {
        enum class Mode { KEEP, NEGATE };
        template <class T> struct Job { T scale, shift = 3; long n; };
        struct Tag {};
        }
        void run(int);
        template <class T>
        void run(const ops::Job<T> &job, const T *x, T *out, ops::Mode mode, ops::Tag) {
            for (long i = 0; i < job.n; i++)
                out[i] = (x[i] * job.scale + job.shift) * (mode == ops::Mode::KEEP ? 1 : -1);
        }
    """
    mode = "enum(ops::Mode::KEEP if mode == 'KEEP' else ops::Mode::NEGATE)"
    call = (
        f"[{{struct: ops::Job<float>, scale: scale, n: n}}, x, out, {mode}, {{struct: ops::Tag}}]"
    )
    write(project, "job", "run.cpp", f"call: {call}", text)
    assert "evidence: 2 device" in project.run()
    project.edit("configs/job.yaml", "struct: ops::Job<float>, ", "")
    assert "name a struct's type" in project.fail()


@pytest.mark.slow
@needs_cxx
@pytest.mark.parametrize("cxx", ["c++", pytest.param("clang++", marks=needs_clang)])
def test_a_result_may_be_a_reference_but_not_a_copy(project, cxx):
    text = "void run(const float *x, float &out, long n) { out = x[n - 1]; }"
    project.kernel(text=text, source="last.cpp", keys="entry: run", wanted="x[-1]")
    project.edit("configs/double.yaml", "out: float32[n]", "out: float32")
    assert "evidence: 1 device" in project.run(env={"CXX": cxx})
    for copy in ("float out", "double out"):
        project.write("kernels/double/last.cpp", text.replace("float &out", copy))
        assert "the call does not match" in project.fail(env={"CXX": cxx})


def launch_of(call, backend="c"):
    config = CONFIG.format(source="run.c", keys=f"call: {call}")
    if backend != "c":
        config = config.replace("backend: c", f"backend: {backend}, targets: sm_90, grid: 1")
    return read(config).implementations[0].launches[0]


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        ("[[1, 2]]", "write a struct with the names of its fields"),
        ("[{a: nn}]", "undefined name nn"),
        ("[{a: }]", "a has no value"),
        ("[{'a;b': 1}]", "is not the name of a field"),
        ("[{struct: 'P; int x'}]", "a struct's type is a name"),
        ("[{a: {struct: P}}]", "only the outermost"),
        ("[enum(n)]", "enum() takes an enumerator"),
        ("[enum('A); f(')]", "an enumerator is a name"),
        ("[enum(A if typo else B)]", "undefined name typo"),
    ],
)
def test_a_bad_value_is_reported_by_line(call, cause):
    with pytest.raises(BuildError, match=rf"yaml:10: .*{re.escape(cause)}"):
        launch_of(call)


def test_an_option_of_words_needs_enum(project):
    write(project, "word", "run.c", "call: [x, out, mode]")
    assert "mode is a word; to pass that enumerator, write enum(mode)" in project.fail()


def test_other_backends_refuse_them():
    with pytest.raises(BuildError, match="the backend triton takes no structs or enums"):
        launch_of("[{a: 1}]", "triton")


@pytest.mark.parametrize("seed", range(5))
def test_each_member_keeps_its_path_and_its_argument(seed):
    rng, numbers = random.Random(seed), iter(range(1000))

    def draw(depth, kinds=(dict, list, int)):
        kind, count = rng.choice(kinds) if depth else int, rng.randint(1, 3)
        if kind is int:
            return next(numbers)
        parts = [draw(depth - 1) for _ in range(count)]
        return parts if kind is list else dict(zip("abc", parts, strict=False))

    call = [draw(3, (dict, int)) for _ in range(4)]
    launch, seen = launch_of(json.dumps(call)), []
    for given, (composite, own) in zip(
        call, by_argument(launch.composites, launch.call), strict=True
    ):
        for path, clause in zip(
            [m.path for m in composite.members] if composite else [""], own, strict=True
        ):
            value = given
            for step in re.findall(r"\w+", path):
                value = value[int(step) if step.isdigit() else step]
            seen.append(clause({}))
            assert value == seen[-1]
    assert seen == list(range(next(numbers)))
