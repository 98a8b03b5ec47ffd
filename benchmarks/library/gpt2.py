"""examples/gpt2.py beside transformers' `generate` and a plain torch loop: tokens, and their rate.

It needs torch, transformers, the extra `gpt2`, and the bundle that `./run` builds. All three get
the threads of OMP_NUM_THREADS, or else every core. A rate includes the time for the prompt.
"""

import argparse
import runpy
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers
from torch.nn import functional

from benchmarks.helpers.cpu_timing import seconds_on_cpu
from benchmarks.helpers.tables import print_head, print_row
from kernmill_runtime.cpu import cpu

PROMPTS = (
    "The tallest mountain in Europe is",
    "Once",
    "def fibonacci(n):\n    if n < 2:",
    "Zürich, 3 May. The committee met on Tuesday, and after a long debate it decided that",
    "A compiler turns source text into machine code, in stages that each simplify it. " * 12,
)

Generate = Callable[[list[int], int], list[int]]


def with_transformers(model: Any, prompt: list[int], count: int) -> list[int]:
    ids = torch.tensor([prompt])
    settings = {"do_sample": False, "eos_token_id": None, "pad_token_id": 0}
    out = model.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=count, **settings)
    return list(out[0, len(prompt) :].tolist())


def with_plain_torch(model: Any, prompt: list[int], count: int) -> list[int]:
    """Only torch's own operators, with fused attention and a cache that is allocated once."""
    body, heads = model.transformer, model.config.n_head
    features = model.config.n_embd // heads
    cache = torch.empty(len(body.h), 2, 1, heads, len(prompt) + count, features)

    def linear(x: Any, layer: Any) -> Any:
        return torch.addmm(layer.bias, x, layer.weight)

    made, tokens, start = [], prompt, 0
    for _ in range(count):
        end = start + len(tokens)
        x = body.wte.weight[tokens] + body.wpe.weight[start:end]
        for block, entries in zip(body.h, cache, strict=True):
            projected = linear(block.ln_1(x), block.attn.c_attn)
            by_head = projected.view(1, len(x), 3, heads, features).permute(2, 0, 3, 1, 4)
            entries[..., start:end, :] = by_head[1:]
            keys, values = entries[..., :end, :]
            mixed = functional.scaled_dot_product_attention(
                by_head[0], keys, values, is_causal=not start
            )
            x += linear(mixed.transpose(1, 2).reshape(x.shape), block.attn.c_proj)
            hidden = functional.gelu(linear(block.ln_2(x), block.mlp.c_fc), approximate="tanh")
            x += linear(hidden, block.mlp.c_proj)
        tokens, start = [int(model.lm_head(body.ln_f(x[-1:])).argmax())], end
        made += tokens
    return made


def load_for_torch(name: str) -> Any:
    """With its weights laid out as the example's are, which is faster for torch too."""
    model = transformers.GPT2LMHeadModel.from_pretrained(name).eval()
    for weight in model.parameters():
        weight.data = weight.data.clone()  # no longer mapped from the file
    model.lm_head.weight.data = model.lm_head.weight.data.T.contiguous().T
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prompts", nargs="+", default=PROMPTS)
    parser.add_argument("--tokens", type=int, default=64)
    parser.add_argument("--turns", type=int, default=3, help="0 compares only the tokens")
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument("--bundle", default="generated/bundle")
    options = parser.parse_args()
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples/gpt2.py"))
    ours, tokenizer = example["load"](options.model, options.bundle)
    theirs = load_for_torch(options.model)
    ways: dict[str, Generate] = {
        "ours": lambda prompt, count: list(ours.generate(prompt, count)),
        "transformers": partial(with_transformers, theirs),
        "plain torch": partial(with_plain_torch, theirs),
    }
    title = (
        f"{options.model}: {options.tokens} tokens, and how many a second. {cpu().model}, threads: "
        f"{torch.get_num_threads()}, torch {torch.__version__}, "
        f"transformers {transformers.__version__}"
    )
    timed = [*ways, "ratio to the faster"] if options.turns else []
    print_head(title, ["tokens in the prompt", "same tokens", *timed])
    agreements = []
    for text in options.prompts:
        prompt = tokenizer.encode(text).ids
        calls = [partial(way, prompt, options.tokens) for way in ways.values()]
        agreements.append(len({tuple(call()) for call in calls}) == 1)
        cells = [len(prompt), "yes" if agreements[-1] else "NO"]
        if options.turns:
            rates = [options.tokens / time for time in seconds_on_cpu(calls, options.turns)]
            cells += [*(f"{rate:.1f}" for rate in rates), f"{rates[0] / max(rates[1:]):.2f}"]
        print_row(cells)
    if not all(agreements):
        sys.exit("the tokens differ")


if __name__ == "__main__":
    with torch.inference_mode():
        main()
