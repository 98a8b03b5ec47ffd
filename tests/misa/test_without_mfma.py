"""The convolutions that multiply with FMA and dot instructions: gfx906, gfx1030, NCHWc and v4r1."""

import itertools
import random
import re

import pytest

from amd import ROUNDS
from bank_conflicts import kernel_cycles
from fma_tilings import LANE_GROUPS, THREAD_TILES, V4R1, VECTORS, random_fma_tiling
from kernmill.misa.generator import v4r1
from kernmill.misa.generator.program import generate
from kernmill.misa.generator.sequencer import sequence
from kernmill.misa.generator.tiling import tile
from kernmill.misa.generator.tunables import (
    BLOCK,
    DIRECTIONS,
    LANEGROUP,
    LAYOUTS,
    VECTOR_LAYOUTS,
    UnfitError,
)
from needs import needs_zig
from random_tilings import PLAIN, misa_text
from support import CHECKOUT

PLAIN_FORMS = list(itertools.product(DIRECTIONS, LAYOUTS, ["fp32", "fp16", "int8"]))
VECTOR_FORMS = list(itertools.product(["fwd"], VECTOR_LAYOUTS, ["fp32", "fp16", "int8", "int4"]))


def kernel_for(keys, target):
    program = generate(tile(keys, target))
    return next(each for each in program.kernels if each.symbol == program.tiling.symbol)


def loop_of(keys, target):
    return kernel_for(keys, target).code.partition(".Lloop")[2].partition("scc1 .Lloop")[0]


def passes(project):
    project.run()
    rows = project.report()
    assert {(row["status"], row["evidence"]) for row in rows} == {("ok", "emulated")}
    return rows


def test_a_thread_reads_four_rows_at_once_for_its_outer_product():
    loop = loop_of(THREAD_TILES, "gfx906")
    assert loop.count("v_fmac_f32") == 4 * 4 * 16
    assert re.findall(r"ds_read_\w+", loop) == ["ds_read_b128"] * 2 * 16
    assert loop.rindex("ds_write") < loop.rindex("buffer_load") < loop.index("v_fmac_f32")


@pytest.mark.parametrize(
    ("precision", "vector_c", "name", "products"),
    [("fp16", 8, "v_dot2c_f32_f16", 2), ("int8", 8, "v_dot4c_i32_i8", 4)],
)
def test_a_lane_group_shares_its_rows_through_dpp8(precision, vector_c, name, products):
    loop = loop_of(VECTORS | {"precision": precision, "vector_c": vector_c}, "gfx1030")
    assert loop.count(name) == loop.count("dpp8:") == 8 * 2 * 32 // products
    assert loop.count("ds_read") == (1 + 2) * 32 // vector_c
    assert "s_nop" not in loop


def test_int4_copies_each_row_once_for_all_its_columns():
    loop = loop_of(VECTORS | {"precision": "int4"}, "gfx1030")
    assert (loop.count("v_dot8_i32_i4"), loop.count("dpp8:")) == (8 * 2 * 32 // 8, 8 * 32 // 8)


@pytest.mark.parametrize(
    ("keys", "store"),
    [
        (VECTORS, "dwordx4"),
        (VECTORS | {"vector_store": 2}, "dword"),
        (VECTORS | {"precision": "int8", "narrow_output": 1}, "dwordx2"),
        (VECTORS | {"precision": "int4", "narrow_output": 1}, "dword"),
        (THREAD_TILES | {"vector_store": 4}, "dwordx4"),
    ],
)
def test_a_lane_stores_its_adjacent_sums_at_once_and_not_through_the_lds(keys, store):
    epilogue = kernel_for(keys, "gfx1030").code.rpartition(".Lsummed")[2]
    assert set(re.findall(r"buffer_store_(\w+)", epilogue)) == {store}
    assert epilogue.count("ds_write") == 1  # the table of the rows' offsets


def test_mini_weights_keeps_the_images_out_of_the_lds():
    one_vector = {"tensor_b_cluster_lengths": [1, 1, 1, 256]}
    loop = loop_of(VECTORS | one_vector | {"mini_weights": 1}, "gfx1030")
    assert "v_a_read" in loop and "v_b_read" not in loop


@pytest.mark.parametrize(
    ("keys", "target", "cause"),
    [
        (PLAIN, "gfx906", "gfx906 has no MFMA"),
        (PLAIN | {"tensor_layout": "nchwc_kcyxc"}, "gfx90a", "NCHWc needs a tiling without MFMA"),
        (THREAD_TILES | {"precision": "bf16"}, "gfx906", "bf16 has no dot instruction"),
        (THREAD_TILES | {"precision": "int4"}, "gfx906", "needs an NCHWc layout"),
        (THREAD_TILES | {"gemm_k_global_split": 1}, "gfx906", "no atomic addition of floats"),
        (THREAD_TILES | {"gemm_m_per_thread": 3}, "gfx906", "gemm_m_level1_cluster = 48"),
        (THREAD_TILES | {"gemm_m_level0_cluster": 0}, "gfx906", "0 in gemm_m_level0_cluster"),
        (THREAD_TILES | {"gemm_n_level1_cluster": 2}, "gfx906", "for 256 threads.* have 128"),
        (LANE_GROUPS | {"lanegroup_tile_n": 4}, "gfx1030", "no multiple of 8"),
        (VECTORS | {"direction": "bwd"}, "gfx1030", "NCHWc has only fwd"),
        (VECTORS | {"vector_c": 16}, "gfx1030", "fp16 in NCHWc takes 4 or 8"),
        (VECTORS | {"vector_c": 4}, "gfx1030", "gemm_k_per_block of 32.* span 16"),
        (VECTORS | {"tensor_a_thread_lengths": [1, 1, 2, 4]}, "gfx1030", "multiple of vector_c"),
    ],
)
def test_a_section_that_cannot_be_built_says_why(keys, target, cause):
    with pytest.raises(UnfitError, match=cause):
        generate(tile(keys, target))


@pytest.mark.parametrize("target", ["gfx906", "gfx1030"])
def test_no_lds_access_takes_more_than_twice_its_cycles(target):
    rng = random.Random(target)
    for form in rng.sample(PLAIN_FORMS + VECTOR_FORMS, 12) * ROUNDS:
        kernel = kernel_for(keys := random_fma_tiling(rng, target, *form), target)
        cycles = kernel_cycles(kernel.code, kernel.threads, tile(keys, target).lanes)
        assert max(cycles.worst_read, cycles.worst_write) <= 2, keys


def test_a_v4r1_section_is_a_tile_for_each_thread():
    tiling = tile(v4r1.translate("v4r1_dynamic_kernel", V4R1), "gfx906")
    assert tiling.symbol == (
        "km_igemm_fwd_nchw_fp32_bx1_ex1_bt32x64x8_tt2x4_tc4x2_tr2x2"
        "_ta1x4x1x1_ca1x2x1x32_tb1x2x4x1_cb1x4x1x16_mf"
    )
    assert v4r1.translate("v4r1_1x1_dynamic_kernel", V4R1)["nxe"] == 0
    with pytest.raises(
        UnfitError, match=r"b_per_block = 12, .* of in_block_copy_cluster_lengths_b"
    ):
        v4r1.translate("v4r1_dynamic_kernel", V4R1 | {"b_per_block": 12})


def test_a_v4r1_sequence_keeps_the_tiles_that_fill_its_workgroup():
    keys = {"micro_tile_m": 8, "micro_tile_n": 4, "macro_tile_m": 64, "macro_tile_n": 32}
    for size, wanted in ((64, {(64, 32, 16, 64, 32)}), (128, set())):
        found = v4r1.sequence("v4r1", keys | {"unroll_k": 16, "block_size": size}, "gfx906")
        tilings = [tile(each, "gfx906") for each in found]
        assert {
            (t.a.block, t.b.block, t.depth, t.threads, t.accumulators) for t in tilings
        } == wanted


@pytest.mark.parametrize(("n", "threads"), [(64, 64), (128, 128)])
def test_a_sequence_leaves_out_the_loads_that_need_too_many_registers(n, threads):
    keys = {"micro_tile_m": 8, "micro_tile_n": 8, "macro_tile_m": 64, "macro_tile_n": n}
    found = list(v4r1.sequence("v4r1", keys | {"unroll_k": 32, "block_size": threads}, "gfx906"))
    assert found and all(generate(tile(each, "gfx906")).kernels for each in found)


@pytest.mark.parametrize(("target", "sums"), [("gfx906", 32), ("gfx1030", 64)])
def test_a_sequence_gives_threads_the_largest_tile_that_fills_a_wave(target, sums):
    base = {"direction": "wrw", "precision": "fp32", "tensor_layout": "nhwc"}
    found = sequence(base | dict(zip(BLOCK, (64, 32, 8), strict=True)), target, {}, {})
    assert {tile(each, target).accumulators for each in found} == {sums}


def test_a_sequence_in_nchwc_loads_whole_vectors_and_keeps_its_lane_groups():
    base = {key: value for key, value in VECTORS.items() if "lengths" not in key}
    assert [tile(each, "gfx1030") for each in sequence(base, "gfx1030", {"nxe": [1]}, {})] == [
        tile(VECTORS, "gfx1030")
    ]
    base = {key: value for key, value in base.items() if key not in LANEGROUP}
    found = sequence(base | {"precision": "int4"}, "gfx90a", {}, {})
    assert {tile(each, "gfx90a").instruction.name for each in found} == {"v_dot8_i32_i4"}
    assert not any(
        sequence(base | {"precision": "int4", "tensor_layout": "nhwc"}, "gfx90a", {}, {})
    )


def test_the_guide_names_each_v4r1_key_without_effect():
    (row,) = re.findall(r"(?m)^\|(.*)\| None\.", (CHECKOUT / "docs/misa.md").read_text())
    plain = v4r1.translate("v4r1", V4R1)
    values = {"precision": "fp16", "lds_buffers": 2, "occupancy": 2}
    idle = [k for k in v4r1.OPTIONAL_KEYS if v4r1.translate("v4r1", V4R1 | {k: values[k]}) == plain]
    assert idle == re.findall(r"`(\w+)`", row)


@pytest.mark.slow
@needs_zig
def test_narrow_results_of_mfmas_are_stored_directly_through_the_lds_and_after_a_split(project):
    narrow = PLAIN | {"precision": "int8", "narrow_output": 1}
    changes = {"vector_store": 1}, {"vector_store": 16}, {"gemm_k_global_split": 1}
    project.write("configs/conv.config", misa_text("gfx90a", [narrow | each for each in changes]))
    assert [row["types"]["Out"] for row in passes(project)] == ["int8"] * 3


@pytest.mark.slow
@needs_zig
@pytest.mark.parametrize(("target", "count"), [("gfx906", 6), ("gfx1030", 6), ("gfx942", 2)])
def test_random_tilings(project, target, count):
    rng, names = random.Random(target), (f"configs/conv{n}.config" for n in itertools.count())
    for forms in (PLAIN_FORMS, VECTOR_FORMS) * ROUNDS:
        for form in rng.sample(forms, count if forms is PLAIN_FORMS else count // 2):
            project.write(next(names), misa_text(target, [random_fma_tiling(rng, target, *form)]))
    assert len(passes(project)) == (count + count // 2) * ROUNDS


@pytest.mark.slow
@needs_zig
def test_v4r1_files(project):
    seq = {"micro_tile_m": [2, 4], "micro_tile_n": 4, "macro_tile_m": 16, "macro_tile_n": 32}
    seq |= {"unroll_k": 4, "block_size": [64, 128], "lds_buffers": [1, 2], "precision": "fp32"}
    for mode, keys in (("flat", V4R1), ("seq", seq)):
        text = misa_text("gfx906", [keys], mode).replace("igemm_gtc", "v4r1_dynamic_kernel")
        project.write(f"configs/{mode}.config", text)
    assert {row["kernel"] for row in passes(project)} == {"flat", "seq"}
