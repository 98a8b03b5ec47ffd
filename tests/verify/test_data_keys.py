"""The config's `data` and `tolerance`, and the messages that suggest them."""

import re
import zipfile

import numpy as np
import pytest

import kernmill
from kernmill.errors import BuildError
from numpy_kernels import Model
from sample_config import read
from temp_project import DOUBLE_C

PAIR = """\
inputs: {x: "float32[n]", y: "float32[n]"}
outputs: {total: "float32[n]", half: "int32[n]"}
reference: pair.py:reference
implementations: {k: {backend: c, source: pair.c.j2}}
"""


@pytest.mark.parametrize(
    ("key", "cause"),
    [
        ("data: pair.py", "write the data as `file.py:function`"),
        ("data: lost.py:f", "does not exist"),
        ("data: [x]", "mapping"),
        ("tolerance: {totl: {rtol: 1}}", "did you mean total"),
        ("tolerance: {x: {rtol: 1}}", "x"),
        ("tolerance: {total: 0.1}", "write `total: {rtol"),
        ("tolerance: {total: {}}", "give total an rtol or an atol"),
        ("tolerance: {total: {rtol: -1}}", "rtol"),
        ("tolerance: {total: {atol: 1}, rtol: 1}", "rtol stands beside outputs"),
    ],
)
def test_errors_name_their_line(key, cause):
    with pytest.raises(BuildError, match=f"^configs/k.yaml:5: .*{re.escape(cause)}"):
        read(PAIR + key)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "float8_e4m3fn", "int8", "uint64"])
def test_rules_limit_every_kind_of_data(dtype, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = (
        f"inputs: {{x: '{dtype}[n]', y: '{dtype}[n]', z: '{dtype}[n]', free: 'float32[n]'}}\n"
        "outputs: {out: bool}\n"
        "data: {x: {range: [2, 7]}, y: positive, z: {special: false}}"
    )
    model = Model(tmp_path, config, "lambda x, y, z, free: (x == x[0]).all() & (y == y[0]).all()")
    kinds = set()
    for test in model.tests():
        given = {name: a.astype(float) for name, a in model.reference.inputs(test).items()}
        assert ((given["x"] >= 2) & (given["x"] < 7) & (given["y"] > 0)).all(), test.case
        assert np.isfinite([given["y"], given["z"]]).all(), test.case
        kinds |= {"special"} if not np.isfinite(given["free"]).all() else set()
        kinds |= {"outlier"} if test.case.outlier else set()
    assert kinds == {"special", "outlier"}


def write_pair(project, total, half, key):
    body = f"for (int64_t i = 0; i < n; i++) total[i] = {total}, half[i] = {half};"
    project.write("kernels/pair.c.j2", "{{ signature }} { " + body + " }")
    project.write("kernels/pair.py", "def reference(x, y):\n    return x + y, (x > y) * 4\n")
    project.write("configs/pair.yaml", PAIR + key)


@pytest.mark.slow
def test_one_generator_for_all_inputs(project):
    write_pair(project, "3 * x[i]", "4 * (x[i] < 0)", "data: made.py:draw\nshapes: {n: 99}")
    source = "def draw(rng, n):\n    x = rng.normal(size=n)\n    return {'x': x, 'y': 2 * x}\n"
    project.write("kernels/made.py", source)
    project.run("tune")
    project.run("pack")
    with zipfile.ZipFile(project / "generated/kit.pyz") as kit:
        assert any(name.endswith("kernels/made.py") for name in kit.namelist())
    for old, new, message in [
        ("2 * x", "3 * x", "elements of total are wrong"),
        ("'y'", "'yy'", "returned yy, which is no tensor among the inputs and updates"),
        ("{'x': x, 'y': 2 * x}", "x, x", "must return a mapping"),
    ]:
        project.write("kernels/made.py", source.replace(old, new))
        assert message in project.fail()


@pytest.mark.slow
def test_a_tolerance_applies_to_its_output_alone(project):
    inexact = "(x[i] + y[i]) * 1.001f", "4 * (x[i] > y[i]) + 1"
    write_pair(project, *inexact, "tolerance: {total: {rtol: 0.002}}")
    assert "elements of half are wrong" in project.fail()
    write_pair(project, *inexact, "tolerance: {half: {atol: 1}}")
    assert "elements of total are wrong" in project.fail()
    write_pair(project, *inexact, "tolerance: {total: {rtol: 0.002}, half: {atol: 1}}")
    project.run()


@pytest.mark.slow
def test_the_suggested_keys_make_the_kernel_pass(project):
    """The error grows with n, so the first case that fails does not show how large it gets."""
    text = DOUBLE_C.replace("2 * x[i]", "x[i] > 0 ? x[i] * (n > 200 ? 1.01f : 1.0001f) : 0")
    project.kernel(text=text, wanted="x.clip(0)")
    keys = re.findall(r"add `(.*)`", project.fail())
    assert [key.partition(":")[0] for key in keys] == ["data", "tolerance"]
    project.kernel(text=text, wanted="x.clip(0)", top="\n".join(keys))
    project.run()


@pytest.mark.slow
def test_a_reference_that_nothing_moves_is_reported(project):
    project.kernel(text=DOUBLE_C.replace("2 * x[i]", "0"), wanted="1.0 * (x == 12345)")
    assert re.search("the check is weak: .* for out .* add `data: ", project.run())


@pytest.mark.slow
def test_the_python_api_takes_a_function_as_data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = {
        "inputs": {"x": "float32[n]"},
        "outputs": {"out": "float32[n]"},
        "reference": "lambda x: abs(x)",
        "tolerance": {"out": {"rtol": 1e-6}},
        "implementations": {"k": {"backend": "c", "source": DOUBLE_C.replace("2 * ", "")}},
    }
    for data in (lambda rng, n: {"x": rng.random(n)}, "lambda rng, n: {'x': rng.random(n)}"):
        library = kernmill.build(config | {"data": data}, name="copy")
        assert library.copy(np.ones(2, np.float32)).tolist() == [1, 1]
