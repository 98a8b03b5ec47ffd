"""Sections without MFMA that add up, drawn from all that the keys allow."""

import math

from kernmill.misa.generator.program import generate
from kernmill.misa.generator.tiling import tile
from kernmill.misa.generator.tunables import PRECISIONS, VECTOR_LAYOUTS, UnfitError
from random_tilings import random_lengths

_BLOCK = {
    "direction": "fwd", "tensor_layout": "nhwc",
    "gemm_m_per_block": 64, "gemm_n_per_block": 64, "gemm_k_per_block": 16,
    "tensor_a_thread_lengths": [1, 4, 1, 1], "tensor_a_cluster_lengths": [1, 4, 1, 64],
    "tensor_b_thread_lengths": [1, 4, 1, 1], "tensor_b_cluster_lengths": [1, 4, 1, 64],
}  # fmt: skip
THREAD_TILES = _BLOCK | {
    "precision": "fp32",
    "gemm_m_per_thread": 4, "gemm_m_level0_cluster": 4, "gemm_m_level1_cluster": 4,
    "gemm_n_per_thread": 4, "gemm_n_level0_cluster": 4, "gemm_n_level1_cluster": 4,
}  # fmt: skip
LANE_GROUPS = _BLOCK | {
    "precision": "fp16",
    "lanegroup_tile_m": 8, "lanegroup_wave_m": 2, "lanegroup_repeat_m": 1,
    "lanegroup_tile_n": 8, "lanegroup_wave_n": 2, "lanegroup_repeat_n": 2,
}  # fmt: skip
VECTORS = LANE_GROUPS | {
    "tensor_layout": "nchwc_cyxkc", "vector_c": 8, "gemm_k_per_block": 32,
    "tensor_a_thread_lengths": [1, 1, 1, 8], "tensor_b_thread_lengths": [1, 1, 1, 8],
}  # fmt: skip
V4R1 = {
    "b_per_block": 8, "k_per_block": 32, "e_per_block": 8, "gemm_n_repeat": 2,
    "gemm_m_per_thread_subc": 2, "gemm_m_level0_cluster": 4, "gemm_m_level1_cluster": 2,
    "gemm_n_per_thread_subc": 4, "gemm_n_level0_cluster": 2, "gemm_n_level1_cluster": 4,
    "in_block_copy_cluster_lengths_e": 4, "in_block_copy_cluster_lengths_n1": 1,
    "in_block_copy_cluster_lengths_b": 8, "in_block_copy_cluster_lengths_n2": 2,
    "wei_block_copy_cluster_lengths_e": 2, "wei_block_copy_cluster_lengths_k": 32,
}  # fmt: skip


def _division(rng):
    """The keys that divide a block, and its threads."""
    has_groups = rng.random() < 0.6
    keys, threads = {}, 8 if has_groups else 1
    for axis in "mn":
        sizes = (8, 8, 16) if has_groups and axis == "n" else (1, 2, 3, 4, 4, 8, 8)
        size, step = rng.choice(sizes), rng.choice((1, 2, 4, 8))
        waves, repeat = rng.choice((1, 1, 2, 2, 3, 4)), rng.choice((1, 1, 2, 3))
        if has_groups:
            names = [f"lanegroup_{part}_{axis}" for part in ("tile", "wave", "repeat")]
        else:
            names = [f"gemm_{axis}_{p}" for p in ("per_thread", "level0_cluster", "level1_cluster")]
        keys |= dict(zip(names, (size, step, repeat if has_groups else waves), strict=True))
        keys[f"gemm_{axis}_per_block"] = size * step * waves * repeat
        threads *= step * waves
    return keys, threads


def _draw(rng, direction, layout, precision):
    keys, threads = _division(rng)
    keys |= {"direction": direction, "tensor_layout": layout, "precision": precision}
    vector_c = keys["vector_c"] = rng.choice((4, 8, 16, 32)) if layout in VECTOR_LAYOUTS else 1
    depth = max(32 // (PRECISIONS[precision].bits * vector_c), 1) * rng.choice((1, 2, 4, 8))
    keys["gemm_k_per_block"] = depth * vector_c
    if math.prod(keys[f"gemm_{axis}_per_block"] for axis in "mn") > 32 * threads or threads > 384:
        raise UnfitError
    for tensor, axis in ("am", "bn"):
        thread, cluster = random_lengths(rng, keys[f"gemm_{axis}_per_block"], depth, threads)
        keys[f"tensor_{tensor}_thread_lengths"] = [*thread[:3], thread[3] * vector_c]
        keys[f"tensor_{tensor}_cluster_lengths"] = cluster
        keys[f"tensor_{tensor}_pass_through"] = int(rng.random() < 0.1)
    keys |= {"nxe": rng.choice((0, 1, 1)), "nxb": rng.choice((0, 1, 2, 4))}
    keys["vector_store"] = rng.choice((0, 0, 0, 1, 2, 4, 8))
    switches = "merge_e", "gemm_k_global_split", "source_access_order", "narrow_output"
    return keys | {key: rng.randrange(2) for key in switches}


def random_fma_tiling(rng, target, direction, layout, precision):
    while True:
        try:
            generate(tile(keys := _draw(rng, direction, layout, precision), target))
        except UnfitError:
            continue
        return keys
