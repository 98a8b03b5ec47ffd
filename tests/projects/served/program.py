"""Launches each function of ops.py, and checks its result. The argument is torch's device."""

import sys

import ops
import torch
import triton
from triton.tools.tensor_descriptor import TensorDescriptor


def blocks(named):
    return (triton.cdiv(named["n"], named["BLOCK"]),)


def numbers(n, device):
    return torch.arange(n, dtype=torch.float32, device=device) % 7


class Scale(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        out = torch.empty_like(x)
        ops.scale[blocks](x, out, len(x))
        return out

    @staticmethod
    def backward(context, gradient):
        out = torch.empty_like(gradient)
        ops.add[blocks](gradient.contiguous(), None, out, n=len(out))
        return out - 1


def main(device):
    for n in (512, 40):
        x = numbers(n, device).requires_grad_()
        out = Scale.apply(x)
        out.sum().backward()
        assert torch.equal(out, 2 * x + 1) and torch.equal(x.grad, torch.full_like(x, 2))

    x, out = numbers(512, device), torch.empty(512, device=device)
    ops.add[blocks](x, x, out, 512, alpha=3.0, FUNCTION=ops.negate)
    assert torch.equal(out, -2 * x)
    for each in {"num_ctas": 2, "BLOCK": 256}, {"launch_cooperative_grid": True}:
        ops.add[blocks](x, None, out.zero_(), 512, **each)
        assert torch.equal(out, 2 * x + 1), each

    if device == "cuda":
        ops.store_after_the_last_kernel[(1,)](out.zero_(), launch_pdl=True)
        assert out[0] == 1

    for n in (128, 100):
        ops.total[blocks](x, result := torch.zeros(1, device=device), n)
        assert result == x[:n].sum()

    ops.fill[2, 3, 2](out.zero_(), (2, 3), 1 << 33, 0.25 - (1 << 33), True)
    assert out[:13].tolist() == [0.25] * 12 + [0]

    triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device=device))
    source = TensorDescriptor.from_tensor(numbers(40 * 32, device).view(40, 32), [8, 32])
    ops.copy_tiles[(3,)](source, out := torch.empty(40, 32, device=device), 40)
    assert torch.equal(out, source.base)


if __name__ == "__main__":
    main(sys.argv[1])
