"""The keys of a section, under the names that MISA gave them."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from kernmill_runtime.dtypes import DTYPES

from .gpus import GPUS

Tunables = Mapping[str, Any]

TARGETS = tuple(GPUS)
DIRECTIONS = ("fwd", "bwd", "wrw")
LAYOUTS = ("nchw", "nhwc")
# NCHWc keeps vectors of `vector_c` channels innermost. The suffix is the order of the weights.
VECTOR_LAYOUTS = ("nchwc_kcyxc", "nchwc_cyxkc")


class Precision(NamedTuple):
    dtype: str
    stored: str  # the result's dtype
    summed: str

    @property
    def size(self) -> int:
        return DTYPES[self.dtype].size

    @property
    def bits(self) -> int:
        return DTYPES[self.dtype].bits

    @property
    def stored_bits(self) -> int:
        return DTYPES[self.stored].bits

    @property
    def stored_size(self) -> int:
        return DTYPES[self.stored].size


PRECISIONS = {
    "fp32": Precision("float32", "float32", "float32"),
    "fp16": Precision("float16", "float16", "float32"),
    "bf16": Precision("bfloat16", "bfloat16", "float32"),
    "int8": Precision("int8", "int32", "int32"),
    "int4": Precision("int4", "int32", "int32"),
}

WORDS = {
    "direction": DIRECTIONS,
    "precision": tuple(PRECISIONS),
    "tensor_layout": (*LAYOUTS, *VECTOR_LAYOUTS),
}
BLOCK = ("gemm_m_per_block", "gemm_n_per_block", "gemm_k_per_block")
# A section divides its block by one of these three sets of keys. Only the first uses MFMAs.
WAVE = tuple(f"wave_{part}_{axis}" for part in ("tile", "step", "repeat") for axis in "mn")
LANEGROUP = tuple(
    f"lanegroup_{part}_{axis}" for part in ("tile", "wave", "repeat") for axis in "mn"
)
PER_THREAD = tuple(
    f"gemm_{axis}_{part}"
    for part in ("per_thread", "level0_cluster", "level1_cluster")
    for axis in "mn"
)
LENGTHS = tuple(f"tensor_{t}_{part}_lengths" for t in "ab" for part in ("thread", "cluster"))
_ALWAYS_REQUIRED = ("direction", "precision", *BLOCK, *LENGTHS)
# None stands for a default that follows from other keys.
DEFAULTS: dict[str, int | None] = {
    "wave_tile_k": None,
    "nxb": 0,
    "nxe": 1,
    "merge_e": 0,
    "vector_store": 0,
    "gemm_k_global_split": 0,
    "tensor_a_pass_through": 0,
    "tensor_b_pass_through": 0,
    "source_access_order": None,
    "vector_c": 1,
    "mini_weights": 0,
    "narrow_output": 0,
}
# These keys choose among code paths of MISA's, where this generator has only one.
WITHOUT_EFFECT = (
    "multihead", "allow_lds_reorder", "precache_soffset", "wavefront_size", "cumode",
    *(f"gemm_{axis}_unmerge_cluster" for axis in "mnk"),
)  # fmt: skip
KNOWN = (
    *_ALWAYS_REQUIRED, *WAVE, *LANEGROUP, *PER_THREAD, "tensor_layout", *DEFAULTS, *WITHOUT_EFFECT,
)  # fmt: skip


class UnfitError(Exception):
    """The tunables describe no kernel. The message completes "the section ..."."""


def division_keys(keys: Collection[str]) -> tuple[str, ...]:
    """WAVE, LANEGROUP or PER_THREAD: the set of which a section has the most keys."""
    return max(WAVE, LANEGROUP, PER_THREAD, key=lambda own: sum(key in keys for key in own))


def required_keys(keys: Collection[str]) -> tuple[str, ...]:
    return (*_ALWAYS_REQUIRED, *division_keys(keys))


def precision_of(tunables: Tunables) -> Precision:
    """With `narrow_output`, an integer result keeps only as many low bits as the inputs have."""
    types = PRECISIONS[tunables["precision"]]
    return types._replace(stored=types.dtype) if tunables.get("narrow_output") else types
