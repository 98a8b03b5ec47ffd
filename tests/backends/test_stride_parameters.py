"""How each backend passes the strides of `strided` tensors, and the guards that follow."""

import re

import numpy as np
import pytest

from kernmill.backends.descriptors import describe_descriptor, descriptor_guards
from kernmill.backends.parameters import parameter_names
from kernmill.errors import BuildError
from kernmill.model.variants import expand
from kernmill.select.candidates import describe
from kernmill.select.generality import fallbacks
from kernmill_runtime.expressions import Layout, parse
from needs import needs_triton
from sample_config import read
from support import NO_GPU

CONFIG = """\
inputs: {x: {type: "float32[ROWS, n]", strided: true}}
outputs: {out: "float32[ROWS, n]"}
reference: reference.py:double
implementations:
"""
LOOP = """\
void twice(const float *x, float *out, long m, long n, int row, int column) {
    for (int i = 0; i < m; i++)
        for (int j = 0; j < n; j++)
            out[i * n + j] = 2 * x[i * row + j * column];
}
"""
ROWS = """\
import triton
import triton.language as tl


@triton.jit
def twice(x, out, n, x_stride0, x_stride1):
    row, lanes = tl.program_id(0), tl.arange(0, 64)
    value = tl.load(x + row * x_stride0 + lanes * x_stride1, lanes < n)
    tl.store(out + row * n + lanes, 2 * value, lanes < n)
"""


def config(*implementations, rows="m"):
    listed = (f"  own{n}: {{{keys}}}\n" for n, keys in enumerate(implementations))
    return CONFIG.replace("ROWS", rows) + "".join(listed)


def in_c(call=None, more=""):
    return f"backend: c, source: loop.c{more}" + (f", call: {call}" if call else "")


def build(project, keys, source, text, rows="m"):
    project.write("configs/twice.yaml", config(keys, rows=rows))
    project.write(f"kernels/{source}", text)
    project.write("kernels/reference.py", "def double(x):\n    return 2 * x\n")
    project.run(env=NO_GPU)
    return {each["id"]: each["guards"] for each in project.shipped("twice")}


def takes(guards, shape, strides):
    scope = {"m": shape[0], "n": shape[1], "out": Layout(shape)}
    return all(parse(guard)(scope | {"x": Layout(shape, strides=strides)}) for guard in guards)


def test_strides_have_names_in_the_signature():
    call = '[x, "stride(x, -1)", "int32(leading_size(x, 1))", "stride(out, 0)"]'
    default, given = expand(read(config(in_c(), in_c(call), rows="*m")))
    assert parameter_names(default) == ["x", "out", "m", "n", "x_stride0", "x_stride1"]
    assert parameter_names(given) == ["x", "x_stride1", "x_leading_size1", "arg3"]
    with pytest.raises(BuildError, match=r"x_stride0 is the parameter for stride\(x, 0\)"):
        parameter_names(expand(read(config(in_c(), rows="x_stride0")))[0])


def test_leading_axes_must_merge_into_as_many_as_a_variant_reads():
    calls = [None, *(f'[x, out, "leading_stride(x, {axis})"]' for axis in range(3))]
    candidates = describe(expand(read(config(*map(in_c, calls), rows="*m"))), {})
    merged = ["leading_size(x, 1) == 1"]
    assert [c.limits for c in candidates] == [merged, merged, ["leading_size(x, 2) == 1"], []]
    assert fallbacks(candidates, lambda each: each.id) == candidates[-1:]


@pytest.mark.slow
@pytest.mark.parametrize("cast", ["", "int32"])
def test_a_narrow_stride_limits_what_a_view_may_span(project, cast):
    call = f'[x, out, m, n, "{cast}(stride(x, 0))", "{cast}(stride(x, 1))"]'
    (guards,) = build(project, in_c(call), "loop.c", LOOP).values()
    assert takes(guards, (3, 4), (-(2**29), 1))
    assert not takes(guards, (3, 4), (2**30, 1)) and not takes(guards, (3, 4), (-(2**30), 1))
    view = np.arange(60, dtype="float32").reshape(6, 10)[::-2, 1::3]
    twice = project.load().twice
    assert twice.explain(view).copied == () and np.array_equal(twice(view), 2 * view)


@pytest.mark.slow
def test_a_stride_that_is_only_tested_limits_nothing(project):
    call = '[x, out, "int32(m if stride(x, 0) else m)", n, "stride(x, 0)", "stride(x, 1)"]'
    (guards,) = build(project, in_c(call), "loop.c", LOOP.replace("int ", "long ")).values()
    assert takes(guards, (3, 4), (2**40, 1))


@pytest.mark.slow
@needs_triton
def test_triton_gets_hints_for_strides_under_guards(project):
    keys = "backend: triton, source: rows.py, targets: sm_90, grid: m, guard: n <= 64"
    guards = build(project, keys, "rows.py", ROWS, "*m")
    hinted, unhinted = guards["own0-sm_90"], guards["own0-sm_90-unhinted"]
    assert "leading_size(x, 1) == 1" in hinted and "leading_size(x, 1) == 1" in unhinted
    assert takes(hinted, (3, 8), (12, 1)) and takes(hinted, (3, 8), (0, 1))
    for strides in (9, 1), (16, 2), (1, 3):
        assert not takes(hinted, (3, 8), strides) and takes(unhinted, (3, 8), strides)
    assert not takes(unhinted, (3, 8), (2**30, 1))
    assert not takes(unhinted, (2**28, 8), (0, 1))


def descriptor(keys, tensor="x"):
    described = f"descriptors: {{tiles: {{tensor: {tensor}, {keys}}}}}"
    own = f"backend: cuda, source: k.cu, targets: sm_90, grid: 1, block: 1, {described}"
    (variant,) = expand(read(config(own)))
    (spec,) = variant.implementation.backend_options.descriptors
    return describe_descriptor(spec, variant), descriptor_guards(variant)


def test_a_descriptor_has_the_real_strides_within_the_drivers_rules():
    described, guards = descriptor("block: [8, 8]")
    (stride,) = map(parse, described["strides"])
    assert stride({"m": 3, "x": Layout((3, 5), strides=(12, 1))}) == 12
    assert stride({"m": 1, "x": Layout((1, 5))}) % 4 == 0
    for shape, strides in ((3, 5), (12, 1)), ((3, 5), (0, 1)), ((1, 5), (5, 1)):
        assert takes(guards, shape, strides)
    for strides in (6, 1), (-8, 1), (16, 2), (2**38, 1):
        assert not takes(guards, (3, 5), strides)


def test_a_descriptors_own_view_stays_inside_its_tensor():
    view = 'block: [1, 8, 8], shape: [{}, 2, n], strides: ["2 * stride(x, 0)", "stride(x, 0)", 1]'
    assert takes(descriptor(view.format("m // 2"))[1], (5, 8), (12, 1))
    assert not takes(descriptor(view.format('"cdiv(m, 2)"'))[1], (5, 8), (12, 1))
    for keys, cause in [
        ("block: 8, shape: m * n", "x is strided, so a descriptor with `shape` needs `strides`"),
        ("block: [8, 8], strides: [n, 1]", "`strides` needs `shape`"),
        ("block: 8, shape: n, strides: [n, 1]", "strides needs one for each of 1 axes"),
    ]:
        with pytest.raises(BuildError, match=re.escape(cause)):
            descriptor(keys)
