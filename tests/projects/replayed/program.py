"""Launches the kernels of ops.py, and prints a digest of the results."""

import hashlib
import sys

import ops
import torch
from triton.tools.tensor_descriptor import TensorDescriptor

torch.set_default_device("cuda" if torch.cuda.is_available() else "cpu")
torch.manual_seed(0)
n = int(sys.argv[1])


def grid(length):
    return lambda config: (-(-length // config["BLOCK"]),)


q, k, v = (torch.randn(rows, 16).bfloat16() for rows in (32, n, n))
padded, sums = torch.randn(32, 32).bfloat16(), torch.empty(32)
ops.attend[(2,)](q, k, v, padded[:, :16], sums, n, 32)

x, total, count = torch.randn(n), torch.zeros(1), torch.zeros(1, dtype=torch.int32)
kept = torch.full((n,), -1, dtype=torch.int32)
ops.compact[grid(n)](x, kept, count, n)
ops.square_and_sum[grid(n)](x, total, n)

a, b, added = torch.randn(3, 32, 16)
ops.add_tiles[(2,)]((a, added), TensorDescriptor.from_tensor(b, [16, 16]), 0.5)

x, y = torch.full((96,), 1.2345678), torch.empty(96)
ops.overruns[grid(96)](x, y)
y = 2 * x + torch.arange(96)  # so that its old contents are the results
ops.drops_its_tail[(1,)](y / 2, y, 96)
ops.races[grid(96)](x, total := torch.zeros(1), 96)
ops.has_a_short_grid[lambda c: (804 // c["BLOCK"],)](torch.randn(900), torch.randn(804))

results = padded.float(), sums, kept.sort().values, added, y, total
digest = hashlib.sha256(repr([each.tolist() for each in results]).encode())
print("results", digest.hexdigest())
