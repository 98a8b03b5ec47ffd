"""The keys of a section, under the names that MISA gave them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from kernmill_runtime.dtypes import DTYPES

Tunables = Mapping[str, Any]

TARGETS = ("gfx908", "gfx90a", "gfx942")
DIRECTIONS = ("fwd", "bwd", "wrw")
LAYOUTS = ("nchw", "nhwc")


class Precision(NamedTuple):
    dtype: str
    stored: str  # the result's dtype
    summed: str

    @property
    def size(self) -> int:
        return DTYPES[self.dtype].size

    @property
    def stored_size(self) -> int:
        return DTYPES[self.stored].size


PRECISIONS = {
    "fp32": Precision("float32", "float32", "float32"),
    "fp16": Precision("float16", "float16", "float32"),
    "bf16": Precision("bfloat16", "bfloat16", "float32"),
    "int8": Precision("int8", "int32", "int32"),
}

WORDS = {"direction": DIRECTIONS, "precision": tuple(PRECISIONS), "tensor_layout": LAYOUTS}
BLOCK = ("gemm_m_per_block", "gemm_n_per_block", "gemm_k_per_block")
WAVE = tuple(f"wave_{part}_{axis}" for part in ("tile", "step", "repeat") for axis in "mn")
LENGTHS = tuple(f"tensor_{t}_{part}_lengths" for t in "ab" for part in ("thread", "cluster"))
REQUIRED = ("direction", "precision", *BLOCK, *WAVE, *LENGTHS)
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
}
# These keys choose among code paths of MISA's, where this generator has only one.
WITHOUT_EFFECT = (
    "multihead", "allow_lds_reorder", "precache_soffset", "vector_c", "wavefront_size", "cumode",
    *(f"gemm_{axis}_unmerge_cluster" for axis in "mnk"),
)  # fmt: skip
KNOWN = (*REQUIRED, "tensor_layout", *DEFAULTS, *WITHOUT_EFFECT)
_WITHOUT_MFMA = ("gemm_m_per_thread", "lanegroup_tile_m")


class UnfitError(Exception):
    """The tunables describe no kernel. The message completes "the section ..."."""


def unsupported(tunables: Tunables, target: str) -> str | None:
    """Names what the section uses that this generator does not support, if anything."""
    layout = str(tunables.get("tensor_layout", ""))
    has_no_mfma = "wave_tile_m" not in tunables and any(key in tunables for key in _WITHOUT_MFMA)
    uses = {
        target: target not in TARGETS,
        f"the NCHWc layout {layout}": layout.startswith("nchwc"),
        "int4": tunables.get("precision") == "int4",
        "a tiling without MFMA": has_no_mfma and target in TARGETS,
    }
    return " and ".join(what for what, is_used in uses.items() if is_used) or None
