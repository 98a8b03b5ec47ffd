import triton
import triton.language as tl


@triton.jit
def matmul(a_tiles, b_tiles, out_tiles, TILE: tl.constexpr, DEPTH: tl.constexpr):
    top, left = tl.program_id(0) * TILE, tl.program_id(1) * TILE
    total = tl.zeros((TILE, TILE), tl.float32)
    for done in range(0, a_tiles.shape[1], DEPTH):
        total = tl.dot(a_tiles.load([top, done]), b_tiles.load([done, left]), total)
    out_tiles.store([top, left], total.to(out_tiles.dtype))
