"""Micro-operations as C."""

from kernmill_runtime.dtypes import DTYPES

from ...ops import Accumulator, Arithmetic, Program, launches
from ..walk import RenderedProgram, entry_names
from . import functions
from .walk import CWalk

# NumPy rounds each product, and neither errno nor a floating-point trap may keep a loop scalar.
_FLAGS = ("-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math", "-fopenmp-simd")


def render_c(program: Program, name: str) -> RenderedProgram:
    walks = [CWalk(program, ops) for ops in launches(program.ops)]
    entries = entry_names(name, len(walks))
    code = "\n\n".join(map(CWalk.function, walks, entries))
    helpers = functions.definitions(code)
    macros = [f"#define {walks[0].name(key)} {value}" for key, value in program.tunables.items()]
    head = "\n".join([*macros, functions.INLINE] if helpers else macros)
    computed = (op.dtype for op in program.ops if isinstance(op, Arithmetic | Accumulator))
    wraps = any(DTYPES[dtype].is_integer for dtype in computed)
    listed = [
        {"entry": entry, "call": [*map(walk.passed, walk.parameters)]}
        for entry, walk in zip(entries, walks, strict=True)
    ]
    source = "\n\n".join([head, *helpers, code]).lstrip() + "\n"
    flags = [*_FLAGS, "-fwrapv"] if wraps else [*_FLAGS]
    return RenderedProgram(source, listed, {"flags": flags, "openmp": "auto"})
