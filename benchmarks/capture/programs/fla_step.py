"""One operation of fla-core, forward and backward: `python fla_step.py OPERATION [LENGTH]`."""

import sys
from collections.abc import Callable
from typing import Any

import torch
from fla.ops.delta_rule import chunk_delta_rule
from fla.ops.gla import fused_recurrent_gla
from fla.ops.linear_attn import chunk_linear_attn

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
BATCH, LENGTH, HEADS, WIDTH = (2, 2048, 4, 128) if DEVICE == "cuda" else (1, 80, 1, 32)


def _inputs(operation: str, length: int) -> dict[str, Any]:
    shape = BATCH, length, HEADS, WIDTH if operation == "chunk_delta_rule" else WIDTH // 2
    inputs = {name: torch.randn(shape, device=DEVICE) for name in "qkv"}
    if operation == "chunk_delta_rule":
        inputs["beta"] = torch.rand(shape[:-1], device=DEVICE)
    if operation == "fused_recurrent_gla":
        inputs["gk"] = torch.nn.functional.logsigmoid(torch.randn(shape, device=DEVICE) + 3)
    return {name: each.bfloat16().requires_grad_() for name, each in inputs.items()}


OPERATIONS: dict[str, Callable[..., Any]] = {
    "chunk_delta_rule": lambda **inputs: chunk_delta_rule(**inputs, use_qk_l2norm_in_kernel=True),
    "chunk_linear_attn": lambda **inputs: chunk_linear_attn(**inputs, normalize=False),
    "fused_recurrent_gla": fused_recurrent_gla,
}


def make_step(operation: str, length: int) -> Callable[[], dict[str, Any]]:
    """The step returns its loss, output and gradients."""
    torch.manual_seed(length)
    inputs = _inputs(operation, length)
    target = torch.randn_like(inputs["v"], dtype=torch.float32)

    def step() -> dict[str, Any]:
        output = OPERATIONS[operation](**inputs)[0]
        loss = (output.float() - target).square().mean()
        gradients = torch.autograd.grad(loss, list(inputs.values()))
        results = {"loss": loss.detach(), "output": output.detach()}
        return results | dict(zip(inputs, gradients, strict=True))

    return step


if __name__ == "__main__":
    length = int(sys.argv[2]) if sys.argv[2:] else LENGTH
    print("loss", make_step(sys.argv[1], length)()["loss"].item())
