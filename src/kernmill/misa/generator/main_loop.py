"""The main loop over gemm_k. It loads the next block from memory while it multiplies this one."""

import itertools
from collections.abc import Sequence

from .code import MATRIX, AsmInstruction, Code, Register
from .global_loads import GlobalLoader
from .mfma import LANES
from .staging import LdsStage, lds_bytes
from .tiling import LDS_BYTES, Tiling
from .workgroup import Workgroup

LOOP, AFTER_THE_LOOP = "loop", "summed"
_REGISTERS_PER_CU = 4 * 512 * LANES
_USUAL_VGPRS = 64

Accumulators = dict[tuple[int, int], Register]  # by the wave's tile along gemm_m and gemm_n


def barrier(code: Code, tiling: Tiling) -> None:
    if tiling.threads > LANES:
        code("s_barrier")


def _block_bytes(tiling: Tiling) -> int:
    return lds_bytes(tiling, tiling.a) + lds_bytes(tiling, tiling.b)


def _buffers(tiling: Tiling) -> int:
    """Double buffering saves a barrier. It is used where its LDS does not lower the occupancy."""
    workgroups = _REGISTERS_PER_CU // ((tiling.accumulators + _USUAL_VGPRS) * tiling.threads)
    has_room = 0 < 2 * _block_bytes(tiling) * max(workgroups, 1) <= LDS_BYTES
    return 2 if has_room and tiling.threads > LANES else 1


def loop_bytes(tiling: Tiling) -> int:
    return _buffers(tiling) * _block_bytes(tiling)


def _clear(code: Code, tiling: Tiling) -> Accumulators:
    mfma, tiles = tiling.mfma, (range(len(side.tiles)) for side in (tiling.a, tiling.b))
    sums = {
        (m, n): code.accumulator(f"sum{m}_{n}", mfma.results) for m, n in itertools.product(*tiles)
    }
    code.comment("The sums start at zero.")
    if tiling.target == "gfx908":  # its MFMAs take no constant
        for tile, item in itertools.product(sums.values(), range(mfma.results)):
            code("v_accvgpr_write_b32", tile.part(item), 0)
        return sums
    zero = code.vector("zero", mfma.per_lane * tiling.types.size // 4)
    for word in range(zero.size):
        code("v_mov_b32", zero.part(word), 0)
    for tile in sums.values():
        code(mfma.name, tile, zero, zero, 0)
    return sums


def _multiply(code: Code, tiling: Tiling, stages: Sequence[LdsStage], sums: Accumulators) -> None:
    """Emits one block's MFMAs, and issues each step's LDS reads one step ahead."""
    mfma, steps = tiling.mfma, tiling.depth // (tiling.mfma.groups * tiling.pack)
    words = mfma.per_lane * tiling.types.size // 4
    ahead = [stage.read(0) for stage in stages]
    for step in range(steps):
        a, b = ahead
        if step + 1 < steps:
            ahead = [stage.read(step + 1) for stage in stages]
        code.wait_for_all([*a, *b])
        for word in range(0, a[0].size, words):
            left, right = ([each.part(word, words) for each in side] for side in (a, b))
            for (m, n), tile in sums.items():
                code(mfma.name, tile, left[m], right[n], tile)


def _interleave(
    products: Sequence[AsmInstruction], loads: Sequence[AsmInstruction]
) -> list[AsmInstruction]:
    """Spreads the loads and their arithmetic over the first half of the MFMAs, which hide them."""
    gaps = max(sum(each.unit == MATRIX for each in products) // 2, 1)
    share, interleaved, done = -(-len(loads) // gaps), [], 0
    for instruction in products:
        interleaved.append(instruction)
        if instruction.unit == MATRIX:
            interleaved += loads[done : (done := done + share)]
    return interleaved


def main_loop(
    code: Code, tiling: Tiling, workgroup: Workgroup, loaders: Sequence[GlobalLoader]
) -> Accumulators:
    code.comment("Start to load the first block.")
    for loader in loaders:
        loader.load()
    code.comment("Where this thread writes and reads in the LDS.")
    starts = 0, lds_bytes(tiling, tiling.a)
    sides = zip((tiling.a, tiling.b), loaders, starts, strict=True)
    stages = [LdsStage(code, tiling, *each) for each in sides]
    flip = code.scalar("to_other_buffer") if _buffers(tiling) == 2 else None
    if flip:
        code("s_mov_b32", flip, _block_bytes(tiling))
    sums = _clear(code, tiling)
    workgroup.compare()
    code("s_cbranch_scc0", code.local_label(AFTER_THE_LOOP))

    code.emit_label(LOOP)
    code.comment("Stage the block that has arrived.")
    is_shared = _block_bytes(tiling) > 0
    if is_shared and not flip:
        barrier(code, tiling)
    for stage in stages:
        stage.put()
    workgroup.advance([loader.set_tap for loader in loaders])
    if is_shared:
        barrier(code, tiling)
    code.comment("Multiply it, and load the next.")
    loads, products = list[AsmInstruction](), list[AsmInstruction]()
    with code.redirect(loads):
        for loader in loaders:
            loader.load()
    with code.redirect(products):
        _multiply(code, tiling, stages, sums)
    code.body += _interleave(products, loads)
    if flip:
        for address in (address for stage in stages for address in stage.addresses):
            code("v_add_u32", address, flip, address)
        code("s_sub_u32", flip, 0, flip)
    workgroup.compare()
    code("s_cbranch_scc1", code.local_label(LOOP))
    code.emit_label(AFTER_THE_LOOP)
    # The last loads are masked, but they still write their registers.
    code.wait_for_all([loader.registers for loader in loaders])
    return sums
