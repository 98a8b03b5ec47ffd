"""examples/gpt2.py on small made-up weights, against a float64 model that has no cache."""

import json
import runpy
import subprocess
import sys

import numpy as np
import pytest

import kernmill_runtime
from library_kernels import add_untuned
from support import CHECKOUT, STRICT
from temp_project import Project

pytestmark = pytest.mark.slow

SCRIPT = CHECKOUT / "examples/gpt2.py"
GPT2 = runpy.run_path(str(SCRIPT))["GPT2"]
WORDS, WIDTH, HEADS = 53, 36, 3
CONFIG = {
    "model_type": "gpt2",
    "activation_function": "gelu_new",
    "layer_norm_epsilon": 1e-5,
    "n_layer": 2,
    "n_head": HEADS,
    "n_embd": WIDTH,
    "n_positions": 140,
    "bos_token_id": 0,
}


@pytest.fixture(scope="module")
def built(tmp_path_factory, library_store):
    project = Project(tmp_path_factory.mktemp("gpt2"), library_store)
    for name in ("matmul", "softmax", "layernorm", "gelu"):
        add_untuned(project, name, ["float32"])
    project.run("targets=host", env=STRICT)
    return project


@pytest.fixture(scope="module")
def weights():
    rng = np.random.default_rng(0)
    shapes = {"ln_1": (1,), "attn.c_attn": (1, 3), "attn.c_proj": (1, 1)}
    shapes |= {"ln_2": (1,), "mlp.c_fc": (1, 4), "mlp.c_proj": (4, 1)}
    layers = {f"h.{i}.{name}": shape for i in (0, 1) for name, shape in shapes.items()}
    made = {"wte.weight": rng.normal(size=(WORDS, WIDTH))}
    made["wpe.weight"] = rng.normal(size=(CONFIG["n_positions"], WIDTH))
    for name, shape in (layers | {"ln_f": (1,)}).items():
        spread = 0.2 if len(shape) == 2 else 1
        made[f"{name}.weight"] = rng.normal(0, spread, [WIDTH * size for size in shape])
        made[f"{name}.bias"] = rng.normal(0, 0.1, WIDTH * shape[-1])
    return {name: weight.astype(np.float32) for name, weight in made.items()}


def logits_in_float64(weights, tokens):
    def linear(x, name):
        return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def normalize(x, name):
        x = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)
        return x * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    x = weights["wte.weight"][tokens].astype(float) + weights["wpe.weight"][: len(tokens)]
    for layer in ("h.0", "h.1"):
        parts = np.hsplit(linear(normalize(x, f"{layer}.ln_1"), f"{layer}.attn.c_attn"), 3 * HEADS)
        mixed = []
        for head in range(HEADS):
            q, k, v = parts[head::HEADS]
            attention = np.tril(np.exp(q @ k.T / np.sqrt(WIDTH / HEADS)))
            mixed.append(attention / attention.sum(1, keepdims=True) @ v)
        x = x + linear(np.hstack(mixed), f"{layer}.attn.c_proj")
        h = linear(normalize(x, f"{layer}.ln_2"), f"{layer}.mlp.c_fc")
        h = h / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (h + 0.044715 * h**3)))
        x = x + linear(h, f"{layer}.mlp.c_proj")
    return normalize(x, "ln_f") @ weights["wte.weight"].T


def test_logits_while_the_cache_grows(built, weights):
    lib = kernmill_runtime.load(built / "generated/bundle", counters=True)
    model = GPT2(lib, CONFIG, weights)
    tokens, cache = np.random.default_rng(1).integers(0, WORDS, 140), model.new_cache()
    wanted = logits_in_float64(weights, tokens)
    for step in np.split(tokens, [5, 6, 62, 63, 64, 65, 66, 135, 139]):
        got = model.next_logits(step, cache)
        np.testing.assert_allclose(got, wanted[cache.length - 1], atol=2e-4)
    assert not any(lib[name].counters().copied for name in lib)


@pytest.mark.parametrize("prompt", [[], [7], [*range(50), *range(20)]])
def test_greedy_tokens_up_to_the_last_position(built, weights, prompt):
    start = prompt or [CONFIG["bos_token_id"]]
    made = list(GPT2(built.load(), CONFIG, weights).generate(prompt, 140 - len(start)))
    wanted = logits_in_float64(weights, start + made).argmax(1)[len(start) - 1 : -1]
    assert made == list(wanted)
    assert len(set(made)) > 5


def test_what_it_cannot_do_is_refused(built, weights):
    with pytest.raises(ValueError, match="leaves room for 138"):
        next(GPT2(built.load(), CONFIG, weights).generate([1, 2], 139))
    for setting in ("model_type", "activation_function", "scale_attn_weights"):
        with pytest.raises(ValueError, match="other"):
            GPT2(built.load(), CONFIG | {setting: "other"}, weights)


def test_the_command_on_a_folder(built, weights, tmp_path):
    tokenizers = pytest.importorskip("tokenizers")
    save_file = pytest.importorskip("safetensors.numpy").save_file
    command = [sys.executable, SCRIPT, "w3 w9", "--tokens=4", f"--model={tmp_path}"]

    def run():
        return subprocess.run(command, cwd=built.root, capture_output=True, text=True)

    assert run().stderr == f"error: the folder {tmp_path} has no config.json\n"
    (tmp_path / "config.json").write_text(json.dumps(CONFIG))
    save_file({f"transformer.{k}": v for k, v in weights.items()}, tmp_path / "model.safetensors")
    vocabulary = {f"w{number}": number for number in range(WORDS)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "w0"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    tokens = [3, 9]
    for _ in range(4):
        tokens.append(logits_in_float64(weights, tokens)[-1].argmax())
    assert run().stdout.split() == [f"w{token}" for token in tokens]
