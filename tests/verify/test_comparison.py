"""NumPy models of right kernels pass every kind of data, and models of wrong ones fail."""

# ruff: noqa: E501
import re

import ml_dtypes
import numpy as np
import pytest

from numpy_kernels import Model

pytestmark = pytest.mark.slow
f32 = np.float32


def bf16(x):
    return x.astype(ml_dtypes.bfloat16).astype(f32)


def f16(x):
    return x.astype(np.float16).astype(f32)


def cut(x, bits=16):
    return (np.asarray(x, f32).view(np.uint32) >> bits << bits).view(f32)


def in_order(terms):
    """Sums the last axis from left to right."""
    return np.cumsum(terms, -1)[..., -1:]


def tensor_cores(a, b, kept_bits, flush_every=None):
    """Adds 32 products at a time to a sum that is truncated, and may move that to float32."""
    total = part = np.zeros((len(a), b.shape[1]), f32)
    for start in range(0, len(b), 32):
        part = cut(
            part + a[:, start : start + 32] @ b[start : start + 32].astype(float), 24 - kept_bits
        )
        if flush_every and (start + 32) % flush_every == 0:
            total, part = total + part, np.zeros_like(part)
    return total + part


def gelu_tanh(x):
    """The hardware's tanh has 11 bits."""
    return x / 2 * (1 + cut(np.tanh(f32(0.7978845608) * (x + f32(0.044715) * x**3)), 12))


def online_softmax(x, guards=True):
    top, total = np.full((len(x), 1), -np.inf, f32), f32(0)
    for start in range(0, x.shape[1], 256):
        new = np.fmax(top, np.fmax.reduce(block := x[:, start : start + 256], 1, keepdims=True))
        shift = np.where(np.isneginf(new), f32(0), new) if guards else new
        total = total * np.exp(top - shift) + np.exp(block - shift).sum(1, keepdims=True)
        top = new
    return np.exp(x - top) / total


def flash_attention(q, k, v, rounded):
    """Causal. Each query skips the keys that it does not see, even where they hold NaN."""
    scores = q @ k.T * f32(q.shape[1] ** -0.5)
    out = np.empty_like(q)
    for row in range(min(len(q), len(k)) - 1, -1, -1):
        rows = slice(row, None if row == len(k) - 1 else row + 1)
        seen = scores[rows, : row + 1]
        weights = np.exp(seen - np.fmax.reduce(seen, 1, keepdims=True))
        out[rows] = rounded(weights) @ v[: row + 1] / weights.sum(1, keepdims=True)
    return out


def layernorm(x, variance):
    mean = in_order(x) / f32(x.shape[1])
    return (x - mean) / np.sqrt(variance(x, mean) + f32(1e-5))


def rope(x, narrow=f32):
    s, d, _ = x.shape
    rates = f32(500000) ** (-np.arange(d, dtype=f32) / f32(d))
    angle = np.arange(s, dtype=f32)[:, None] * narrow(rates)
    cos, sin = np.cos(angle), np.sin(angle)
    return np.stack([x[..., 0] * cos - x[..., 1] * sin, x[..., 0] * sin + x[..., 1] * cos], -1)


def quantize(x, to_integer):
    scale = np.fmax(np.fmax.reduce(abs(x), 1), f32(1e-8)) / f32(127)
    return to_integer(x * (1 / scale[:, None])), scale


def top_three(x, last=False, spoil=None):
    order = np.argsort(x, 1, "stable")[:, ::-1] if last else np.argsort(-x, 1, "stable")
    index = order[:, :3].copy()
    values = np.take_along_axis(x, index, 1)
    if spoil == "repeats":
        index[:, 1] = np.where(values[:, 1] == values[:, 0], index[:, 0], index[:, 1])
    if spoil == "swaps":
        index = index[:, [0, 2, 1]]
    return values, index


def signature(inputs, outputs, more=""):
    def arguments(text):
        return ", ".join(f'{n}: "{t}"' for n, t in re.findall(r"(\w+): (\w+(?:\[.*?\])?)", text))

    return f"inputs: {{{arguments(inputs)}}}\noutputs: {{{arguments(outputs)}}}\n{more}"


def product(given, result):
    return signature(f"a: {given}[m, k], b: {given}[k, n]", f"out: {result}[m, n]")


def rows(dtype, more=""):
    return signature(f"x: {dtype}[m, n]", f"out: {dtype}[m, n]", more)


VECTOR = signature("x: float32[n]", "out: float32[n]")
GELU = "lambda a, b: (v := a @ b) / (1 + np.exp(-1.5957691216 * v * (1 + 0.044715 * v * v)))"
SOFTMAX = "lambda x: (e := np.exp(x - x.max(1, keepdims=True))) / e.sum(1, keepdims=True)"
LAYERNORM = "lambda x: (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)"
ATTENTION = """lambda q, k, v, lq, lk, d: (w := np.exp((s := np.where(
    np.arange(lk) > np.arange(lq)[:, None], -np.inf, q @ k.T * d**-0.5)) - s.max(1, keepdims=True)
    )) @ v / w.sum(1, keepdims=True)"""
TOP_THREE = signature(
    "x: bfloat16[m, n]", "top: bfloat16[m, 3], at: int32[m, 3]", "requires: n > 3"
)
TOP_KERNELS = {
    None: [top_three, lambda x: top_three(x, last=True)],
    "of at are wrong": [lambda x, s=s: top_three(x, spoil=s) for s in ("repeats", "swaps")],
}

# For each name: a config, a reference, and kernels by the message that they must fail with.
MODELS = {
    "bfloat16 matmul": (product("bfloat16", "bfloat16"), "lambda a, b: a @ b", {
        None: [
            lambda a, b: tensor_cores(a, b, 23),
            lambda a, b: bf16(a[:, ::2] @ b[::2]) + bf16(a[:, 1::2] @ b[1::2]),
        ],
        "on average .* too small": [lambda a, b: a @ b * f32(0.99)],
        "towards zero": [lambda a, b: cut(a @ b)],
        "sign values": [lambda a, b: np.delete(a, slice(2048, 2049), 1) @ np.delete(b, slice(2048, 2049), 0)],
    }),
    "float16 matmul with gelu": (product("float16", "float16"), GELU, {
        None: [lambda a, b: gelu_tanh(tensor_cores(a, b, 23)), lambda a, b: gelu_tanh(f16(a @ b))],
        "fewer bits": [lambda a, b: bf16(gelu_tanh(a @ b))],
    }),
    "a few results, all in gelu's tail": (
        signature("a: bfloat16[2, k], b: bfloat16[k]", "out: bfloat16[2]"), GELU, {
            None: [lambda a, b: np.where((v := a @ b) < -6, -6e-9, gelu_tanh(v))],
            "are wrong": [lambda a, b: np.where((v := a @ b) < -6, -0.5, gelu_tanh(v))],
        },
    ),
    "float8 matmul with gelu": (product("float8_e4m3fn", "bfloat16"), GELU, {
        None: [lambda a, b: gelu_tanh(tensor_cores(a, b, 14, flush_every=128))],
    }),
    "float8 matmul with relu": (product("float8_e4m3fn", "bfloat16"), "lambda a, b: np.maximum(a @ b, 0)", {
        None: [lambda a, b: np.maximum(tensor_cores(a, b, 14, flush_every=128), 0)],
        "NaN values": [lambda a, b: np.fmax(a @ b, 0)],
    }),
    "float8 cast": (signature("x: float32[n]", "out: float8_e5m2[n]"), "lambda x: x", {
        None: [lambda x: x],
        "are wrong|towards zero": [lambda x: cut(x, 21)],
    }),
    "bfloat16 cast": (signature("x: float32[n]", "out: bfloat16[n]"), "lambda x: x", {
        None: [lambda x: x],
        "not rounded to even": [lambda x: cut((x.view(np.uint32) + 0x8000).view(f32))],
        "NaN values": [lambda x: cut(((u := x.view(np.uint32)) + 0x7FFF + (u >> 16 & 1)).view(f32))],
    }),
    "bfloat16 mean": (signature("x: bfloat16[m, n]", "out: bfloat16[m]"), "lambda x: x.mean(1)", {
        None: [lambda x: bf16(x.sum(1)) * bf16(f32(1 / x.shape[1]))],
        "wrong": [lambda x: x[:, : -1 if x.shape[1] > 2000 else None].sum(1) / f32(x.shape[1])],
    }),
    **{f"{dtype} attention": (
        signature(f"q: {dtype}[lq, d], k: {dtype}[lk, d], v: {dtype}[lk, d]", f"out: {dtype}[lq, d]", "requires: d <= 128"),
        ATTENTION, {
            None: [lambda q, k, v, r=rounded: flash_attention(q, k, v, r)],
            "too large|are wrong": [lambda q, k, v, r=rounded: flash_attention(q, k, v, r) * f32(1.01)],
        },
    ) for dtype, rounded in {"bfloat16": bf16, "float16": f16}.items()},
    "rmsnorm that rounds before its weight": (
        signature("x: bfloat16[m, n], w: bfloat16[n]", "out: bfloat16[m, n]"),
        "lambda x, w: x / np.sqrt((x * x).mean(1, keepdims=True) + 1e-6) * w", {
            None: [
                lambda x, w, r=r: bf16(x * r(1 / np.sqrt(r((x * x).mean(1, keepdims=True)) + f32(1e-6)))) * w
                for r in (f32, bf16)
            ],
        },
    ),
    **{f"{dtype} softmax": (rows(dtype), SOFTMAX, {
        None: [online_softmax],
        "masked x|infinite": [lambda x: online_softmax(x, guards=False)],
    }) for dtype in ("float32", "float16", "bfloat16")},
    "softmax that gives zeros for a masked row": (
        rows("float32"),
        """lambda x: (e := np.exp(x - np.maximum(x.max(1, keepdims=True), -1e300))) / np.maximum(
            e.sum(1, keepdims=True), 1e-300)""", {
            None: [lambda x: np.where(np.isneginf(x).all(1, keepdims=True), 0, online_softmax(x))],
            "masked x": [online_softmax],
        },
    ),
    "float32 layernorm": (rows("float32"), LAYERNORM, {
        None: [lambda x: layernorm(x, lambda x, mean: in_order((x - mean) ** 2) / f32(x.shape[1]))],
        "offset|constant": [lambda x: layernorm(x, lambda x, mean: np.maximum((x * x).mean(1, keepdims=True) - mean**2, 0))],
    }),
    "bfloat16 layernorm": (rows("bfloat16"), LAYERNORM, {
        None: [lambda x: layernorm(x, lambda x, mean: ((x - mean) ** 2).mean(1, keepdims=True))],
    }),
    "bfloat16 silu": (signature("x: bfloat16[n]", "out: bfloat16[n]"), "lambda x: 0.3 * x / (1 + np.exp(-x))", {
        None: [lambda x: bf16(bf16(f32(0.3)) * x) * bf16(1 / bf16(1 + bf16(np.exp(-x))))],
        "on average .* too small": [lambda x: f32(0.2982) * x / (1 + np.exp(-x))],
    }),
    **{f"{dtype} gelu": (
        signature(f"x: {dtype}[n]", f"out: {dtype}[n]", "shapes: {n: 100000}"),
        "lambda x: x / 2 * (1 + np.tanh(0.7978845608 * (x + 0.044715 * x**3)))", {
            None: [lambda x: x * f16(1 / (1 + np.exp(-f16(f32(1.5957691216)) * (x + f32(0.044715) * x**3))))],
        },
    ) for dtype in ("float16", "bfloat16")},
    "a clamp whose bounds may cross": (
        signature("x: float32[n], low: float32, high: float32", "out: float32[n]"),
        "lambda x, low, high: np.clip(x, low, high)", {
            None: [lambda x, low, high: np.where(x < low, low, np.minimum(x, high))],
            "wrong": [lambda x, low, high: np.minimum(x, high)],
        },
    ),
    "a histogram of floats": (signature("x: float32[n]", "out: int32[8]"), "lambda x: np.histogram(x, 8, (-2, 2))[0]", {
        None: [lambda x: np.bincount(np.minimum((x[abs(x) <= 2] + 2) * 2, 7).astype(int), minlength=8)],
        "(halfway|tied) values": [
            lambda x: np.bincount(np.minimum((x[(x >= -2) & (x < 2)] + 2) * 2, 7).astype(int), minlength=8),
            lambda x: np.bincount(np.maximum(np.ceil(x[abs(x) <= 2] * 2) + 3, 0).astype(int), minlength=8),
        ],
    }),
    **{f"a mean over the labels that are not {name}": (
        signature(f"x: float32[n], labels: int32[n]{scalar}", "out: float32", f"data: {{labels: {{range: [{low}, 50]}}}}\nrequires: n > 8"),
        "lambda x, labels, skip=-1: x[labels != skip].sum() / max((labels != skip).sum(), 1)", {
            None: [lambda x, labels, skip=-1: x[labels != skip].sum() / max((labels != skip).sum(), 1)],
            "padding values|zero values": [lambda x, labels, skip=-1: x[labels != skip].sum() / (labels != skip).sum()],
        },
    ) for name, scalar, low in (("negative", "", -1), ("a scalar", ", skip: int32", 0))},
    "a long axis that is not summed over": (VECTOR + "shapes: {n: 300000}", "lambda x: x + np.roll(x, 1)", {
        None: [lambda x: x + np.roll(x, 1)],
        "n=300000": [lambda x: (x + np.roll(x, 1)) * f32(1.0003 if x.size > 10**5 else 1)],
    }),
    "a long axis that is summed over": (
        VECTOR + "shapes: {n: 300000}", "lambda x: x / (1 + np.exp(-abs(x)).sum())",
        {None: [lambda x: x / (1 + in_order(np.exp(-abs(x)))) * f32(1.0003 if x.size > 10**5 else 1)]},
    ),
    "expm1": (VECTOR, "lambda x: np.expm1(x)", {
        None: [lambda x: np.expm1(x)], "tiny values": [lambda x: np.exp(x) - 1],
    }),
    "a reference that cancels as the kernel does": (VECTOR, "lambda x: np.exp(x) - 1", {
        None: [lambda x: np.expm1(x), lambda x: np.exp(x) - 1],
    }),
    "rounding": (VECTOR, "lambda x: np.rint(x)", {
        None: [lambda x: np.rint(x)], "halfway values": [lambda x: np.floor(x + f32(0.5))],
    }),
    "a mask": (signature("x: float32[n], keep: bool[n]", "out: float32[n]"), "lambda x, keep: x * keep", {
        None: [lambda x, keep: x * keep, lambda x, keep: np.where(keep, x, 0)],
        "NaN values": [lambda x, keep: x * keep + 0 * np.roll(x, 1)],
    }),
    "a maximum": (signature("x: float32[m, n]", "out: float32[m]"), "lambda x: x.max(1)", {
        None: [lambda x: x.max(1), lambda x: np.fmax.reduce(x, 1, initial=np.finfo(f32).min)],
        "masked x": [lambda x: x.max(1, initial=-1e9)],
    }),
    "a sum that skips NaN": (signature("x: float32[m, n]", "out: float32[m]"), "lambda x: np.nansum(x, 1)", {
        None: [lambda x: np.nansum(x, 1)], "NaN values": [lambda x: x.sum(1)],
    }),
    "a histogram": (signature("x: uint8[n]", "out: int32[256]"), "lambda x: np.bincount(x, minlength=256)", {
        None: [lambda x: np.bincount(x, minlength=256)],
        "constant values": [lambda x: np.bincount(x, minlength=256).astype(np.uint16)],
    }),
    "a float64 sum with a float32 scalar": (
        signature("x: float64[n], alpha: float32", "out: float64"), "lambda x, alpha: alpha * x.sum()", {
            None: [lambda x, alpha: alpha * in_order(x)[0]],
            "wrong": [lambda x, alpha: alpha * x.astype(f32).sum()],
        },
    ),
    "a float64 sum of float32 products": (
        signature("a: float32[n], b: float32[n]", "out: float64"), "lambda a, b: a @ b", {
            None: [lambda a, b: a.astype(float) @ b, lambda a, b: (a * b).sum(dtype=float)],
            "wrong": [lambda a, b: in_order(a * b)[0], lambda a, b: (a * b).sum()],
        },
    ),
    "a float32 gradient of float16 products": (
        signature("dy: float16[m, n], x: float16[m, n]", "dw: float32[n]"), "lambda dy, x: (dy * x).sum(0)", {
            None: [lambda dy, x: f16(dy * x).sum(0)],
            "wrong": [lambda dy, x: f16(f16(dy * x).sum(0)), lambda dy, x: bf16(dy * x).sum(0)],
        },
    ),
    "such a gradient of one wide row, or of many": (
        signature("dy: float16[m, n], x: float16[m, n]", "dw: float32[n]", "shapes: [{m: 1, n: 500}, {m: 40, n: 500}]"),
        "lambda dy, x: (dy * x).sum(0)", {
            None: [lambda dy, x: f16(dy * x).sum(0)],
            "wrong": [lambda dy, x: f16(f16(dy * x).sum(0)), lambda dy, x: bf16(dy * x).sum(0)],
        },
    ),
    **{f"a layernorm's gradient of float16 products, by {name}": (
        signature("dy: float16[m, n], x: float16[m, n], mean: float32[m], rstd: float32[m]", "dw: float32[n]"),
        f"lambda dy, x, mean, rstd: {total.format('(x - mean[:, None]) * rstd[:, None]')}", {
            None: [lambda dy, x, mean, rstd: f16(dy * (x - mean[:, None]) * rstd[:, None]).sum(0)],
            "wrong": [lambda dy, x, mean, rstd: bf16(dy * (x - mean[:, None]) * rstd[:, None]).sum(0)],
        },
    ) for name, total in {"sum": "(dy * {}).sum(0)", "einsum": "np.einsum('mn,mn->n', dy, {})"}.items()},
    "rope": (
        signature("x: float32[s, d, 2]", "out: float32[s, d, 2]", "shapes: {s: 8192, d: 8}"),
        """lambda x, s, d: (z := (x[..., 0] + 1j * x[..., 1]) * np.exp(1j * np.outer(
            np.arange(s), 500000.0 ** (-np.arange(d) / d)))).view(float).reshape(x.shape)""",
        {None: [rope], "wrong": [lambda x: rope(x, f16)]},
    ),
    "quantization": (
        signature("x: bfloat16[m, n]", "q: int8[m, n], scale: float32[m]"),
        "lambda x: (np.rint(x / (s := np.maximum(abs(x).max(1), 1e-8) / 127)[:, None]), s)",
        {None: [lambda x: quantize(x, np.rint)], "of q are wrong": [lambda x: quantize(x, np.trunc)]},
    ),
    **{f"top three by {name}": (
        TOP_THREE, f"lambda x: (np.take_along_axis(x, i := {index}, 1), i)", TOP_KERNELS
    ) for name, index in {
        "argsort": "np.argsort(-x, 1)[:, :3]",
        "a reversed argsort": "x.argsort(1)[:, ::-1][:, :3]",
        "a loop": "np.array([np.argsort(-row)[:3] for row in x])",
        "argpartition": """np.take_along_axis(p := np.argpartition(-x, 3, 1)[:, :3],
            np.argsort(-np.take_along_axis(x, p, 1), 1), 1)""",
    }.items()},
    "top three by a stable sort": (
        TOP_THREE, "lambda x: (np.take_along_axis(x, i := np.argsort(-x, 1, 'stable')[:, :3], 1), i)",
        {None: [top_three], "first of equal values": [lambda x: top_three(x, last=True)]},
    ),
    "is sorted": (signature("x: int32[n]", "out: bool"), "lambda x: (np.diff(x) >= 0).all()", {
        None: [lambda x: (x[1:] >= x[:-1]).all()],
        r"element \d+ of x": [lambda x: (np.delete(np.diff(x), slice(63, None, 64)) >= 0).all()],
    }),
    "all finite": (signature("x: float32[n]", "out: bool"), "lambda x: np.isfinite(x).all()", {
        None: [lambda x: np.isfinite(x).all()], "of x infinite": [lambda x: ~np.isnan(x).any()],
    }),
    "any negative": (signature("x: float32[m, n]", "out: bool"), "lambda x: (x < 0).any()", {
        None: [lambda x: (x < 0).any()],
        r"element \d+ of x": [lambda x: (x.ravel()[: -1 if x.size > 50 else None] < 0).any()],
    }),
}  # fmt: skip


# The same references as users of torch write them. Every kernel must get the same verdict.
IN_TORCH = {
    "float16 matmul with gelu": "lambda a, b: F.gelu(a.float() @ b, approximate='tanh')",
    "float8 matmul with relu": "lambda a, b: F.relu(a @ b)",
    "bfloat16 cast": "lambda x: x",
    "float32 softmax": "lambda x: F.softmax(x, -1, dtype=torch.float32).to(x.dtype)",
    "bfloat16 softmax": "lambda x: (e := (x - x.max(1, keepdim=True).values).exp()) / e.sum(1, keepdim=True)",
    "float32 layernorm": "lambda x, n: F.layer_norm(x.float(), (n,))",
    "a clamp whose bounds may cross": "lambda x, low, high: x.clamp(low, high)",
    "a histogram of floats": "lambda x: torch.histc(x, 8, -2, 2).int()",
    "a reference that cancels as the kernel does": "lambda x: x.exp_().sub_(1)",
    "expm1": "lambda x: x.expm1()",
    "rounding": "lambda x: x.float().round()",
    "a maximum": "lambda x: x.amax(1)",
    "a sum that skips NaN": "lambda x: x.float().nansum(1)",
    "a float64 sum with a float32 scalar": "lambda x, alpha: alpha * x.sum()",
    "a float32 gradient of float16 products": "lambda dy, x, n: torch.autograd.grad(x * (w := torch.ones(n, requires_grad=True)), w, dy)",
    "a layernorm's gradient of float16 products, by einsum": "lambda dy, x, mean, rstd: torch.einsum('mn,mn->n', dy, (x - mean[:, None]) * rstd[:, None])",
    "rope": """lambda x, s, d: torch.view_as_real(torch.view_as_complex(x.float()) * torch.polar(torch.ones(s, d), torch.outer(
        torch.arange(s).float(), 500000.0 ** (-torch.arange(d, dtype=torch.float32) / d))))""",
    "quantization": "lambda x: ((x / (s := x.abs().amax(1).clamp(min=1e-8) / 127)[:, None]).round().to(torch.int8), s)",
    "top three by argsort": "lambda x: x.topk(3)",
    "top three by a stable sort": "lambda x: [each[:, :3] for each in x.sort(dim=1, descending=True, stable=True)]",
    "all finite": "lambda x: x.isfinite().all()",
}  # fmt: skip


@pytest.mark.parametrize(
    ("name", "arrays"), [*((n, "numpy") for n in MODELS), *((n, "torch") for n in IN_TORCH)]
)
def test_models(name, arrays, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config, reference, kernels = MODELS[name]
    if arrays == "torch":
        pytest.importorskip("torch")
        model = Model(tmp_path, config, IN_TORCH[name], ["torch"])
    else:
        model = Model(tmp_path, config, reference)
    for message, group in kernels.items():
        for number, kernel in enumerate(group):
            error = model.first_error(kernel)
            if message is None:
                assert error is None, f"right kernel {number}: {error}"
            else:
                assert re.search(message, error or ""), f"{message} {number}: {error}"
