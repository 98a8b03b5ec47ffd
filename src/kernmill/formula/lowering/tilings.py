"""The tiles that are proposed for a program. Those for a GPU were measured on Hopper cards."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from kernmill_runtime.dtypes import DTYPES

from ..language.graph import Node, ancestors
from ..operations import is_narrow
from ..ops import Arithmetic, Load, Loop, Program
from ..sizes import product
from .stages import reduced_shape

Tuning = Mapping[str, int]
Listed = Mapping[str, Sequence[Any]]  # the values that a config gives

_PER_WARP = 32 * 16  # elements; a thread does best with 16
_MIN_HELD, _MIN_BLOCK = 128, 2048
_MAX_HELD_BYTES = 1 << 16
_LOOPED_BLOCK = 8192
_MAX_WARPS = 16  # AMD's limit, where a warp has 64 threads
_LOADS_IN_FLIGHT = 2 * 132 * 64 * 128  # elements: two deep blocks on each multiprocessor
_FEW_TILES = 64 * 128 * 128  # results that would leave half of a GPU idle


class Proposal(NamedTuple):
    tuning: Tuning
    constraint: str | None = None
    suits: str | None = None
    settled: tuple[str, ...] = ()  # tunables whose listed values it has already gone through


def _held_lengths(program: Program, most: int, may_loop: bool) -> list[int]:
    lengths = [op.stop for op in program.ops if isinstance(op, Loop) and op.once]
    longest = max((int(each) for each in lengths if each.isdigit()), default=0)
    least = max(_MIN_HELD, 1 << (longest - 1).bit_length())
    found = [least << step for step in range((most // least).bit_length())]
    found = found or ([] if may_loop else [least])
    return found[:1] if all(map(str.isdigit, lengths)) else found


def _of_rows(hold: int, columns: int, listed: Listed) -> dict[str, int]:
    count = max(listed.get("ROWS", [max(_MIN_BLOCK // columns, 1)]))
    warps = min(max(count * columns // _PER_WARP, 1), _MAX_WARPS)
    return {"ROWS": count, "COLUMNS": columns, "HOLD": hold, "num_warps": warps}


def rows(program: Program, listed: Listed, warps: int | None) -> Iterator[Proposal]:
    """Proposes rows that stay in registers, from the shortest on, and then rows of any length.

    `warps` is the num_warps that another launch of the variant has fixed, if any.
    """
    itemsize = max([2, *(DTYPES[op.dtype].size for op in program.ops if isinstance(op, Load))])
    most_rows, holds = max(listed.get("ROWS", [1])), listed.get("HOLD", (0, 1))
    most = _MAX_HELD_BYTES // itemsize
    most = min(most, 2 * _PER_WARP * warps) if warps else most
    is_unrestricted = not warps and listed.keys().isdisjoint(["ROWS", "COLUMNS", "num_warps"])
    held = listed.get("COLUMNS") or _held_lengths(program, most // most_rows, 0 in holds)
    for columns in sorted(held) if 1 in holds else ():
        tuning = _of_rows(1, columns, listed)
        if is_unrestricted and columns >= 8192 and itemsize == 2:
            # With more registers, only one block would fit on an SM.
            tuning |= {"num_warps": min(columns // _PER_WARP // 2, 32), "maxnreg": 64}
        is_portable = tuning["num_warps"] <= _MAX_WARPS
        yield Proposal(tuning, None if is_portable else "target.warp_size == 32")
    looped = listed.get("COLUMNS") or [max(min(_LOOPED_BLOCK, most) // most_rows, _MIN_HELD)]
    for columns in looped if 0 in holds else ():
        yield Proposal(_of_rows(0, columns, listed))


def deep_columns(nodes: Sequence[Node]) -> dict[str, int]:
    """The tile for long columns. A thread keeps 32 sums, or 16 if they are several or wide."""
    is_light = sum(DTYPES[node.dtype].size for node in nodes) <= 4
    return {"WIDTH": 64, "DEPTH": 128 if is_light else 64, "num_warps": 8}


def column_blocks(tuning: Tuning) -> int:
    """The number of blocks that keeps enough loads in flight to saturate a GPU's memory."""
    return min(_LOADS_IN_FLIGHT // (tuning["WIDTH"] * tuning["DEPTH"]), 1024)


def whole_columns(nodes: Sequence[Node]) -> Iterator[Proposal]:
    """Unsplit columns need no second launch. They suit many columns, or short ones."""
    sizes = dict.fromkeys((product(reduced_shape(node)), product(node.shape)) for node in nodes)
    many = (f"{depth} >= 128 and {width} > 8448" for depth, width in sizes)
    yield Proposal(deep_columns(nodes), suits=" and ".join(many))
    short = (f"128 <= {depth} <= 2048" for depth, _ in sizes)
    yield Proposal({"WIDTH": 32, "DEPTH": 256, "num_warps": 16}, suits=" and ".join(short))


def blocks(program: Program) -> Proposal:
    """The proposal for a program that has no two-dimensional tile to choose."""
    loops = (op for op in program.ops if isinstance(op, Loop))
    if any(loop.lanes == "BLOCK" and not loop.parallel for loop in loops):
        return Proposal({"BLOCK": 4096, "num_warps": 8})
    operations = {op.operation for op in program.ops if isinstance(op, Arithmetic)}
    has_long_code = not operations.isdisjoint(["sin", "cos"])
    return Proposal({"BLOCK": 1024} if has_long_code and "BLOCK" in program.tunables else {})


def _are_plain_halves(matrices: Sequence[Node]) -> bool:
    """Whether all are float16 or all bfloat16. Others are multiplied in float32, and need twice
    the shared memory."""
    nodes = ancestors(*matrices)
    dtypes = {node.dtype for node in nodes} - {"float32"}
    return dtypes in ({"float16"}, {"bfloat16"}) and all(
        node.operation in ("view", "cast") or (node.operation == "tensor" and node.dtype in dtypes)
        for node in nodes
    )


def products_on_a_gpu(
    products: Mapping[Node, Sequence[Node]], results: Iterable[Node]
) -> Iterator[Proposal]:
    """Compensated summation costs registers, so SHALLOW omits it where narrow results hide it."""
    if not all(map(_are_plain_halves, products.values())):
        yield Proposal({"BM": 64, "BN": 64})
        return
    are_narrow = all(is_narrow(node.dtype) for node in results)
    shallow = {"SHALLOW": 1} if are_narrow else {}
    general = {"BM": 128, "BN": 64, "num_warps": 8}
    if len(products) > 1:
        large = {"BM": 128, "BN": 64}
    else:
        few = f"{product(next(iter(products)).shape)} <= {_FEW_TILES}"
        yield Proposal({"BM": 64, "BN": 64, "BK": 128} | shallow, suits=few)
        large, general["BK"] = {"BM": 128, "BN": 128, "BK": 64, "num_warps": 8}, 64
    if are_narrow:
        yield Proposal(large | shallow)
    yield Proposal(general)


def products_on_a_cpu(products: Mapping[Node, Sequence[Node]]) -> Iterator[Proposal]:
    """For each vector width, the largest tile of the result that fits the registers."""
    size = 8 if any(node.dtype.endswith("64") for node in products) else 4
    for width, rows, vectors in ((64, 6, 4), (32, 6, 2), (16, 4, 2)):
        tile = {"BM": max(rows // len(products), 2), "BN": vectors * width // size}
        yield Proposal(tile, f"target.vector_bytes == {width}")
