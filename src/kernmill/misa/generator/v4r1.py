"""Translates the sections of MISA's older `v4r1` kernels into ordinary tunables.

They are NCHW convolutions with a tile for each thread. gemm_m is their k, gemm_k is their e, and
gemm_n is their n1 x b x n2.
"""

from collections.abc import Iterator

from . import sequencer
from .tunables import BLOCK, PER_THREAD, Tunables, UnfitError

_CLUSTERS = PER_THREAD[2:]
_IMAGE_COPY = tuple(f"in_block_copy_cluster_lengths_{axis}" for axis in ("e", "n1", "b", "n2"))
_WEIGHT_COPY = tuple(f"wei_block_copy_cluster_lengths_{axis}" for axis in "ek")
_THREAD_TILE = ("gemm_m_per_thread_subc", "gemm_n_per_thread_subc")
_PIXELS = ("gemm_n_repeat", "b_per_block", _THREAD_TILE[1])  # n1, b and n2
FLAT_KEYS = (
    "b_per_block", "k_per_block", "e_per_block", "gemm_n_repeat",
    *_THREAD_TILE, *_CLUSTERS, *_IMAGE_COPY, *_WEIGHT_COPY,
)  # fmt: skip
_MACRO_TILE = ("macro_tile_m", "macro_tile_n", "unroll_k")
SEQUENCE_KEYS = ("micro_tile_m", "micro_tile_n", *_MACRO_TILE, "block_size")
OPTIONAL_KEYS = ("precision", "lds_buffers", "occupancy")  # only the first has an effect


def _form(section_name: str, keys: Tunables) -> Tunables:
    """What the section's name stands for, as in v4r1_1x1_dynamic_kernel."""
    words = section_name.split("_")
    return {
        "direction": "wrw" if "wrw" in words else "fwd",
        "precision": keys.get("precision", "fp32"),
        "tensor_layout": "nchw",
        "nxe": 0 if "1x1" in words else 1,
        "nxb": 1,
    }


def _share(keys: Tunables, whole: str, cluster: str) -> int:
    """The part of a length that each thread of a cluster copies."""
    share, rest = divmod(keys[whole], keys[cluster])
    if rest:
        raise UnfitError(
            f"has {whole} = {keys[whole]}, which is no multiple of {cluster} = {keys[cluster]}"
        )
    return int(share)


def translate(section_name: str, keys: Tunables) -> Tunables:
    """The tunables for a section that has `FLAT_KEYS`. Raises UnfitError."""
    if wrong := [key for key in FLAT_KEYS if keys[key] < 1]:
        raise UnfitError(f"has {keys[wrong[0]]} in {wrong[0]}, which must be positive")
    n1, b, n2 = (keys[key] for key in _PIXELS)
    copies = zip(("e_per_block", *_PIXELS), _IMAGE_COPY, strict=True)
    image_e, image_n1, image_b, image_n2 = (_share(keys, *pair) for pair in copies)
    copies = zip(("e_per_block", "k_per_block"), _WEIGHT_COPY, strict=True)
    weight_e, weight_k = (_share(keys, *pair) for pair in copies)
    pixels = image_n1 * image_b * image_n2
    return {
        **_form(section_name, keys),
        **dict(zip(BLOCK, (keys["k_per_block"], n1 * b * n2, keys["e_per_block"]), strict=True)),
        **dict(zip(PER_THREAD, (keys[key] for key in (*_THREAD_TILE, *_CLUSTERS)), strict=True)),
        "tensor_a_thread_lengths": (1, weight_e, weight_k, 1),
        "tensor_a_cluster_lengths": (1, keys[_WEIGHT_COPY[0]], 1, keys[_WEIGHT_COPY[1]]),
        "tensor_b_thread_lengths": (1, image_e, pixels, 1),
        "tensor_b_cluster_lengths": (1, keys[_IMAGE_COPY[0]], 1, n1 * b * n2 // pixels),
    }


def sequence(section_name: str, keys: Tunables, target: str) -> Iterator[Tunables]:
    """The valid tunables for one value of each of `SEQUENCE_KEYS`."""
    if min(keys[key] for key in SEQUENCE_KEYS) < 1:
        return
    m, n, k = (keys[key] for key in _MACRO_TILE)
    tile_m, tile_n = keys["micro_tile_m"], keys["micro_tile_n"]
    if m % tile_m or n % tile_n or m * n != tile_m * tile_n * keys["block_size"]:
        return
    base = {**_form(section_name, keys), **dict(zip(BLOCK, (m, n, k), strict=True))}
    division = sequencer.thread_division(m, n, tile_m, tile_n)
    listed = {key: [base[key]] for key in ("nxe", "nxb")}
    yield from sequencer.with_loads(base, division, target, listed, {})
