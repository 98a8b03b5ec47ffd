"""Generates text with GPT-2, whose matmuls, layer norms, softmax and GELU come from a bundle.

    pip install '.[gpt2]'
    python examples/gpt2.py "The tallest mountain in Europe is" --tokens 30

It takes the likeliest token at each step, and needs no torch.
"""

import argparse
import json
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import kernmill_runtime

Array = np.ndarray[Any, Any]

GELU_FORMS = {"gelu": "none", "gelu_new": "tanh", "gelu_pytorch_tanh": "tanh"}
# Settings of which only the usual value is implemented.
USUAL = {"scale_attn_weights": True, "scale_attn_by_inverse_layer_idx": False}


class Cache:
    """The keys and values so far, as [layer, 2, head, position, feature]."""

    def __init__(self, layers: int, heads: int, positions: int, features: int) -> None:
        self.entries = np.empty((layers, 2, heads, positions, features), np.float32)
        self.length = 0

    def extend(self, count: int) -> Array:
        """Counts in more tokens, and returns the mask of what each may not see."""
        self.length += count
        positions = np.arange(self.length)
        is_ahead = positions > positions[-count:, None]
        return np.where(is_ahead, np.float32(-np.inf), np.float32(0))


class GPT2:
    def __init__(self, lib: Any, config: dict[str, Any], weights: dict[str, Array]) -> None:
        if config.get("model_type") != "gpt2":
            raise ValueError(f"the model's type is {config.get('model_type')}, not gpt2")
        for setting, usual in USUAL.items():
            if config.get(setting, usual) != usual:
                raise ValueError(f"{setting}={config[setting]} is not implemented")
        if config["activation_function"] not in GELU_FORMS:
            raise ValueError(f"the activation {config['activation_function']} is not implemented")
        self.lib, self.config = lib, config
        self.weights = {
            name.removeprefix("transformer."): np.array(weight, np.float32)
            for name, weight in weights.items()
        }
        # A product with one row is fastest if the matrix has a column for each result.
        head = "lm_head.weight" if "lm_head.weight" in self.weights else "wte.weight"
        self.weights[head] = np.asfortranarray(self.weights[head])
        self.head = self.weights[head].T

    def new_cache(self) -> Cache:
        heads, positions = self.config["n_head"], self.config["n_positions"]
        return Cache(self.config["n_layer"], heads, positions, self.config["n_embd"] // heads)

    def _linear(self, x: Array, name: str) -> Any:
        return self.lib.matmul(x, self.weights[f"{name}.weight"], self.weights[f"{name}.bias"])

    def _normalize(self, x: Array, name: str) -> Any:
        weight, bias = self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        return self.lib.layernorm(x, weight, bias, self.config["layer_norm_epsilon"])

    def _attend(self, x: Array, layer: int, cache: Cache, mask: Array) -> Any:
        count, heads = len(x), self.config["n_head"]
        projected = self._linear(x, f"h.{layer}.attn.c_attn")
        by_head = projected.reshape(count, 3, heads, -1).transpose(1, 2, 0, 3)
        cache.entries[layer, :, :, cache.length - count : cache.length] = by_head[1:]
        queries, (keys, values) = by_head[0], cache.entries[layer, :, :, : cache.length]
        queries *= keys.shape[-1] ** -0.5
        scores = self.lib.matmul(queries, keys.swapaxes(1, 2))
        scores += mask
        self.lib.softmax(scores, out=scores)
        mixed = np.empty_like(x)
        self.lib.matmul(scores, values, out=mixed.reshape(count, heads, -1).swapaxes(0, 1))
        return self._linear(mixed, f"h.{layer}.attn.c_proj")

    def _feed_forward(self, x: Array, layer: int) -> Any:
        hidden = self._linear(x, f"h.{layer}.mlp.c_fc")
        form = GELU_FORMS[self.config["activation_function"]]
        self.lib.gelu(hidden, approximate=form, out=hidden)
        return self._linear(hidden, f"h.{layer}.mlp.c_proj")

    def next_logits(self, tokens: Sequence[int], cache: Cache) -> Any:
        """Adds the tokens to the cache, and scores each token that may follow them."""
        mask = cache.extend(len(tokens))
        positions = self.weights["wpe.weight"][cache.length - len(tokens) : cache.length]
        x = np.add(self.weights["wte.weight"][list(tokens)], positions, order="C")
        for layer in range(self.config["n_layer"]):
            x += self._attend(self._normalize(x, f"h.{layer}.ln_1"), layer, cache, mask)
            x += self._feed_forward(self._normalize(x, f"h.{layer}.ln_2"), layer)
        return self.lib.matmul(self._normalize(x[-1], "ln_f"), self.head)

    def generate(self, prompt: Sequence[int], count: int) -> Iterator[int]:
        """An empty prompt starts a new text. The end of a text does not stop it."""
        tokens, cache = list(prompt) or [self.config["bos_token_id"]], self.new_cache()
        if not 0 <= count <= (room := self.config["n_positions"] - len(tokens)):
            raise ValueError(
                f"cannot add {count} tokens: the model holds {self.config['n_positions']}, and "
                f"a prompt of {len(tokens)} leaves room for {max(room, 0)}"
            )
        for _ in range(count):
            tokens = [int(self.next_logits(tokens, cache).argmax())]
            yield tokens[0]


def find_file(model: str, name: str) -> str:
    if not Path(model).is_dir():
        from huggingface_hub import hf_hub_download

        return str(hf_hub_download(model, name))
    if not Path(model, name).is_file():
        raise FileNotFoundError(f"the folder {model} has no {name}")
    return str(Path(model, name))


def load(model: str, bundle: str) -> tuple[GPT2, Any]:
    """The model and its tokenizer, from a folder or by their name on the Hugging Face Hub."""
    from safetensors.numpy import load_file
    from tokenizers import Tokenizer

    lib = kernmill_runtime.load(bundle)
    config = json.loads(Path(find_file(model, "config.json")).read_bytes())
    tokenizer = Tokenizer.from_file(find_file(model, "tokenizer.json"))
    if hasattr(tokenizer, "compile"):  # from version 1.0 on, only a compiled one encodes
        tokenizer = tokenizer.compile()
    return GPT2(lib, config, load_file(find_file(model, "model.safetensors"))), tokenizer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("prompt", nargs="?", default="The tallest mountain in Europe is")
    parser.add_argument("--tokens", type=int, default=40, help="the most to generate")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name or a folder")
    parser.add_argument("--bundle", default="generated/bundle")
    options = parser.parse_args()
    try:
        model, tokenizer = load(options.model, options.bundle)
        prompt, made, start = tokenizer.encode(options.prompt).ids, [], time.perf_counter()
        for token in model.generate(prompt, options.tokens):
            made.append(token)
            if token == model.config.get("eos_token_id"):
                break
    except ModuleNotFoundError as error:
        sys.exit(f"error: this example needs {error.name}: pip install '.[gpt2]'")
    except (OSError, ValueError, kernmill_runtime.KernmillError) as error:
        sys.exit(f"error: {error}")
    rate = len(made) / (time.perf_counter() - start)
    print(tokenizer.decode(prompt + made))
    print(f"{len(made)} tokens, at {rate:.1f} a second", file=sys.stderr)


if __name__ == "__main__":
    main()
