"""Formulas, built and called. With an H100, their Triton kernels run on it."""

import json
import random
import re

import numpy as np
import pytest

import kernmill
from amd import ROUNDS
from formula_configs import TRITON, C, elementwise, write
from kernmill.errors import BuildError
from kernmill.formula.checking import check
from kernmill.formula.implementation import implementation
from kernmill.formula.ops import (
    Accumulate,
    Accumulator,
    Arithmetic,
    Constant,
    End,
    Loop,
    Program,
    Scalar,
    Store,
    Tensor,
)
from needs import has_gpu, needs_clang, needs_triton
from random_formulas import agrees, draw, in_numpy, needs_numpy_2, random_formula
from support import CHECKOUT, STRICT, run_python

MATRIX = "float32[m, n]"


def evidence(project):
    return {row["evidence"] for row in project.report() if row["status"] != "rejected"}


@needs_numpy_2
@pytest.mark.parametrize("count", [2, pytest.param(12 * ROUNDS, marks=pytest.mark.slow)])
def test_random_formulas_in_c(project, count):
    rng, sizes = random.Random(1), {"b": 2, "m": 37, "n": 70, "k": 19}
    configs = [random_formula(rng) for _ in range(count)]
    for number, config in enumerate(configs):
        write(project, f"f{number}", **config)
    project.run()
    assert evidence(project) == {"device"}
    for number, config in enumerate(configs):
        declared = config["inputs"] | config["updates"]
        given = {name: draw(rng, text, sizes) for name, text in declared.items()}
        wanted = in_numpy(config["formula"], sizes | {k: v.copy() for k, v in given.items()})
        outputs = {name: draw(rng, text, sizes) for name, text in config["outputs"].items()}
        project.load()[f"f{number}"](**given, **outputs)
        got = outputs | {name: given[name] for name in config["updates"]}
        assert all(agrees(got[name], wanted[name]) for name in got), config


@pytest.mark.slow
@needs_triton
@needs_numpy_2
def test_random_formulas_in_triton(project):
    """Small blocks make the loops turn, and one tiling of rows keeps this quick."""
    rng, tunables = random.Random(2), {"ROWS": 4, "COLUMNS": 32, "HOLD": 0, "num_warps": 4}
    for number in range(4 * ROUNDS):
        own = TRITON | {
            "tunables": tunables,
            "constraints": f"SPLIT {'<' if number % 2 else '!='} 1",
        }
        write(project, f"f{number}", implementations={"gpu": own}, **random_formula(rng))
    project.run()
    assert evidence(project) == {"device" if has_gpu() else "interpreted"}


@pytest.mark.slow
@needs_triton
def test_the_guides_config(project):
    config = re.search(r"(?s)```yaml\n(.*?)```", (CHECKOUT / "docs/formulas.md").read_text())[1]
    project.write("configs/norm.yaml", config.replace("[float32, float16]", "float16"))
    project.run()
    assert evidence(project) == {"device", "device" if has_gpu() else "interpreted"}
    held = next(row for row in project.report() if row["tunables"].get("HOLD") and row["hinted"])
    shown = project.run("show", f"norm/{held['id']}")
    assert "accumulator add" in shown and "@triton.jit" in shown and "range(0, n" not in shown
    assert shown.count("tl.load(x ") == 1
    listed = project.run("show", f"norm/{held['id']}", "as=ops")
    assert "loop j from 0 to n, COLUMNS lanes, once" in listed and "triton" not in listed


@pytest.mark.slow
@needs_triton
def test_products_casts_and_a_grid_as_machine_code(project):
    """The emulator runs what Triton made of them, bfloat16 included."""
    gpu = TRITON | {"targets": "gfx942", "tunables": {"BM": 32, "BN": 32, "BK": 16}}
    inputs = {"a": "bfloat16[m, k]", "b": "bfloat16[n, k]", "bias": "float32[n]"}
    write(project, "linear", "out = tanh(a @ b.T + bias)", inputs, {"out": MATRIX}, {"gpu": gpu})
    gpu |= {"tunables": {"BLOCK": 256, "WIDE": 1}, "grid": 2}
    outputs = {"out": "int8[m, n]"}
    write(project, "steps", "out = rint(x / 0.3) // -2", {"x": MATRIX}, outputs, {"gpu": gpu})
    project.run()
    assert evidence(project) == {"emulated"}
    (source, _) = (project / "generated/linear").glob("*/formula.py")
    assert "tl.dot(a_il, b_jl, total)" in source.read_text()


def built(project, formula, inputs, outputs, **keys):
    write(project, "f", formula, inputs, outputs, **keys)
    project.run()
    return project.load().f


@pytest.mark.slow
def test_numpys_corners(project):
    names = ("quotient", "rest", "shifted", "power")
    outputs = dict.fromkeys(names, "int32[n]") | {"larger": "float32[n]", "top": "float32"}
    outputs |= {"floored": "float32[n]", "wrapped": "int8[n]"}
    formula = """
        quotient, rest, shifted, power = a // b, a % b, a >> b, a ** b
        larger = maximum(x, 0)
        top = max(x)
        floored = x // -2 + x % -2
        wrapped = int8(a) * 100
    """
    inputs = {"a": "int32[n]", "b": "int32[n]", "x": "float32[n]"}
    a, b = np.array([[-7, 7, -7, 5, -(2**31), -1], [2, -2, -2, 0, -1, 33]], "int32")
    x = np.array([-3, np.nan, 3, -0.5, 5, 4], "float32")
    got = dict(zip(outputs, built(project, formula, inputs, outputs)(a, b, x), strict=True))
    assert got["quotient"].tolist() == [-4, -4, 3, 0, -(2**31), -1]
    assert got["rest"].tolist() == [1, -1, -1, 0, 0, 32]
    assert got["shifted"].tolist() == [-2, 0, -1, 5, -1, -1]
    assert got["power"].tolist() == [49, 0, 0, 1, 0, -1]
    assert got["wrapped"].tolist() == [68, -68, 68, -12, 0, -100]
    np.testing.assert_array_equal(got["larger"], [0, np.nan, 3, 0, 5, 4])
    np.testing.assert_array_equal(got["floored"], [0, np.nan, -3, -0.5, -4, -2])
    assert np.isnan(got["top"])


@pytest.mark.slow
def test_options_layouts_scalars_and_names_that_c_has_taken(project):
    inputs = {"x": {"type": "T[m, n]", "transposable": True}, "bias": "T[n]?", "skip": "int32 = 0"}
    formula = """
        double = x + bias if has_bias else x
        if act == "relu":
            double = maximum(double, 0)
        exp_f32 = double[skip:] * 2
        out = exp_f32 + exp_f32 / n
    """
    keys = {"types": {"T": "float16"}, "options": {"act": ["none", "relu"]}}
    kernel = built(project, formula, inputs, {"out": "T[m - skip, n]"}, **keys)
    x, bias = np.arange(-6, 6, dtype="float16").reshape(4, 3).T, np.ones(4, "float16")
    assert np.array_equal(kernel(x), 2.5 * x)
    assert np.array_equal(kernel(x, bias, 1, act="relu"), 2.5 * np.maximum(x + 1, 0)[1:])
    with pytest.raises(ValueError, match="skip"):
        kernel(x, skip=-1)


@pytest.mark.slow
def test_formulas_that_overflow_or_cancel_as_numpys_would(project):
    for name, formula in {
        "softplus": "out = log(1 + exp(x))",
        "naive": "out = exp(x) / sum(exp(x), axis=1, keepdims=True)",
        "variance": "out[...] = (mean(x * x, axis=1) - mean(x, axis=1) ** 2)[:, None]",
        "corrected": "out = x / (1 - beta ** 3)",
        "halved": "out = x - float16(x * 0.1)",
        "phase": "out = (exp(x) + pi) % (2 * pi) - pi",
        "fixed": "out = floor(exp(clip(x, -9, 9)) * 1000) + int32(sum(x, 1, True) * 256)",
        "distance": "s = sum(x * x, 1)\nd = sqrt(maximum(s[:, None] + s - 2 * (x @ x.T), 0))\n"
        "out[...] = min(d, 1, True)",
        "sized": "out = x / n ** 5 + x * 2 ** -m + x * ((n > 1) + (n > 2))",
    }.items():
        inputs = {"x": MATRIX, "beta": "float32 = 0.999"}
        write(project, name, formula, inputs, {"out": {"type": MATRIX, "in_place": "x"}})
    project.run()
    assert evidence(project) == {"device"}


@pytest.mark.slow
def test_a_formula_is_a_reference_that_can_fail(project):
    keys = {"implementations": {"own": {"backend": "c", "source": "loop.c.j2"}}}
    body = "{{ signature }} { for (int64_t i = 0; i < n; i++) out[i] = x[i] * x[i] * 1.0001f; }"
    project.write("kernels/loop.c.j2", body)
    write(project, "f", "out = x ** 2", {"x": "float32[n]"}, {"out": "float32[n]"}, **keys)
    assert "are wrong" in project.fail()
    project.edit("kernels/loop.c.j2", "1.0001f", "1")
    project.run()
    project.write("kernels/cube.py", "def cube(x):\n    return x ** 3\n")
    write(
        project,
        "f",
        "out = x ** 2",
        {"x": "float32[n]"},
        {"out": "float32[n]"},
        reference="cube.py:cube",
    )
    assert "are wrong" in project.fail()


@pytest.mark.slow
def test_an_integer_is_excused_only_by_a_rounding(project):
    keys = {"implementations": {"own": {"backend": "c", "source": "loop.c.j2"}}}
    for name, formula, term in (
        ("tie", "x >= 0", "x[i] > 0"),
        ("off", "int32(x * 10)", "x[i] * 10 + (i == 5)"),
        (
            "near",
            "int32(exp(clip(x, -9, 9)) * 99999)",
            "__builtin_exp(x[i] > 9 ? 9 : x[i] < -9 ? -9 : x[i]) * 99999",
        ),
    ):
        body = f"{{{{ signature }}}} {{ for (int64_t i = 0; i < n; i++) out[i] = {term}; }}"
        project.write(f"kernels/{name}.c.j2", body)
        keys["implementations"]["own"]["source"] = f"{name}.c.j2"
        write(project, name, f"out = {formula}", {"x": "float32[n]"}, {"out": "int32[n]"}, **keys)
    project.fail()
    assert {r["kernel"]: r["status"] for r in project.report()} == {
        "tie": "failed",
        "off": "failed",
        "near": "ok",
    }


@pytest.mark.slow
def test_an_integer_made_of_a_sum_that_cancels_is_no_false_alarm(project):
    x, y = {"x": "float32[m, k]"}, {"y": "float32[k, n]"}
    write(project, "fixed", "out = sum(x, axis=1) * 65536", x, {"out": "int32[m]"})
    write(project, "product", "out = rint(x @ y * 1000)", x | y, {"out": "int32[m, n]"})
    project.run()
    assert {row["status"] for row in project.report()} == {"ok"}


@pytest.mark.slow
@needs_triton
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_remainder_needs_no_more_of_the_gpu_than_nvidias_has(dtype, tmp_path):
    """There, a % b is a - trunc(a / b) * b in one rounding. The interpreter's own is exact."""
    (tmp_path / "kernel.py").write_text(
        implementation(elementwise("remainder", dtype, 2), "triton")["source"]
    )
    script = """
        import runpy, sys, fractions, numpy as np, triton.language as tl
        from triton.runtime import interpreter
        from kernmill.backends.emulation import Extent
        from kernmill.backends.triton.interpreter import _as_tensor, run_programs

        def nvidias(a, b):
            if not np.isfinite(a / b) or np.isinf(b):
                return a if np.isinf(b) else a * np.nan
            whole = fractions.Fraction(float(np.trunc(a / b))) * fractions.Fraction(float(b))
            return float(fractions.Fraction(float(a)) - whole)

        def frem(builder, a, b):
            values = [nvidias(*pair) for pair in zip(a.data, b.data)]
            return interpreter.TensorHandle(np.array(values, a.data.dtype), a.dtype.scalar)

        builder, rng, dtype = interpreter.InterpreterBuilder, np.random.default_rng(0), sys.argv[2]
        builder.create_frem = frem
        reach = np.repeat([2, 9, np.log10(np.finfo(dtype).max) - 1], 48)
        x, y = (rng.normal(size=(2, 144)) * 10 ** rng.uniform(-reach, reach)).astype(dtype)
        y[:] = rng.permuted(y.reshape(3, -1), axis=1).reshape(-1)
        out = np.empty_like(x)
        pointers = (_as_tensor(dtype, each.ctypes.data, True) for each in (x, y, out))
        tensors = [Extent("", each.ctypes.data, each.nbytes, True) for each in (x, y, out)]
        run = runpy.run_path(sys.argv[1])["run"]
        run_programs(lambda: run(*pointers, _as_tensor("int32", 144)), (1, 1, 1), tensors)
        np.testing.assert_array_equal(out, x % y)
    """
    run_python(script, tmp_path / "kernel.py", dtype, env={"TRITON_INTERPRET": "1"})


@pytest.mark.slow
@needs_clang
def test_clang_has_no_warning(project):
    outputs = {"out": "float16[m]", "small": "float8_e4m3fn[m, n]"}
    write(project, "f", "out = max(x % 3, 1); small = x * 100", {"x": MATRIX}, outputs)
    project.run(env=STRICT | {"CC": "clang"})


@pytest.mark.slow
def test_it_goes_down_the_whole_chain(project):
    keys = {"shapes": [{"m": 64, "n": 4}, {"m": 16, "n": 900}]}
    write(
        project,
        "f",
        "out = x - max(x, axis=1, keepdims=True)",
        {"x": MATRIX},
        {"out": MATRIX},
        **keys,
    )
    assert project.work() == (3, 3)
    project.edit("configs/f.yaml", "True)", "True)  # so")
    assert project.work() == (0, 0)
    explain = project.load().f.explain
    assert "ACROSS1" in explain(np.ones((64, 4), "f")).variant
    assert "SPLIT2" in explain(np.ones((1, 99999), "f")).variant
    project.run("tune")
    assert project.load().f.explain(np.ones((16, 900), "f")).tuned_on
    project.edit("configs/f.yaml", "max", "min")
    assert "stale" in project.run()
    x = np.arange(6, dtype="f").reshape(2, 3)
    assert project.load().f(x).tolist() == [[0, 1, 2]] * 2


@pytest.mark.slow
def test_the_number_of_threads_changes_no_bit(project):
    built(
        project,
        "out = sum(x * x); column = sum(x, 0)",
        {"x": MATRIX},
        {"out": "float32", "column": "float32[n]"},
    )
    script = """
        import sys, numpy as np, kernmill_runtime
        x = np.random.default_rng(0).standard_normal((3000, 500), "f")
        print([each.tobytes() for each in kernmill_runtime.load(sys.argv[1]).f(x)])
    """
    runs = (
        run_python(script, project / "generated/bundle", env={"OMP_NUM_THREADS": n}) for n in "13"
    )
    assert len({each.stdout for each in runs}) == 1


def test_every_float16_converts_as_in_numpy(project):
    outputs = {"wide": "float32[n]", "narrow": "float16[n]"}
    kernel = built(project, "wide = x; narrow = y", {"x": "float16[n]", "y": "float32[n]"}, outputs)
    x = np.arange(1 << 16, dtype="uint16").view("float16")
    with np.errstate(all="ignore"):
        halfway = (x.astype("float32") + np.roll(x, -1)) / 2
        for y in (halfway, np.nextafter(halfway, np.float32(0)), halfway * 1.7):
            wide, narrow = kernel(x, y)
            np.testing.assert_array_equal(wide, x.astype("float32"))
            np.testing.assert_array_equal(narrow, y.astype("float16"))


@pytest.mark.slow
@pytest.mark.parametrize(("page", "wanted"), [("README.md", 1), ("docs/formulas.md", 100)])
def test_the_examples(page, wanted, project):
    blocks = re.findall(r"(?s)```python\n(.*?)```", (CHECKOUT / page).read_text())
    (example,) = (each for each in blocks if "kernmill.build(" in each)
    script = project.write("example.py", f"{example}assert np.allclose(out, {wanted})\n")
    run_python("import runpy, sys; runpy.run_path(sys.argv[1])", script, env=project.env)


@pytest.mark.slow
@needs_triton
def test_another_front_end_gets_triton_too(project, monkeypatch):
    monkeypatch.setenv("KERNMILL_CACHE", str(project.cache))
    own = implementation(elementwise("tanh", "float64"), "triton") | {"targets": "sm_90"}
    config = {"inputs": {"x": "float64[n]"}, "outputs": {"out": "float64[n]"}}
    config["implementations"] = {"gpu": own}
    kernmill.build(config | {"formula": "out = tanh(x)"}, folder=project.root)
    with pytest.raises(kernmill.BuildFailedError, match="are wrong"):
        kernmill.build(config | {"formula": "out = erf(x)"}, folder=project.root)


ONE = Constant("one", "float32", 1)
TOTAL = Accumulator("total", "float32", "add")


@pytest.mark.parametrize(
    ("ops", "cause"),
    [
        ([Store("x", "0", "one")], "one is not defined"),
        ([Loop("i", "n"), ONE, End(), Store("x", "0", "one")], "one is not defined"),
        ([ONE, ONE], "defined twice"),
        ([Loop("i", "n")], "has no end"),
        ([ONE, Store("x", "n; exit(1)", "one")], "is no index"),
        ([Constant("one", "int8", 300)], "it is no int8"),
        ([Constant("one", "int8", 1), Store("x", "0", "one")], "no tensor of int8"),
        ([ONE, Arithmetic("y", "float32", "invert", ["one"])], "does not take float32"),
        ([ONE, Arithmetic("y", "float32", "less", ["one", "one"])], "its result is bool"),
        ([ONE, Loop("i", "n", parallel=True), End()], "parallel loops come first"),
        ([Loop("i", "n", parallel=True), End(), ONE], "put a barrier first"),
        (
            [TOTAL, Loop("i", "n"), ONE, Accumulate("total", "one"), Store("x", "i", "total")],
            "no value until",
        ),
        ([TOTAL], "never fed"),
        (
            [TOTAL, Loop("i", "n", lanes="L"), ONE, Accumulate("total", "one"), End()],
            "power of two",
        ),
    ],
)
def test_a_list_that_is_wrong(ops, cause):
    with pytest.raises(BuildError, match=cause):
        check(Program([Tensor("x", "float32"), Scalar("n")], ops, {"L": 6}))


def test_the_schema_takes_a_formula(project):
    jsonschema = pytest.importorskip("jsonschema")
    schema = json.loads((project / "kernmill.schema.json").read_text())
    config = {"outputs": {"out": "float32"}, "formula": "out = 1", "implementations": {"cpu": C}}
    jsonschema.validate(config, schema)
    config["reference"] = config.pop("formula")
    with pytest.raises(jsonschema.ValidationError, match="source"):
        jsonschema.validate(config, schema)
