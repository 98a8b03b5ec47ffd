"""A training step of a small random Llama with Liger's kernels: `python llama_step.py [LENGTH]`."""

import sys
from collections.abc import Callable
from typing import Any

import torch
from liger_kernel.transformers import apply_liger_kernel_to_llama
from transformers import LlamaConfig, LlamaForCausalLM

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
LENGTH = 512 if DEVICE == "cuda" else 16
HIDDEN, LAYERS, VOCABULARY = (1024, 4, 8192) if DEVICE == "cuda" else (128, 1, 256)

apply_liger_kernel_to_llama()
torch.manual_seed(0)
with torch.device(DEVICE):
    MODEL = LlamaForCausalLM(
        LlamaConfig(
            vocab_size=VOCABULARY,
            hidden_size=HIDDEN,
            intermediate_size=HIDDEN * 11 // 4,
            num_hidden_layers=LAYERS,
            num_attention_heads=HIDDEN // 64,
            num_key_value_heads=max(HIDDEN // 256, 1),
            attn_implementation="eager",  # torch's fused attention sums in no fixed order
            use_cache=False,
        )
    ).to(torch.bfloat16)
MODEL.train()


def make_step(length: int) -> Callable[[], dict[str, Any]]:
    """The step returns its loss and gradients."""
    torch.manual_seed(length)
    tokens = torch.randint(VOCABULARY, (2, length), device=DEVICE)

    def step() -> dict[str, Any]:
        MODEL.zero_grad()
        loss = MODEL(input_ids=tokens, labels=tokens).loss
        loss.backward()
        return {"loss": loss.detach()} | {n: each.grad for n, each in MODEL.named_parameters()}

    return step


if __name__ == "__main__":
    print("loss", make_step(int(sys.argv[1]) if sys.argv[1:] else LENGTH)()["loss"].item())
