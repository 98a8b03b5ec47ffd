"""Sections that add up, drawn from all that the keys allow, and their text in MISA's format."""

import math

import pytest

from kernmill.misa.generator.program import generate
from kernmill.misa.generator.tiling import tile
from kernmill.misa.generator.tunables import UnfitError
from support import CHECKOUT

PUBLISHED = CHECKOUT.parent / "shared/misa-configs"
needs_published = pytest.mark.skipif(not PUBLISHED.is_dir(), reason="needs MISA's own files")

PLAIN = {
    "direction": "fwd", "precision": "fp16", "tensor_layout": "nhwc",
    "gemm_m_per_block": 64, "gemm_n_per_block": 64, "gemm_k_per_block": 16,
    "wave_tile_m": 16, "wave_step_m": 1, "wave_repeat_m": 2,
    "wave_tile_n": 16, "wave_step_n": 1, "wave_repeat_n": 2, "wave_tile_k": 16,
    "tensor_a_thread_lengths": [1, 4, 1, 1], "tensor_a_cluster_lengths": [1, 4, 1, 64],
    "tensor_b_thread_lengths": [1, 4, 1, 1], "tensor_b_cluster_lengths": [1, 4, 1, 64],
    "nxb": 0, "nxe": 1,
}  # fmt: skip

# Each with the groups of lanes that its MFMA has along gemm_k.
_TILES = [
    (32, 32, 2), (16, 16, 4), (64, 32, 1), (32, 64, 1), (32, 32, 1), (64, 16, 1), (16, 64, 1),
    (16, 16, 1), (32, 8, 1), (8, 32, 1), (64, 4, 1), (4, 64, 1),
]  # fmt: skip


def _split(rng, number):
    first = rng.choice([each for each in range(1, number + 1) if number % each == 0])
    return (first, number // first) if rng.random() < 0.7 else (1, number)


def random_lengths(rng, rows, depth, threads):
    fitting = [
        n
        for n in range(1, depth + 1)
        if depth % n == threads % n == rows % (threads // n or 1) == 0
    ]
    if not fitting:
        raise UnfitError
    along_k = rng.choice(fitting)
    across = threads // along_k
    thread = (*_split(rng, depth // along_k), *_split(rng, rows // across))
    if math.prod(thread) > 16:
        raise UnfitError
    return list(thread), [*_split(rng, along_k), *_split(rng, across)]


def _draw(rng, direction, layout, precision):
    tile_m, tile_n, groups = rng.choice(_TILES)
    keys = {"direction": direction, "tensor_layout": layout, "precision": precision}
    keys["wave_tile_k"] = groups * (1 if precision == "fp32" else 4)
    keys["gemm_k_per_block"] = depth = keys["wave_tile_k"] * rng.choice((1, 2, 4, 8))
    threads = 64
    for axis, size in zip("mn", (tile_m, tile_n), strict=True):
        step, repeat, waves = (rng.choice((1, 1, 1, 1, 2, 2, 2, 3)) for _ in range(3))
        keys |= {
            f"wave_tile_{axis}": size,
            f"wave_step_{axis}": step,
            f"wave_repeat_{axis}": repeat,
        }
        keys[f"gemm_{axis}_per_block"] = size * step * repeat * waves
        threads *= waves
    if keys["gemm_m_per_block"] * keys["gemm_n_per_block"] > 64 * threads:
        raise UnfitError
    for tensor, axis in ("am", "bn"):
        lengths = random_lengths(rng, keys[f"gemm_{axis}_per_block"], depth, threads)
        keys[f"tensor_{tensor}_thread_lengths"], keys[f"tensor_{tensor}_cluster_lengths"] = lengths
        keys[f"tensor_{tensor}_pass_through"] = int(rng.random() < 0.15)
    keys |= {"nxe": rng.choice((0, 1, 1)), "nxb": rng.choice((0, 1, 2, 4, 16))}
    keys["vector_store"] = rng.choice((0, 0, 1, 2, 4, 8))
    return keys | {
        k: rng.randrange(2) for k in ("merge_e", "gemm_k_global_split", "source_access_order")
    }


def random_tiling(rng, target, direction, layout, precision):
    while True:
        try:
            generate(tile(keys := _draw(rng, direction, layout, precision), target))
        except UnfitError:
            continue
        return keys


def misa_text(arch, sections, mode="flat"):
    blocks = [f"[codegen]\narch = '{arch}'\ncode_object = 'cov3'\nmode = '{mode}'\n"]
    for keys in sections:
        blocks.append("[igemm_gtc]\n" + "".join(f"{k} = {v!r}\n" for k, v in keys.items()))
    return "\n".join(blocks)
