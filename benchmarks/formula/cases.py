"""The formulas that are timed, each beside the same mathematics as one writes it for torch."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch.nn import functional

# Tokens by features, as models have them. No config names them.
ROWS = ((197, 384), (1536, 1000), (64, 4096), (4096, 3072))
ON_A_GPU = ((16384, 768), (8191, 1000), (4096, 4096), (2048, 14336))


class Case(NamedTuple):
    inputs: Mapping[str, str]
    outputs: Mapping[str, str]
    formula: str
    in_torch: Callable[..., Any]
    updates: Mapping[str, str] = {}

    def config(self, dtypes: Sequence[str], implementation: Mapping[str, Any]) -> dict[str, Any]:
        declared = {"inputs": self.inputs, "outputs": self.outputs, "updates": self.updates}
        data = {"data": {"variance": "positive"}} if "variance" in self.updates else {}
        rest = {"formula": self.formula, "implementations": {"main": implementation}}
        return {"types": {"T": dtypes}, **declared, **data, **rest}


def rms_norm(x: Any, residual: Any, weight: Any) -> Any:
    h = x + residual
    return functional.rms_norm(h, weight.shape, weight, 1e-6), h


def adam(gradient: Any, weights: Any, momentum: Any, variance: Any) -> None:
    gradient = gradient.float()
    momentum.lerp_(gradient, 0.1)
    variance.mul_(0.999).addcmul_(gradient, gradient, value=0.001)
    weights.addcdiv_(momentum, (variance / 0.02).sqrt() + 1e-8, value=-1e-3 / 0.85)


def rotary(x: Any, y: Any, angle: Any) -> Any:
    return x * angle.cos() - y * angle.sin(), x * angle.sin() + y * angle.cos()


def quantize(x: Any) -> Any:
    scale = x.float().abs().amax(1, keepdim=True) / 127 + 1e-12
    return (x / scale).round().to(torch.int8), scale


MATRIX, ROW = "T[m, n]", "T[n]"
CASES = {
    "RMS norm with a residual": Case(
        {"x": MATRIX, "residual": MATRIX, "weight": ROW},
        {"out": MATRIX, "h": MATRIX},
        "h = x + residual\n"
        "out = h * (1 / sqrt(mean(h * h, axis=1, keepdims=True) + 1e-6)) * weight",
        rms_norm,
    ),
    "layer norm": Case(
        {"x": MATRIX, "weight": ROW, "bias": ROW},
        {"out": MATRIX},
        "d = x - mean(x, axis=1, keepdims=True)\n"
        "out = d * (1 / sqrt(mean(d * d, axis=1, keepdims=True) + 1e-5)) * weight + bias",
        lambda x, weight, bias: functional.layer_norm(x, weight.shape, weight, bias),
    ),
    "SwiGLU": Case(
        {"gate": MATRIX, "up": MATRIX},
        {"out": MATRIX},
        "out = gate / (1 + exp(-gate)) * up",
        lambda gate, up: functional.silu(gate) * up,
    ),
    "GELU with bias": Case(
        {"x": MATRIX, "bias": ROW},
        {"out": MATRIX},
        "h = x + bias\nout = 0.5 * h * (1 + erf(h * 0.7071067811865476))",
        lambda x, bias: functional.gelu(x + bias),
    ),
    "GELU with bias, tanh": Case(
        {"x": MATRIX, "bias": ROW},
        {"out": MATRIX},
        "h = x + bias\nout = 0.5 * h * (1 + tanh(0.7978845608028654 * (h + 0.044715 * h * h * h)))",
        lambda x, bias: functional.gelu(x + bias, approximate="tanh"),
    ),
    "softmax": Case(
        {"x": MATRIX},
        {"out": MATRIX},
        "e = exp(x - max(x, axis=1, keepdims=True))\nout = e / sum(e, axis=1, keepdims=True)",
        lambda x: x.softmax(1),
    ),
    "log-softmax": Case(
        {"x": MATRIX},
        {"out": MATRIX},
        "d = x - max(x, axis=1, keepdims=True)\nout = d - log(sum(exp(d), axis=1, keepdims=True))",
        lambda x: x.log_softmax(1),
    ),
    "Adam step": Case(
        {"gradient": MATRIX},
        {},
        "momentum += 0.1 * (gradient - momentum)\n"
        "variance *= 0.999\nvariance += 0.001 * gradient * gradient\n"
        "weights -= 1e-3 / 0.85 * momentum / (sqrt(variance / 0.02) + 1e-8)",
        adam,
        {"weights": "float32[m, n]", "momentum": "float32[m, n]", "variance": "float32[m, n]"},
    ),
    "column reduction": Case(
        {"x": MATRIX, "y": MATRIX},
        {"out": ROW},
        "out = sum(x * y, axis=0)",
        lambda x, y: (x * y).sum(0),
    ),
    "mean squared error": Case(
        {"x": MATRIX, "y": MATRIX},
        {"out": "T"},
        "out = mean((x - y) ** 2)",
        functional.mse_loss,
    ),
    "rotation": Case(
        {"x": MATRIX, "y": MATRIX, "angle": MATRIX},
        {"u": MATRIX, "v": MATRIX},
        "c = cos(angle)\ns = sin(angle)\nu = x * c - y * s\nv = x * s + y * c",
        rotary,
    ),
    "int8 quantisation": Case(
        {"x": MATRIX},
        {"out": "int8[m, n]", "scale": "float32[m, 1]"},
        "scale = max(abs(x), axis=1, keepdims=True) / 127 + 1e-12\nout = int8(rint(x / scale))",
        quantize,
    ),
}
