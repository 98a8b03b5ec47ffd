"""The generated convolutions, built and run in the emulator."""

import itertools
import math
import random
import re

import numpy as np
import pytest

from amd import ARCHITECTURES, ROUNDS, launch, link
from convolutions import tensors_of
from kernmill.emulator.errors import KernelFaultError
from kernmill.misa.backend import assembly
from kernmill.misa.generator.arithmetic import magic_number
from kernmill.misa.generator.problems import ConvProblem, problems
from kernmill.misa.generator.program import generate
from kernmill.misa.generator.reference import convolve
from kernmill.misa.generator.tensors import ROLES, shape_of
from kernmill.misa.generator.tiling import tile
from kernmill.misa.generator.tunables import DIRECTIONS, LAYOUTS, WITHOUT_EFFECT
from kernmill_runtime.expressions import parse
from needs import needs_zig
from random_tilings import PLAIN, PUBLISHED, misa_text, needs_published, random_tiling
from support import CHECKOUT

FLAVORS = list(itertools.product(DIRECTIONS, LAYOUTS))
PRECISIONS = ("fp32", "fp16", "bf16", "int8")  # those that have MFMAs


def program_for(target="gfx90a", **changed):
    return generate(tile(PLAIN | changed, target))


def run(program, problem, tensors, edit=str):
    linked, sizes = link(edit(assembly([program])), program.tiling.target), problem.sizes
    assert all(parse(guard)(sizes) for guard in program.guards)
    for kernel in program.kernels:
        arguments = [
            tensors[value] if kind == "pointer" else np.dtype(kind).type(parse(value)(sizes))
            for _, kind, value in kernel.arguments
        ]
        grid = [parse(axis)(sizes) for axis in kernel.grid]
        launch(linked, kernel.symbol, grid, kernel.threads, *arguments)


def by_definition(direction, problem, x, weight, y):
    """In NHWC, one product at a time."""
    p, kg = problem, problem.k // problem.groups
    result = np.zeros_like({"fwd": y, "bwd": x, "wrw": weight}[direction])
    for (n, i, j, k), (r, s, c) in itertools.product(
        np.ndindex(y.shape), np.ndindex(p.r, p.s, p.cg)
    ):
        row = i * p.stride + r * p.dilation - p.padding
        column = j * p.stride_x + s * p.dilation_x - p.padding_x
        if 0 <= row < p.h and 0 <= column < p.w:
            places = (n, i, j, k), (n, row, column, k // kg * p.cg + c), (k, r, s, c)
            factors = [tensor[place] for tensor, place in zip((y, x, weight), places, strict=True)]
            del factors[written := DIRECTIONS.index(direction)]
            result[places[written]] += math.prod(factors)
    return result


@pytest.mark.parametrize(("direction", "layout"), FLAVORS)
def test_the_reference_follows_the_definition(direction, layout):
    rng = random.Random(direction + layout)
    for _ in range(8):
        windows = [rng.randint(least, 3) for least in (1, 1, 1, 1, 0, 0, 1, 1)]
        problem = ConvProblem(2, 7, 8, 2, 6, *windows, groups=rng.randint(1, 3))
        tensors = tensors_of(direction, "nhwc", problem)
        axes = (0, 1, 2, 3) if layout == "nhwc" else (0, 3, 1, 2)
        given = [tensors[role].transpose(axes) for role in ROLES[direction][:2]]
        wanted = by_definition(direction, problem, **tensors).transpose(axes)
        assert np.array_equal(convolve(direction, layout, problem, *given), wanted)


@pytest.mark.slow
def test_the_reference_is_torchs_convolution_and_its_gradients(torch):
    problem = ConvProblem(2, 9, 11, 2, 6, 3, 2, 2, 3, 1, 2, 1, 2, groups=3)
    tensors = tensors_of("fwd", "nchw", problem)
    x, weight = (torch.tensor(tensors[role], requires_grad=True) for role in ("x", "weight"))
    y = torch.nn.functional.conv2d(x, weight, None, (2, 3), (1, 2), (1, 2), 3)
    y.backward(torch.tensor(tensors["y"]))
    for direction, wanted in zip(DIRECTIONS, (y.detach(), x.grad, weight.grad), strict=True):
        given = map(tensors.get, ROLES[direction][:2])
        assert np.array_equal(convolve(direction, "nchw", problem, *given), wanted.numpy())


def test_a_multiplication_stands_in_for_any_division():
    rng, magic = random.Random(0), parse(magic_number("d"))
    edges = [(1 << bits) + off for bits in range(1, 31) for off in (-1, 0, 1)]
    for d in [*edges, *(rng.randrange(1, 1 << rng.randint(1, 31)) for _ in range(500))]:
        factor, shift, last = magic({"d": d}), (d - 1).bit_length(), (2**31 - 1) // d * d
        assert factor < 2**32
        for n in (0, d - 1, d, last - 1, last, 2**31 - 1, rng.randrange(2**31)):
            assert ((n * factor >> 32) + n) % 2**32 >> shift == n // d


@pytest.mark.parametrize(("direction", "layout"), FLAVORS)
def test_the_problems_meet_the_guards_and_reach_every_feature(direction, layout):
    rng = random.Random(direction + layout)
    for precision in PRECISIONS:
        keys = random_tiling(rng, "gfx942", direction, layout, precision) | {"nxe": 1}
        program = generate(tile(keys, "gfx942"))
        for problem in problems(program, is_full=True):
            assert all(parse(guard)(problem.sizes) for guard in program.guards)
        for field in ("batch", "r", "s", "stride", "stride_x", "padding_x", "dilation", "groups"):
            assert max(getattr(each, field) for each in problems(program, is_full=False)) > 1


def test_a_phase_that_its_division_cannot_reach_is_guarded_against():
    problem = ConvProblem(1, 1103, 1, 4, 4, stride=1103, dilation=4_000_000)
    assert not all(parse(guard)(problem.sizes) for guard in program_for(direction="bwd").guards)


def instructions(program):
    text = "\n".join(kernel.code for kernel in program.kernels)
    return re.sub(r"(\.L\w+)_[0-9a-f]{10}", r"\1", text)  # labels have the symbol's digest


@pytest.mark.parametrize(("direction", "layout"), FLAVORS)
def test_each_tunable_shapes_the_code(direction, layout):
    changes = [
        {},
        {"wave_tile_k": 4},
        {
            "wave_tile_m": 32,
            "wave_tile_n": 8,
            "wave_tile_k": 4,
            "wave_repeat_m": 1,
            "wave_step_n": 2,
        },
        {"gemm_k_per_block": 32} | {f"tensor_{t}_thread_lengths": [1, 8, 1, 1] for t in "ab"},
        {"nxe": 0},
        {"gemm_k_global_split": 1},
        {"source_access_order": (direction, layout) != ("fwd", "nchw")},
    ]
    for tensor, axis in ("am", "bn"):
        thread, cluster = (f"tensor_{tensor}_{part}_lengths" for part in ("thread", "cluster"))
        changes += [
            {f"wave_step_{axis}": 2, f"wave_repeat_{axis}": 1},
            {thread: [4, 1, 1, 1]},
            {thread: [1, 1, 4, 1], cluster: [1, 16, 1, 16]},
            {thread: [1, 1, 1, 4], cluster: [1, 16, 1, 16]},
            {f"tensor_{tensor}_pass_through": 1},
        ]
    if direction == "bwd" or (direction, layout) == ("fwd", "nhwc"):
        changes.append({"merge_e": 1})
    if layout == "nchw":
        changes.append({"nxe": 0, "nxb": 4})
    changes.append({"nxe": 0, "nxb": 4, "vector_store": 2})
    flavor = {"direction": direction, "tensor_layout": layout}
    codes = [instructions(program_for(**flavor, **change)) for change in changes]
    assert [
        change for change, code in zip(changes, codes, strict=True) if codes.count(code) > 1
    ] == []


def test_the_guide_names_each_key_without_effect():
    guide = (CHECKOUT / "docs/misa.md").read_text()
    (row,) = (line for line in guide.splitlines() if "**No effect.**" in line)
    for key in WITHOUT_EFFECT:
        assert instructions(program_for(**{key: 1})) == instructions(program_for())
        assert f"`{key}`" in row or f"`{key[:7]}…`" in row


def test_the_main_loop_loads_wide_and_early_and_counts_its_waits():
    lengths = {f"tensor_{t}_thread_lengths": [1, 8, 1, 1] for t in "ab"}
    (kernel,) = program_for(gemm_k_per_block=32, **lengths).kernels
    loop = kernel.code.partition(".Lloop")[2].partition("s_cbranch_scc1 .Lloop")[0]
    assert re.findall(r"buffer_load_\w+", loop) == ["buffer_load_dwordx4"] * 2
    assert loop.rindex("ds_write_b128") < loop.rindex("buffer_load") < loop.rindex("v_mfma")
    assert re.findall(r"vmcnt\((\d)\)", loop) == ["1", "0"]
    assert set(re.findall(r"buffer_store_\w+", kernel.code)) == {"buffer_store_dwordx4"}
    assert "v_rcp" not in kernel.code


@pytest.mark.slow
@needs_zig
@pytest.mark.parametrize("target", ARCHITECTURES)
def test_random_tilings(project, target):
    """Each direction in each layout and each precision, among the three targets."""
    rng, sections = random.Random(target), []
    forms = list(itertools.product(FLAVORS, PRECISIONS))[ARCHITECTURES.index(target) :: 3]
    for flavor, precision in forms * ROUNDS:
        sections.append(random_tiling(rng, target, *flavor, precision))
    project.write("configs/conv.config", misa_text(target, sections))
    project.run()
    rows = project.report()
    assert [(row["status"], row["evidence"]) for row in rows] == [("ok", "emulated")] * len(
        sections
    )
    assert {used["spilled"] + used["stack"] for row in rows for used in row["resources"]} == {0}


@pytest.mark.slow
@needs_zig
@needs_published
def test_a_sample_of_the_published_sections(project):
    rng = random.Random(0)
    for path in sorted(PUBLISHED.glob("*.config")):
        head, *sections = re.split(r"(?m)^(?=\[igemm)", path.read_text())
        count = (3 if "gfx9" in path.name else 1) * ROUNDS
        sample = "".join(rng.sample(sections, min(count, len(sections))))
        if "seq" in path.name:
            sample = re.sub(
                r"\[(\d.*)\]", lambda sizes: rng.choice(sizes[1].split(",")[2:]), sample
            )
        project.write(f"configs/{path.name}", head + sample)
    project.run()
    assert {(row["status"], row["evidence"]) for row in project.report()} == {("ok", "emulated")}
    assert len({row["kernel"] for row in project.report()}) == 12


@pytest.mark.slow
@needs_zig
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("direction", ["fwd", "wrw"])
def test_an_image_of_nearly_two_gigabytes(direction, layout):
    """Long strides make it a small product, and pages that nothing touches cost no memory."""
    problem = ConvProblem(2, 8001, 8001, 4, 8, 2, 2, 4000, 2667, 1, 1, 1, 1, groups=2)
    x = np.zeros([problem.sizes[name] for name in shape_of("x", layout)], "float16")
    assert 2**31 > x.nbytes > 0.95 * 2**31
    # The same convolution, without the pixels that no window meets.
    dense = problem._replace(h=5, w=7, stride=2, stride_x=2)
    tensors = tensors_of(direction, layout, dense, "float16")
    rows, columns = [0, 3999, 4000, 7999, 8000], [0, 2666, 2667, 5333, 5334, 8000]
    order = (0, 1, 2, 3) if layout == "nhwc" else (0, 2, 3, 1)
    tensors["x"].transpose(order)[:, :, 6] = 0
    x.transpose(order)[:, np.c_[rows], columns] = tensors["x"].transpose(order)[:, :, :6]
    *read, written = ROLES[direction]
    wanted = convolve(direction, layout, dense, *map(tensors.get, read))
    run(program_for(direction=direction, tensor_layout=layout), problem, tensors | {"x": x})
    assert wanted.any() and np.array_equal(tensors[written], wanted)


@needs_zig
@pytest.mark.parametrize(
    ("pattern", "replacement", "cause"),
    [
        ("", "", None),
        (r"vmcnt\(1\)", "vmcnt(2)", "has delivered"),
        ("s_barrier", "", "s_barrier"),
        (r"s_nop \d", "", "wait states"),
        (r"v_min_u32", "v_max_u32", "past the end|in no tensor"),
    ],
)
def test_the_emulator_would_notice_a_slip(pattern, replacement, cause):
    program = program_for()
    problem = problems(program, is_full=False)[1]
    tensors = tensors_of("fwd", "nhwc", problem, "float16")
    if cause:
        with pytest.raises(KernelFaultError, match=cause):
            run(program, problem, tensors, lambda text: re.sub(pattern, replacement, text))
    else:
        run(program, problem, tensors)
        wanted = convolve("fwd", "nhwc", problem, tensors["x"], tensors["weight"])
        assert np.array_equal(tensors["y"], wanted)


@pytest.mark.slow
@needs_zig
def test_an_edit_rebuilds_its_own_section_alone(project):
    sections = [PLAIN, PLAIN | {"nxe": 0}, PLAIN | {"merge_e": 1}]
    path = project.write("configs/conv.config", misa_text("gfx940", sections))
    output = project.run()
    assert "3 emulated" in output and "gfx940" in output and "version 3" in output
    assert project.work() == (0, 0)
    path.write_text("# moved\n" + misa_text("gfx940", sections[::-1]))
    assert project.work() == (0, 0)
    project.edit("configs/conv.config", "merge_e = 1", "vector_store = 2")
    assert project.work() == (1, 1)
    assert len(list((project / "generated/conv").glob("*/kernel.hsaco"))) == 3
    project.edit("configs/conv.config", "vector_store = 2", "vector_store = -2")
    project.run()
    (row,) = (row for row in project.report() if row["status"] != "ok")
    assert row["status"] == "rejected" and "configs/conv.config:7" in row["reason"]


@pytest.mark.slow
@needs_zig
def test_the_guides_yaml(project):
    guide = (CHECKOUT / "docs/misa.md").read_text()
    project.write("configs/conv.yaml", re.search(r"(?s)```yaml\n(.*?)```", guide)[1])
    project.run("targets=gfx942")
    assert {(r["types"]["T"], r["evidence"]) for r in project.report()} == {
        ("float16", "emulated"),
        ("bfloat16", "emulated"),
    }
