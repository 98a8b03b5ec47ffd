"""Micro-operations as Triton."""

from ...ops import Program, launches
from ..walk import Rendered, entry_names
from . import functions
from .holding import without_repeats
from .walk import TritonWalk


def render_triton(
    program: Program, name: str, is_wide: bool = False, strides: bool = False
) -> Rendered:
    """`is_wide` gives indices 64 bits. With `strides`, parallel loops are right on any grid."""
    walks = [
        TritonWalk(program, without_repeats(ops), is_wide, strides) for ops in launches(program.ops)
    ]
    entries = entry_names(name, len(walks))
    code = list(map(TritonWalk.function, walks, entries))
    helpers = functions.definitions("\n".join(code))
    source = "\n\n\n".join(["import triton\nimport triton.language as tl", *helpers, *code]) + "\n"
    listed = [
        {"entry": entry, "call": walk.call(), "grid": [walk.grid]}
        for entry, walk in zip(entries, walks, strict=True)
    ]
    guards = list(dict.fromkeys(guard for walk in walks for guard in walk.guards()))
    unfused = {"enable_fp_fusion": False}  # NumPy rounds each product
    return Rendered(source, listed, {"guard": guards, "tunables": unfused})
