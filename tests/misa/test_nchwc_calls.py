"""What surrounds an NCHWc kernel: its signature, reference and problems, and the commands."""

import itertools
import shlex

import numpy as np
import pytest

import sample_config
from convolutions import tensors_of
from fma_tilings import VECTORS
from kernmill.misa.backend import call_for, program_of
from kernmill.misa.commands.lists import c_row
from kernmill.misa.config.signature import convolution_signature
from kernmill.misa.generator.problems import ConvProblem, problems
from kernmill.misa.generator.reference import convolve
from kernmill.misa.generator.tunables import VECTOR_LAYOUTS
from kernmill.model.variants import expand
from kernmill_runtime import ArgumentValueError
from kernmill_runtime.expressions import parse
from needs import needs_zig
from random_tilings import PLAIN, misa_text

PROBLEM = ConvProblem(2, 6, 7, 8, 36, 3, 2, 2, 1, 1, 0, 1, 2, groups=3, vector_c=4)
BOTH = VECTORS | {"tensor_layout": list(VECTOR_LAYOUTS)}
FILES = [*([layout] for layout in VECTOR_LAYOUTS), VECTOR_LAYOUTS]


def variants(*sections):
    return list(expand(sample_config.read(misa_text("gfx90a", sections), "config")))


def in_vectors(nchw, vector_c):
    """One element at a time, by the layout's definition."""
    n, channels, height, width = nchw.shape
    result = np.zeros((n, channels // vector_c, height, width, vector_c))
    for i, c, y, x in np.ndindex(nchw.shape):
        result[i, c // vector_c, y, x, c % vector_c] = nchw[i, c, y, x]
    return result


@pytest.mark.parametrize("layout", VECTOR_LAYOUTS)
def test_the_reference_is_that_of_nchw_in_another_order(layout):
    plain, v, kg = tensors_of("fwd", "nchw", PROBLEM), PROBLEM.vector_c, PROBLEM.sizes["kg"]
    weight = in_vectors(plain["weight"], v)
    if layout == "nchwc_cyxkc":
        weight = np.zeros((PROBLEM.groups * PROBLEM.cg // v, PROBLEM.r, PROBLEM.s, kg, v))
        for k, c, y, x in np.ndindex(plain["weight"].shape):
            row = (k // kg * PROBLEM.cg + c) // v
            weight[row, y, x, k % kg, c % v] = plain["weight"][k, c, y, x]
    wanted = in_vectors(convolve("fwd", "nchw", PROBLEM, plain["x"], plain["weight"]), v)
    found = convolve("fwd", layout, PROBLEM, in_vectors(plain["x"], v), weight)
    assert np.array_equal(found, wanted)


def bind(layouts, layout, **shapes):
    signature = convolution_signature(["fwd"], layouts).given(
        {"direction": "fwd", "layout": layout}
    )
    scalars = {"stride": 2, "padding": 1, "dilation": 1, "groups": 3}
    scalars |= {"stride_w": 1, "padding_w": 0, "dilation_w": 2}
    signature.check_requires(scope := signature.bind(shapes, scalars))
    return scope


@pytest.mark.parametrize(
    ("layouts", "layout"), [(layouts, layout) for layouts in FILES for layout in layouts]
)
def test_the_inputs_give_every_size_and_must_agree(layouts, layout):
    x, weight, y = (each.shape for each in tensors_of("fwd", layout, PROBLEM).values())
    scope = bind(layouts, layout, x=x, weight=weight)
    assert scope["out"].shape == y
    names = "batch", "h", "w", "c", "cg", "k", "kg", "r", "s", "ho", "wo", "vector_c"
    assert [scope[name] for name in names] == [PROBLEM.sizes[name] for name in names]
    filters = 3 if layout == "nchwc_cyxkc" else 0
    for name, axis in (("x", 1), ("x", 4), ("weight", 4), ("weight", filters)):
        shapes = {"x": list(x), "weight": list(weight)}
        shapes[name][axis] += 3
        with pytest.raises(ArgumentValueError):
            bind(layouts, layout, **{key: tuple(shape) for key, shape in shapes.items()})


def test_the_problems_meet_the_guards_and_span_several_blocks():
    for variant in variants(BOTH):
        program = program_of(variant)
        found = problems(program, is_full=True)
        assert all(parse(g)(each.sizes) for g, each in itertools.product(program.guards, found))
        assert max(each.sizes["kg"] for each in found[:5]) > VECTORS["gemm_m_per_block"]
        assert max(each.cg * each.r * each.s for each in found[:5]) > 4 * 32
        assert call_for(variant, found[1])["x_4"] == 8


def test_nchwc_cannot_share_a_kernel_with_four_axes():
    plain, vectors = map(program_of, variants(PLAIN, VECTORS))
    assert not isinstance(plain, str) and "needs a config without NCHW and NHWC" in vectors


def test_a_row_without_mfma_has_misas_shorter_form():
    (variant,) = variants(VECTORS | {"tensor_layout": "NCHWC"})
    row = c_row(variant.tunables, program_of(variant)).replace(" ", "")
    head = '{"fwd","nchwc_cyxkc",miopenHalfx8,0,1,64,64,32,8,8,2,2,1,2,8,'
    assert row == head + "{1,1,1,8},{1,4,1,64},{1,1,1,8},{1,4,1,64}},\n"


@pytest.mark.slow
@needs_zig
def test_the_driver_runs_int4_in_both_orders_and_both_stored_types(project):
    sections = [BOTH | {"precision": "int4", "narrow_output": each} for each in (0, 1)]
    project.write("v.config", misa_text("gfx90a", sections))
    project.run("misa", "v.config", "--no-verify", program="kernmill")
    options = {"program": "kernmill", "env": {"IGEMM_HSACO": "out"}}
    flags = shlex.split("--config v.config -n 2 -c 32 -H 5 -W 6 -k 48 -g 2 -p 1 -F 1")
    output = project.run("convint4x8", *flags, "-f", "CHWNC", **options)
    assert output.count("_nchwc_cyxkc_int4x8_") == 2 and "2 passed" in output
    output = project.run("convint4", *flags, **options)
    assert output.count("_nchwc_kcyxc_int4x8_") == 2 and "2 passed" in output
    output = project.run("convint4x8", *flags, "-c", "24", succeeds=False, **options)
    assert output.count("not applicable") == 2
    output = project.run("convint4x16", *flags, succeeds=False, **options)
    assert "fwd for `convint4x8 --fil_layout CHWNC`" in output
    name = "igemm_fwd_gtcn2_nchwc_kcyxc_int4x8_bx0_ex1_bt64x64x32_lt8x8_lw2x2_lr1x2"
    options["env"]["IGEMM_RUN_ONLY_KERNEL"] = f"{name}_ta1x1x1x8_1x4x1x64_tb1x1x1x8_1x4x1x64"
    assert "2 passed" in project.run("convint4x8", *flags, **options)
