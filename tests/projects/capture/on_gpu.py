"""What only a GPU has: limits on resources, streams, graphs and torch.compile."""

import ops
import torch
import triton
import triton.language as tl

CONFIGS = [triton.Config({"K": 512}, num_stages=8), triton.Config({"K": 32})]


@triton.autotune(CONFIGS, key=[], cache_results=True)
@triton.jit
def product(a, b, out, n, K: tl.constexpr):
    rows, inner = tl.arange(0, 128), tl.arange(0, K)
    total = tl.zeros((128, 128), tl.float32)
    for start in range(0, n, K):
        left = tl.load(a + rows[:, None] * n + start + inner[None, :])
        total += tl.dot(left, tl.load(b + (start + inner[:, None]) * 128 + rows[None, :]))
    tl.store(out + rows[:, None] * 128 + rows[None, :], total)


torch.set_default_device("cuda")
a, b = torch.ones(128, 4096).half(), torch.ones(4096, 128).half()
product[(1,)](a, b, out := torch.empty(128, 128), 4096)
assert out.eq(4096).all()

with torch.cuda.stream(torch.cuda.Stream()):
    y = torch.zeros(32)
    torch.cuda._sleep(100_000_000)
    x = torch.full((32,), 3.0)
    ops.axpy[(1,)](x, y, 2.0, 32, 1, BLOCK=32)
torch.cuda.synchronize()

x, y = torch.ones(16), torch.zeros(16)
with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
    ops.axpy[(1,)](x, y, 2.0, 16, 1, BLOCK=32)
graph.replay()
assert y.tolist() == [2] * 16

torch.set_default_device(None)
assert torch.compile(lambda v: (v + 1) * 2)(y).tolist() == [6] * 16
