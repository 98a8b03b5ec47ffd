"""Generates a tiling's kernels in the order of launch, and the guards on the calls they take."""

import hashlib
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from . import split_k
from .code import Code
from .directions import backward_data, backward_weights, forward
from .epilogue import Epilogue, store_width
from .fma_products import FmaProducts
from .global_loads import GlobalLoader
from .listing import KernelListing, finish
from .main_loop import loop_bytes, main_loop
from .mfma import Mfma
from .mfma_products import MfmaProducts
from .products import Products
from .tensors import ROLES, SIZES, value_bits
from .tiling import Tiling
from .workgroup import Workgroup

SUMS = "sums"  # the workspace of a split product that needs a cast
POINTWISE = "r == s == stride == stride_x == 1 and padding == padding_x == 0"

_DIRECTIONS = {"fwd": forward, "bwd": backward_data, "wrw": backward_weights}
_WINDOWS = "max(h, w, r, s, stride, stride_x, padding, padding_x, dilation, dilation_x) < 2 ** 22"
_PHASES = "max(stride * dilation, stride_x * dilation_x) < 2 ** 30"
_MAX_GRID = 65535  # along y and z


class ConvProgram(NamedTuple):
    tiling: Tiling
    kernels: Sequence[KernelListing]
    guards: Sequence[str]  # on the sizes
    multiples: Mapping[str, int]  # what wide accesses need each expression to be a multiple of
    alignments: Mapping[str, int]  # in bytes, by tensor
    merges_taps: bool


def _elements(tensor: str) -> str:
    return " * ".join(SIZES[tensor])


def _bytes(tiling: Tiling, tensor: str) -> str:
    bits = value_bits(tiling, tensor)
    return f"{_elements(tensor)} {f'* {bits // 8}' if bits >= 8 else '// 2'}"


def _products(code: Code, tiling: Tiling) -> Products:
    if isinstance(tiling.instruction, Mfma):
        return MfmaProducts(code, tiling, tiling.instruction)
    return FmaProducts(code, tiling, tiling.instruction)


def _split_k_kernels(
    tiling: Tiling, label: str, main: KernelListing, width: int
) -> list[KernelListing]:
    result = ROLES[tiling.direction][2]
    summed, elements = SUMS if tiling.needs_a_cast else result, _elements(result)

    def finished(code: Code, name: str, each: int) -> KernelListing:
        grid = [f"cdiv({elements}, {split_k.THREADS * each})"]
        return finish(code, tiling, f"{main.symbol}_{name}", grid, split_k.THREADS)

    split_k.zero(zeroing := Code(label, [summed], tiling.gpu), summed, elements)
    kernels = [finished(zeroing, "zero", split_k.ZEROED), main]
    if tiling.needs_a_cast:
        summing = [a._replace(value=SUMS) if a.name == result else a for a in main.arguments]
        kernels[1] = main._replace(arguments=summing)
        casting = Code(label, [SUMS, result], tiling.gpu)
        split_k.cast(casting, SUMS, result, elements, tiling.types.stored, width)
        kernels.append(finished(casting, "cast", width))
    return kernels


def generate(tiling: Tiling) -> ConvProgram:
    """Raises UnfitError."""
    tensors, symbol = ROLES[tiling.direction], tiling.symbol
    code = Code(label := hashlib.sha256(symbol.encode()).hexdigest()[:10], tensors, tiling.gpu)
    gemm = _DIRECTIONS[tiling.direction](code, tiling)
    workgroup = Workgroup(code, tiling, gemm)
    a, b = (GlobalLoader(code, tiling, side, gemm, workgroup) for side in (tiling.a, tiling.b))
    main_loop(code, tiling, workgroup, [a, b], products := _products(code, tiling))
    wanted = store_width(tiling, gemm, products, b.share.width)
    width, lds = Epilogue(code, tiling, gemm, workgroup, products).write(wanted)
    lds = max(lds, loop_bytes(tiling))
    kernels = [finish(code, tiling, symbol, workgroup.grid, tiling.threads, lds)]
    if tiling.is_split:
        width = wanted if tiling.needs_a_cast else 1
        kernels = _split_k_kernels(tiling, label, kernels[0], width)

    vector_c, alignments = tiling.vector_c, dict[str, int]()
    multiples = {"cg": vector_c, "kg": vector_c} if vector_c > 1 else {}
    for view, each in ((gemm.a, a.share.width), (gemm.b, b.share.width), (gemm.c, width)):
        if each > 1:
            multiples[view.run.length] = math.lcm(multiples.get(view.run.length, 1), each)
        size, bits = tiling.types.size, 8 * tiling.element_size
        if view is gemm.c:
            size, bits = tiling.types.stored_size, tiling.types.stored_bits
        if (alignment := min(each * bits // 8, 4)) > size:
            alignments[view.tensor] = alignment
    guards = [POINTWISE if tiling.is_pointwise else _WINDOWS]
    if tiling.direction == "bwd" and not tiling.is_pointwise:
        guards.append(_PHASES)
    if vector_c > 1:
        guards.append(f"vector_c == {vector_c}")
    guards += (f"{length} % {each} == 0" for length, each in multiples.items())
    guards += (f"{_bytes(tiling, t)} < 2 ** 31" for t in tensors)
    guards += (f"{axis} <= {_MAX_GRID}" for axis in workgroup.grid[1:] if axis != "1")
    return ConvProgram(tiling, kernels, guards, multiples, alignments, not gemm.taps)
