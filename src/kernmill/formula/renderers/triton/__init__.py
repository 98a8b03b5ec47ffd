"""Micro-operations as Triton."""

from ...ops import Program, launches
from ..walk import RenderedProgram, entry_names
from . import functions
from .spellings import needs_subnormals_in_libdevice
from .subexpressions import eliminate_common_subexpressions
from .walk import TritonWalk


def render_triton(
    program: Program,
    name: str,
    is_wide: bool = False,
    strides: bool = False,
    is_shallow: bool = False,
) -> RenderedProgram:
    """`is_wide` gives indices 64 bits. With `strides`, parallel loops are right on any grid.

    With `is_shallow`, a matrix product keeps no second total, and a guard limits its depth.
    """
    walks = [
        TritonWalk(program, eliminate_common_subexpressions(ops), is_wide, strides, is_shallow)
        for ops in launches(program.ops)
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
    options = {"enable_fp_fusion": False}  # NumPy rounds each product
    if needs_subnormals_in_libdevice(program):
        options["enable_reflect_ftz"] = False
    return RenderedProgram(source, listed, {"guard": guards, "tunables": options})
