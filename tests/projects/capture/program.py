"""A script with no main guard. Its argument is the device."""

import enum
import sys
import threading

import ops
import torch
import triton
import triton.language as tl
from left.fills import fill as fill_left
from right.fills import fill as fill_right
from triton.tools.tensor_descriptor import TensorDescriptor

torch.set_default_device(sys.argv[1])
OFFSET = tl.constexpr(3)


class Mode(enum.Enum):
    PLAIN = 0
    SHIFTED = 1


@triton.jit
def shift(x):
    return x + OFFSET


def make_scale(factor):
    factor = tl.constexpr(factor)

    @triton.jit
    def scale(x, MODE: tl.constexpr):
        value = tl.load(x) * factor
        tl.store(x, value if MODE is None else ops.relu(shift(value)))

    return scale


@triton.jit
def gather(table, out):
    tl.store(out, tl.load(tl.load(table).to(out.dtype)))


def sum_of(n, activation):
    out = torch.full((1,), 99.0)
    x = torch.arange(n, dtype=torch.float32) - 4

    def grid(named):
        return (triton.cdiv(n, named["BLOCK"]),)

    ops.total[grid](x, out, torch.ones(4), n, ACT=activation, LABEL=n)
    return out.item()


assert sum_of(80, ops.relu) == sum(range(76))
assert sum_of(32, shift) == sum(range(-1, 31))

both = torch.arange(48, dtype=torch.bfloat16)
launch = ops.axpy[(1,)]
thread = threading.Thread(target=launch, args=(both[1:32:2], both[32:], 0.5, 16, 2, 16))
thread.start()
thread.join()
assert both[32:].tolist() == [32.5 + 2 * i for i in range(16)]

for n in range(17, 24):  # one specialization
    ops.axpy[(2,)](torch.ones(n), torch.ones(n), 2.0, n, 1, BLOCK=16)
large = torch.ones(1 << 19, dtype=torch.float16)
ops.axpy[(1,)](large, large.clone(), 2.0, 16, 1, BLOCK=16)

sums = torch.empty(32)
source = TensorDescriptor.from_tensor(torch.ones(32, 16), [1, 16])
ops.rows[lambda named: (32 // named["ROWS"],)](source, (sums, 2.0))
assert sums.tolist() == [32] * 32

one = torch.ones(1)
make_scale(2)[(1,)](one, None)
make_scale(5)[(1,)](one, Mode.SHIFTED)
assert one.item() == 13
gather[(1,)](torch.tensor([one.data_ptr()]), sums)
assert sums[0].item() == 13

fill_left[(1,)](sums, 16)
fill_right[(1,)](sums, 16)
print("the program has ended")
