"""The generated kernels' bank conflicts, and what their LDS layouts cost."""

import itertools
import random
import re

import pytest

import sample_config
from bank_conflicts import kernel_cycles
from kernmill.misa.generator.program import generate
from kernmill.misa.generator.staging import lds_bytes
from kernmill.misa.generator.swizzle import AccessPattern, LdsMatrix, conflict_ways, swizzled
from kernmill.misa.generator.tiling import tile
from kernmill.misa.generator.tunables import DIRECTIONS
from kernmill.model.variants import expand
from needs import needs_zig
from random_tilings import PLAIN, PUBLISHED, misa_text, needs_published, random_tiling

# Each thread loads eight neighbouring rows, so the lanes' writes are 128 bytes apart.
WEIGHT_GRADIENT = PLAIN | {
    "direction": "wrw", "gemm_m_per_block": 256, "gemm_n_per_block": 128, "gemm_k_per_block": 32,
    "wave_tile_m": 32, "wave_step_m": 2, "wave_tile_n": 32, "wave_tile_k": 8,
    "tensor_a_thread_lengths": [1, 4, 1, 8], "tensor_a_cluster_lengths": [1, 8, 1, 32],
    "tensor_b_thread_lengths": [1, 4, 1, 4], "tensor_b_cluster_lengths": [1, 8, 1, 32],
}  # fmt: skip
SIXTEEN_KIB = PLAIN | {
    "gemm_m_per_block": 128, "gemm_n_per_block": 128, "gemm_k_per_block": 32, "nxe": 0,
    "wave_tile_m": 32, "wave_tile_n": 32, "wave_tile_k": 8,
    "tensor_a_thread_lengths": [1, 8, 2, 1], "tensor_b_thread_lengths": [1, 8, 2, 1],
}  # fmt: skip
# Its epilogue has lines of 96 bytes, and eight of them in each group of lanes.
NARROW_ODD_TILES = PLAIN | {
    "gemm_m_per_block": 192, "gemm_n_per_block": 48, "vector_store": 8, "wave_tile_k": 4,
    "wave_tile_m": 64, "wave_step_m": 3, "wave_repeat_m": 1,
    "wave_tile_n": 4, "wave_step_n": 2, "wave_repeat_n": 2,
    "tensor_a_thread_lengths": [1, 8, 1, 2], "tensor_a_cluster_lengths": [1, 2, 1, 96],
    "tensor_b_thread_lengths": [1, 2, 1, 2], "tensor_b_cluster_lengths": [2, 4, 6, 4],
}  # fmt: skip


def main_kernel(keys, target="gfx90a"):
    program = generate(tile(keys, target))
    return next(each for each in program.kernels if each.symbol == program.tiling.symbol)


def worst_conflict(kernel):
    cycles = kernel_cycles(kernel.code, kernel.threads)
    return max(cycles.worst_read, cycles.worst_write)


@pytest.mark.parametrize(("lines", "pitch"), [(8, 128), (32, 32), (8, 384), (24, 256)])
def test_a_swizzle_spreads_a_column_over_the_banks_and_needs_no_more_room(lines, pitch):
    plain = LdsMatrix(lines, pitch, unit=16)
    column = AccessPattern(((8, plain.span), (8, 0)), 16, is_read=False)
    matrix = swizzled(plain, column)
    assert conflict_ways(plain, column) > conflict_ways(matrix, column) == 1
    units = itertools.product(range(lines), range(0, pitch, 16))
    addresses = [matrix.address(matrix.index_of(*unit)) for unit in units]
    assert sorted(addresses) == list(range(0, lines * pitch, 16))


def test_lines_that_are_no_power_of_two_long_are_exchanged_as_a_last_resort():
    plain = LdsMatrix(32, 96, unit=16)
    every_fourth_line = AccessPattern(((4, 2), (8, 4 * plain.span)), 2, is_read=False)
    matrix = swizzled(plain, every_fourth_line)
    assert conflict_ways(plain, every_fourth_line) == 8
    assert conflict_ways(matrix, every_fourth_line) <= 2
    units = itertools.product(range(32), range(0, 96, 16))
    addresses = [matrix.address(matrix.index_of(*unit)) for unit in units]
    assert sorted(addresses) == list(range(0, 32 * 96, 16))


def test_a_weight_gradient_writes_its_strided_rows_without_conflicts():
    kernel = main_kernel(WEIGHT_GRADIENT, "gfx942")
    loop = kernel_cycles(kernel.code, kernel.threads).loop
    assert kernel.lds == (256 + 128) * 32 * 2
    assert loop.writes.cycles == kernel.lds // 128
    assert loop.reads.cycles == loop.reads.conflict_free
    unswizzled = re.sub(r"(?m)^ +v_xor_b32.*$", "", kernel.code)
    assert kernel_cycles(unswizzled, kernel.threads).loop.writes.worst == 8


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
def test_no_access_takes_more_than_twice_its_cycles(direction, layout):
    rng = random.Random(direction + layout)
    for precision, target in itertools.product(
        ["fp32", "fp16", "bf16", "int8"], ["gfx908", "gfx942"]
    ):
        keys = random_tiling(rng, target, direction, layout, precision)
        assert worst_conflict(main_kernel(keys, target)) <= 2, keys


@pytest.mark.slow
@needs_published
def test_the_published_sections_stay_within_twice_the_cycles_and_have_no_padding():
    found = (
        expand(sample_config.read(p.read_bytes(), "config"))
        for p in sorted(PUBLISHED.glob("*.config"))
        if "gfx1030" not in p.name
    )
    tiled = [each for each in itertools.chain(*found) if "wave_tile_m" in each.tunables]
    assert len(tiled) > 1000
    for variant in random.Random(0).sample(tiled, 200):
        kernel = main_kernel(variant.tunables, variant.target.name)
        assert worst_conflict(kernel) <= 2, kernel.symbol
        tiling = tile(variant.tunables, variant.target.name)
        assert (
            0 <= sum(lds_bytes(tiling, s) for s in (tiling.a, tiling.b)) - tiling.staged_bytes < 128
        )


@pytest.mark.slow
@needs_zig
def test_the_report_has_the_emulators_cycles_and_a_tile_of_16_kib_keeps_four_waves(project):
    halves = {f"tensor_{t}_thread_lengths": [1, 2, 1, 2] for t in "ab"}
    halves |= {f"tensor_{t}_cluster_lengths": [1, 8, 1, 32] for t in "ab"}
    project.write("configs/fwd.config", misa_text("gfx90a", [SIXTEEN_KIB]))
    project.write("configs/odd.config", misa_text("gfx90a", [NARROW_ODD_TILES]))
    project.write(
        "configs/wrw.config", misa_text("gfx90a", [PLAIN | halves | {"direction": "wrw"}])
    )
    project.run()
    (fwd,), (wrw,) = project.report("fwd"), project.report("wrw")
    assert (fwd["resources"][0]["shared"], fwd["resources"][0]["occupancy"]) == (16384, 4)
    for row in (fwd, wrw, *project.report("odd")):
        assert (row["status"], row["evidence"]) == ("ok", "emulated")
        kernel = main_kernel(row["tunables"])
        static, counted = kernel_cycles(kernel.code, kernel.threads), row["lds_cycles"]
        assert counted["reads"]["worst"] == static.worst_read
        assert counted["writes"]["worst"] == static.worst_write
        assert all(0 < each["cycles"] <= 2 * each["conflict_free"] for each in counted.values())
    shown = project.run("show", f"fwd/{fwd['id']}")
    assert f"LDS writes:    {fwd['lds_cycles']['writes']['cycles']:,} cycles" in shown
