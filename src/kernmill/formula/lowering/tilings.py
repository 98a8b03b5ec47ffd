"""The tiles that are proposed for a program. Those for a GPU were measured on an H100."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from kernmill_runtime.dtypes import DTYPES

from ..language.graph import Node, ancestors
from ..ops import Arithmetic, Load, Loop, Program
from ..sizes import product
from .placing import reduced_shape

Tuning = Mapping[str, int]

_PER_WARP = 32 * 16  # elements; a thread does best with 16
_LEAST_HELD, _LEAST_BLOCK = 128, 2048
_MOST_HELD_BYTES = 1 << 16
_LOOPED = {"ROWS": 1, "COLUMNS": 8192, "HOLD": 0, "num_warps": 16}
_FEW_TILES = 64 * 128 * 128  # results that would leave half of a GPU idle


class Proposal(NamedTuple):
    tuning: Tuning
    constraint: str | None = None
    suits: str | None = None


def held_rows(program: Program) -> Iterator[Proposal]:
    """Rows that stay in registers, from the shortest on, and then rows of any length."""
    lengths = [op.stop for op in program.ops if isinstance(op, Loop) and op.once]
    longest = max((int(each) for each in lengths if each.isdigit()), default=0)
    itemsize = max([2, *(DTYPES[op.dtype].size for op in program.ops if isinstance(op, Load))])
    columns = max(_LEAST_HELD, 1 << (longest - 1).bit_length())
    while columns * itemsize <= _MOST_HELD_BYTES:
        rows = max(_LEAST_BLOCK // columns, 1)
        tuning = {"ROWS": rows, "COLUMNS": columns, "HOLD": 1}
        if columns >= 8192 and itemsize == 2:  # more registers would keep a second block out
            tuning |= {"num_warps": columns // _PER_WARP // 2, "maxnreg": 64}
        else:
            tuning |= {"num_warps": min(rows * columns // _PER_WARP, 16)}
        is_portable = tuning["num_warps"] <= 16
        yield Proposal(tuning, None if is_portable else "target.warp_size == 32")
        if all(map(str.isdigit, lengths)) and is_portable:
            return
        columns *= 2
    yield Proposal(_LOOPED)


def whole_columns(nodes: Sequence[Node]) -> Proposal:
    """Narrow blocks save the second launch, where there are enough of them or they are short."""
    sizes = ((product(reduced_shape(node)), product(node.shape)) for node in nodes)
    fits = (f"{depth} >= 128 and ({width} >= 4096 or {depth} <= 2048)" for depth, width in sizes)
    tuning = {"WIDTH": 32, "DEPTH": 256, "num_warps": 16}
    return Proposal(tuning, suits=" and ".join(dict.fromkeys(fits)))


def blocks(program: Program) -> Proposal:
    """For a program that has no tile of two axes to choose."""
    loops = (op for op in program.ops if isinstance(op, Loop))
    if any(loop.lanes == "BLOCK" and not loop.parallel for loop in loops):
        return Proposal({"BLOCK": 4096, "num_warps": 8})
    is_long = any(
        isinstance(op, Arithmetic) and op.operation in ("sin", "cos") for op in program.ops
    )
    return Proposal({"BLOCK": 1024} if is_long and "BLOCK" in program.tunables else {})


def products_on_a_gpu(products: Sequence[Node]) -> Iterator[Proposal]:
    operands = ancestors(*(node.operands[0] for node in products))
    if not all(node.dtype.endswith("float16") for node in operands if node.operation == "tensor"):
        yield Proposal({"BM": 64, "BN": 64})
    elif products[1:]:
        yield Proposal({"BM": 128, "BN": 64})
    else:
        few = f"{product(products[0].shape)} <= {_FEW_TILES}"
        yield Proposal({"BM": 64, "BN": 64, "BK": 128}, suits=few)
        yield Proposal({"BM": 128, "BN": 128, "BK": 64, "num_warps": 8})


def products_on_a_cpu(products: Sequence[Node]) -> Iterator[Proposal]:
    """As much of the result as the registers hold."""
    size = 8 if any(node.dtype.endswith("64") for node in products) else 4
    for width, rows, vectors in ((64, 6, 4), (32, 6, 2), (16, 4, 2)):
        tile = {"BM": max(rows // len(products), 2), "BN": vectors * width // size}
        yield Proposal(tile, f"target.vector_bytes == {width}")
