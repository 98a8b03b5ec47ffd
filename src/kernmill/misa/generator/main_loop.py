"""The main loop over gemm_k. It loads the next block from memory while it multiplies this one."""

from collections.abc import Sequence

from .code import AsmInstruction, Code
from .global_loads import GlobalLoader
from .products import Products
from .staging import LdsStage, lds_bytes
from .tiling import LDS_BYTES, Tiling
from .workgroup import Workgroup

LOOP, AFTER_THE_LOOP = "loop", "summed"
_USUAL_VGPRS = 64


def barrier(code: Code, tiling: Tiling) -> None:
    if tiling.threads > tiling.lanes:
        code("s_barrier")


def _block_bytes(tiling: Tiling) -> int:
    return lds_bytes(tiling, tiling.a) + lds_bytes(tiling, tiling.b)


def _buffers(tiling: Tiling) -> int:
    """Double buffering saves a barrier. It is used where its LDS does not lower the occupancy."""
    registers = tiling.gpu.simds * tiling.gpu.registers * tiling.lanes
    workgroups = registers // ((tiling.accumulators + _USUAL_VGPRS) * tiling.threads)
    has_room = 0 < 2 * _block_bytes(tiling) * max(workgroups, 1) <= LDS_BYTES
    return 2 if has_room and tiling.threads > tiling.lanes else 1


def loop_bytes(tiling: Tiling) -> int:
    return _buffers(tiling) * _block_bytes(tiling)


def main_loop(
    code: Code,
    tiling: Tiling,
    workgroup: Workgroup,
    loaders: Sequence[GlobalLoader],
    products: Products,
) -> None:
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
    code.comment("The sums start at zero.")
    products.clear()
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
    loads = list[AsmInstruction]()
    with code.redirect(loads):
        for loader in loaders:
            loader.load()
    products.multiply(stages, loads)
    if flip:
        for address in (address for stage in stages for address in stage.addresses):
            code("v_add_u32", address, flip, address)
        code("s_sub_u32", flip, 0, flip)
    workgroup.compare()
    code("s_cbranch_scc1", code.local_label(LOOP))
    code.emit_label(AFTER_THE_LOOP)
    # The last loads are masked, but they still write their registers.
    code.wait_for_all([loader.registers for loader in loaders])
