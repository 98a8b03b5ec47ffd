import triton
import triton.language as tl


@triton.jit
def copy_tiles(source, sink):
    corner = [tl.program_id(0) * 16, tl.program_id(1) * 32]
    sink.store(corner, source.load(corner))
