"""Cases from scalars, thresholds and coverage, and calls with offsets past 2**31."""

import os
import shutil

import numpy as np
import pytest
from test_cases import solver_for

from kernmill.model.source import SourceFacts, Threshold
from kernmill.verify.action import Verification
from kernmill.verify.cases import CaseFinder
from kernmill.verify.solver import Solver
from kernmill_runtime import KernmillError
from kernmill_runtime.expressions import parse
from kernmill_runtime.signature import Argument, Signature
from needs import has_gpu, needs_triton

EACH = "for (int64_t i = 0; i < n; i++) "
DOUBLE = EACH + "out[i] = 2 * x[i];"
MATRICES = 'inputs: {x: "float32[m, n]"}\noutputs: {out: "float32[m, n]"}'


def calls(solver, *thresholds):
    settings = Verification("", {}, {}, ("", ""), source=SourceFacts(thresholds, is_small=True))
    return [case.values for case in CaseFinder(solver, settings, on_device=True).find().cases]


def scalar_values(dtype, *requires):
    plain = solver_for("n")
    arguments = [*plain.signature.tensors, Argument("s", "input", dtype, None)]
    signature = Signature(arguments, {}, [*map(parse, requires)])
    return {values["s"] for values in calls(Solver(signature, plain.variant, ()))}


def test_scalars_take_unusual_values():
    assert {0, -1, 19, 20, -19, 2**32 + 5} <= scalar_values("int64")
    assert 2**24 < max(scalar_values("int32")) < 2**26
    assert max(scalar_values("uint32")) > 2**31
    floats = scalar_values("float32")
    assert min(floats) < -1 and max(floats) > 10 and any(0 < each < 1e-5 for each in floats)


def test_scalars_reach_the_edges_of_requires_and_stay_inside():
    values = scalar_values("int32", "-12 < s <= 5000")
    assert (min(values), max(values)) == (-11, 5000)
    assert 0.999 < max(scalar_values("float32", "0 <= s < 1")) < 1


def test_thresholds_are_crossed_alone_together_and_by_a_product():
    found = Threshold(1e6, True, ("m", "n")), Threshold(768, True, ()), Threshold(96, False, ())
    sizes = [(each["m"], each["n"]) for each in calls(solver_for("mn"), *found)]
    assert any(n == 768 and m > 1 for m, n in sizes)
    assert any(m > 768 and n > 768 and m != n for m, n in sizes)
    assert any(m * n > 1e6 and m * n % 2 for m, n in sizes)


def add(project, name, signature, reference, body, keys=""):
    """`reference` is a lambda's text, and `body` a whole source if it has a function."""
    text = body if "void" in body else f"{{{{ signature }}}} {{\n{body}\n}}"
    project.write(f"kernels/{name}.c.j2", f"#include <math.h>\n{text}\n")
    project.write(f"kernels/{name}.py", f"import numpy as np\nreference = lambda {reference}\n")
    implementation = f"{{backend: c, source: {name}.c.j2{keys}}}"
    config = f"{signature}\nreference: {name}.py:reference\nimplementations:\n  c: {implementation}"
    project.write(f"configs/{name}.yaml", config)


def with_scalar(tensor, scalar):
    return f'inputs: {{x: "{tensor}[n]", s: "{scalar}"}}\noutputs: {{out: "{tensor}[n]"}}'


@pytest.mark.slow
def test_a_scalar_that_is_unfair_fails_no_right_kernel(project):
    floats, integers = with_scalar("float32", "int32 = 2"), with_scalar("int32", "int32 = 3")
    add(
        project,
        "angle",
        floats,
        "x, s: x * np.cos(s / 10)",
        EACH + "out[i] = x[i] * cosf(s * .1f);",
    )
    add(project, "wraps", integers, "x, s: x * s >> 4", EACH + "out[i] = (int64_t)x[i] * s >> 4;")
    floor = "out[i] = x[i] / s - (x[i] % s && (x[i] < 0) != (s < 0));"
    add(project, "divides", integers, "x, s: x // s", EACH + floor)
    repeated = "{ out[i] = x[i]; for (int k = 0; k < s; k++) out[i] = fmaxf(out[i], x[i]); }"
    add(project, "repeats", floats, "x, s: [x + 0 for _ in range(max(s, 1))][0]", EACH + repeated)
    project.run()
    assert [row["status"] for row in project.report()] == ["ok"] * 4


@pytest.mark.slow
def test_the_message_gives_the_requires_that_excludes_a_scalar(project):
    leaky, body = with_scalar("float32", "float32 = 0.1"), EACH + "out[i] = fmaxf(x[i], s * x[i]);"
    add(project, "leaky", leaky, "x, s: np.where(x > 0, x, s * x)", body)
    assert "which `requires: s <= 1` would exclude" in project.fail()
    project.edit("configs/leaky.yaml", "reference:", "requires: s <= 1\nreference:")
    project.run()


@pytest.mark.slow
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_coverage_finds_a_computed_size_and_reports_what_remains(project, compiler):
    if not shutil.which(compiler):
        pytest.skip(f"{compiler} is not installed")
    header = (
        "static int64_t cube(int64_t a) {\n  if (a < 0)\n    return 0;\n  return a * a * a;\n}\n"
    )
    project.write("kernels/double/cube.h", header)
    lines = ['#include "cube.h"', "{% if false %}", "{% endif %}", "{{ signature }} {", DOUBLE]
    lines += ["if (n == cube(7) + cube(5))", "  out[0] = 0;", "if (n < 0)", "  out[1] = 0;", "}"]
    project.kernel(text="\n".join(lines))
    env = {"CC": compiler}
    output = project.fail(env=env)
    assert "(n=468, " in output
    command = output.partition("replay it with: kernmill ")[2].split("\n")[0].split()
    assert "(n=468, " in project.fail(*command, env=env)

    project.edit("kernels/double/loop.c.j2", "out[0] = 0", "out[0] = 2 * x[0]")
    assert "no case reached 2 lines" in project.run(env=env)
    (row,) = project.report()
    assert row["unreached"] == ["kernels/double/loop.c.j2:9", "kernels/double/cube.h:3"]
    assert "kernels/double/cube.h:3" in project.run("show", f"double/{row['id']}", env=env)

    project.write("kernels/double/cube.h", f"// A comment.\n{header}")
    assert "verified now" not in project.run(env=env)
    assert project.report()[0]["unreached"][1] == "kernels/double/cube.h:4"


@pytest.mark.slow
def test_a_quadratic_kernel_is_not_run_at_a_far_threshold(project):
    rank = "{ int64_t r = 0; for (int64_t j = 0; j < n; j++) r += x[j] < x[i]; out[i] = r; }"
    text = "{{ signature }} { if (n < 3000000) " + EACH + rank + " }"
    wanted = "x[x.argsort()].searchsorted(x)"
    project.kernel(text=text, wanted=wanted, top="timeout: 10\ndata: {x: {special: false}}")
    assert "would take too long to cross" in project.run()
    assert "verified now" not in project.run()  # steps have decided, so the result is cached


@pytest.mark.slow
def test_a_source_that_cannot_be_traced_gets_a_note(project):
    twice = "inline float twice(float a) { return 2 * a; }\n"  # only -O0 needs its definition
    project.kernel(text=twice + "{{ signature }} { if (n) " + EACH + "out[i] = twice(x[i]); }")
    assert "coverage was not measured" in project.run()


@pytest.mark.slow
def test_a_kernel_may_refuse_an_unusual_call_with_an_exception(project):
    if not shutil.which("c++"):
        pytest.skip("no C++ compiler is installed")
    refuse = 'if (n > 9000) throw std::length_error("too long");\n'
    text = "#include <stdexcept>\n{{ signature }} {\n" + refuse + DOUBLE + "\n}"
    project.kernel(text=text, source="loop.cpp.j2")
    project.run()
    assert "unreached" not in project.report()[0]


@needs_triton
@pytest.mark.slow
@pytest.mark.skipif(has_gpu(), reason="only the interpreter measures coverage")
def test_the_interpreter_reports_branches_on_values_but_not_on_constants(project):
    lines = [
        "import triton",
        "import triton.language as tl",
        "@triton.jit",
        "def double(x, out, n, BLOCK: tl.constexpr):",
        "    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)",
        "    value = 2 * tl.load(x + at, mask=at < n)",
        "    if BLOCK == 1:",
        "        value = value * 0",
        "    if n > 6000:",
        "        value = value * 1",
        "    if n < 0:",
        "        value = value * 0",
        "    tl.store(out + at, value, mask=at < n)",
    ]
    project.triton_kernel(text="\n".join(lines))
    project.run()
    assert [row["unreached"] for row in project.report()] == [["kernels/double/block.py:12"]] * 2


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "memfd_create"), reason="it needs Linux")
@pytest.mark.parametrize(("kind", "bits"), [("int32_t", 31), ("uint32_t", 32)])
def test_an_offset_that_wraps_fails_with_the_guard_to_add(project, kind, bits):
    signature = 'inputs: {x: "float32[m, n]"}\noutputs: {out: "float32[m]"}'
    body = f"for (int64_t i = 0; i < m; i++) {{ {kind} row = i * n; out[i] = x[row]; }}"
    add(project, "first", signature, "x: x[:, 0]", body)
    guard = f"guard: [numel(x) < 2 ** {bits}, numel(out) < 2 ** {bits}]"
    assert f"`{guard}`" in project.fail()
    add(project, "first", signature, "x: x[:, 0]", body, f", {guard}")
    project.run()


@pytest.mark.slow
def test_sizes_in_an_int_get_a_guard_unless_the_config_lists_more(project):
    body = "void f(const float *x, float *out, int m, int n) {\n"
    body += "for (int i = 0; i < m * n; i++) out[i] = 2 * x[i]; }"
    add(project, "legacy", MATRICES, "x: 2 * x", body, ", entry: f")
    project.kernel(text="{{ signature }} { for (int i = 0; i < n; i++) out[i] = 2 * x[i]; }")
    project.run()
    lib = project.load()
    assert lib.double(np.ones(3, np.float32)).tolist() == [2, 2, 2]
    for kernel, shape in ((lib.double, (2**31,)), (lib.legacy, (2**16, 2**15))):
        assert "127 * 2 ** 24" in refusal(kernel, shape)

    project.edit("configs/double.yaml", "reference:", "shapes: {n: 3000000000}\nreference:")
    assert "add `guard: [n < 127 * 2 ** 24]`" in project.fail()


def refusal(kernel, shape):
    try:
        untouched = np.empty(shape, np.float32)
    except MemoryError:
        pytest.skip("this machine cannot reserve 8 GiB of address space")
    with pytest.raises(KernmillError) as error:
        kernel(untouched)
    return str(error.value)


@pytest.mark.slow
def test_steps_and_not_time_limit_a_scalar_that_counts_iterations(project):
    """The reference has no loop, so only the traced copy shows the work."""
    body = EACH + "{ out[i] = x[i]; for (int k = 0; k < s; k++) if (out[i] < 0) out[i] = x[i]; }"
    add(project, "loops", with_scalar("float32", "int32 = 2"), "x, s: x", body)
    assert "would take too long" not in project.run()
    assert "verified now" not in project.run()


@pytest.mark.slow
def test_a_result_that_time_has_cut_short_has_a_note_and_is_not_cached(project):
    """A source without a branch has no traced copy."""
    body = "for (volatile int64_t k = 0; k < s; k++); " + EACH + "out[i] = x[i];"
    body = "for (int j = 0; j < 8; j++) " + body
    add(project, "spins", with_scalar("float32", "int64 = 2"), "x, s: x", body)
    for _ in range(2):
        output = project.run()
        assert "limit them in `requires`" in output and "1 verified now" in output
    project.edit("configs/spins.yaml", "reference:", "requires: s <= 1000\nreference:")
    assert "would take too long" not in project.run()
    assert "verified now" not in project.run()


@needs_triton
@pytest.mark.slow
def test_a_loop_in_one_program_is_not_interpreted_up_to_a_far_threshold(project):
    text = """
        import triton
        import triton.language as tl

        @triton.jit
        def double(x, out, n, BLOCK: tl.constexpr):
            for start in range(0, n, BLOCK):
                lanes = start + tl.arange(0, BLOCK)
                if n != 3000000:
                    tl.store(out + lanes, 2 * tl.load(x + lanes, lanes < n), lanes < n)
        """
    keys = "targets: sm_90\ntunables: {BLOCK: 32}\ngrid: [1]\n"
    project.kernel(text=text, source="block.py", keys=keys)
    assert "would take too long to cross" in project.run(env={"CUDA_VISIBLE_DEVICES": ""})
    assert "verified now" not in project.run(env={"CUDA_VISIBLE_DEVICES": ""})
