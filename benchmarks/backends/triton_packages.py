"""Kernels of Liger-Kernel and flash-linear-attention, beside Triton's JIT at the same config.

It needs torch with CUDA, both packages, and the bundle that `kernmill` builds in examples/packages.
The JIT gets the arguments that the package's own launcher gives it.
"""

import argparse
import functools
import importlib
import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
import yaml

import kernmill_runtime
from benchmarks.helpers.gpu_timing import check, input_sets, seconds_on_gpu
from benchmarks.helpers.tables import RatioTable
from kernmill_runtime.serving.identity import innermost

TARGET = 0.98
EPS, CHUNK = 1e-6, 64
Tensors = dict[str, Any]
Launch = tuple[Sequence[int], Sequence[Any]]  # the grid, and the arguments that are no tunables
power = triton.next_power_of_2


def normal(*shape: int, dtype: Any = torch.bfloat16) -> Any:
    return torch.randn(shape, device="cuda").to(dtype)


def rms_norm(m: int, n: int) -> Tensors:
    rstd = normal(m, dtype=torch.float32)
    return {"x": normal(m, n), "weight": normal(n), "y": normal(m, n), "rstd": rstd}


def rms_norm_launch(config: Mapping[str, Any], x: Any, weight: Any, y: Any, rstd: Any) -> Launch:
    m, n = x.shape
    return [m], [y, n, x, n, weight, 1, rstd, 1, n, EPS, 0.0, 0, True, power(n)]


def rms_norm_backward(m: int, n: int) -> Tensors:
    tensors = {name: normal(m, n) for name in ("grad_y", "x", "grad_x")}
    tensors |= {"weight": normal(n), "rstd": normal(m, dtype=torch.float32).abs()}
    return tensors | {"grad_weight": normal(min(m, 132), n, dtype=torch.float32)}


def rms_norm_backward_launch(config: Mapping[str, Any], **t: Any) -> Launch:
    (m, n), parts = t["x"].shape, len(t["grad_weight"])
    rows = [t["grad_y"], n, t["grad_x"], n, t["x"], n, tl.bfloat16, t["weight"], 1, t["rstd"], 1]
    return [parts], [*rows, t["grad_weight"], n, m, n, 0.0, -(-m // parts), 0, True, power(n)]


def cross_entropy(m: int, n: int) -> Tensors:
    labels = torch.randint(n, (m,), device="cuda")
    return {"labels": labels, "logits": normal(m, n), "loss": normal(m, dtype=torch.float32)}


def cross_entropy_launch(config: Mapping[str, Any], labels: Any, logits: Any, loss: Any) -> Launch:
    m, n = logits.shape
    loss.zero_()  # as both the package's launcher and the bundle do
    tensors = [logits, n, labels, 1, None, loss, None, 1, None, 0, None, 0]
    flags = [False, False, False, min(power(n), 32768), False, False, True]
    return [m], [*tensors, n, m, m, 0.0, -100, 0.0, 0.0, "none", None, *flags]


def rope(batch: int, length: int, q_heads: int, k_heads: int, width: int) -> Tensors:
    angles = normal(length, width, dtype=torch.float32)
    q, k = (normal(batch, length, heads, width) for heads in (q_heads, k_heads))
    return {"cos": angles.cos().bfloat16(), "sin": angles.sin().bfloat16(), "q": q, "k": k}


def rope_launch(config: Mapping[str, Any], cos: Any, sin: Any, q: Any, k: Any) -> Launch:
    (batch, length, q_heads, width), k_heads = q.shape, k.shape[2]
    tensors = [q, q.stride(1), k, k.stride(1), cos, width, sin, width]
    sizes = [length, batch, 1, q_heads, k_heads, width]
    padded = [power(q_heads), power(k_heads), power(width), power(width), width, power(q_heads)]
    return [batch * length], [*tensors, *sizes, *padded]


def swiglu(m: int, n: int) -> Tensors:
    return {name: normal(m, n) for name in ("gate", "up", "out")}


def swiglu_launch(config: Mapping[str, Any], gate: Any, up: Any, out: Any) -> Launch:
    m, n = gate.shape
    return [m], [gate, up, out, n, 1.0, n, power(n)]


def chunk_cumsum(*shape: int) -> Tensors:
    return {"s": normal(*shape), "o": normal(*shape, dtype=torch.float32)}


def chunk_cumsum_launch(config: Mapping[str, Any], s: Any, o: Any) -> Launch:
    batch, length, heads, width = s.shape
    grid = [triton.cdiv(width, config["BS"]) * triton.cdiv(length, CHUNK), batch * heads]
    sizes = [length, batch, heads, width, CHUNK, config["BS"]]
    return grid, [s, o, None, None, None, *sizes, False, False, False]


def l2_norm(m: int, n: int) -> Tensors:
    return {"x": normal(m, n), "y": normal(m, n), "rstd": normal(m, dtype=torch.float32)}


def l2_norm_launch(config: Mapping[str, Any], x: Any, y: Any, rstd: Any) -> Launch:
    m, n = x.shape
    return [triton.cdiv(m, config["BT"])], [x, y, rstd, EPS, m, n, power(n), config["BT"]]


class Case(NamedTuple):
    tensors: Callable[..., Tensors]
    launch: Callable[..., Launch]
    shapes: Sequence[Sequence[int]]


ROWS = ((8, 768), (1000, 1000), (64, 4096), (16384, 4096))
CASES = {
    "rms_norm": Case(rms_norm, rms_norm_launch, ROWS),
    "rms_norm_backward": Case(rms_norm_backward, rms_norm_backward_launch, ROWS),
    "cross_entropy": Case(
        cross_entropy, cross_entropy_launch, ((8, 1000), (64, 32000), (4096, 32000), (1024, 50257))
    ),
    "rope": Case(rope, rope_launch, ((2, 5, 6, 2, 80), (1, 64, 32, 8, 128), (4, 2048, 32, 8, 128))),
    "swiglu": Case(swiglu, swiglu_launch, ((8, 3072), (64, 14336), (4096, 14336))),
    "chunk_cumsum": Case(
        chunk_cumsum, chunk_cumsum_launch, ((1, 100, 16, 128), (4, 4096, 16, 128))
    ),
    "l2_norm": Case(l2_norm, l2_norm_launch, ((100, 128), (4096, 128), (524288, 128))),
}


def jit_function(config: Path) -> Any:
    (own,) = yaml.safe_load(config.read_text())["implementations"].values()
    return innermost(getattr(importlib.import_module(own["module"]), own["entry"]))


def compare(
    kernel: Any, function: Any, configs: Mapping[str, Any], case: Case, shape: Sequence[int]
) -> tuple[str, float, float]:
    """Returns the variant, its time and the JIT's."""
    example = case.tensors(*shape)
    variant = kernel.explain(**example).variant
    config = configs[variant]
    options = {name: value for name, value in config.items() if name.startswith("num_")}

    def ours(*tensors: Any) -> None:
        kernel(**dict(zip(example, tensors, strict=True)))

    def theirs(*tensors: Any) -> None:
        grid, arguments = case.launch(config, **dict(zip(example, tensors, strict=True)))
        function[tuple(grid)](*arguments, **options)

    got, wanted = ([each.clone() for each in example.values()] for _ in range(2))
    ours(*got)
    theirs(*wanted)
    for pair in zip(got, wanted, strict=True):
        check(*pair, 1e-4)
    sets = input_sets(lambda: [*case.tensors(*shape).values()])
    own, jit = seconds_on_gpu([ours, theirs], sets)
    return variant, own, jit


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--project", type=Path, default=Path("examples/packages"))
    parser.add_argument("--kernels", nargs="+", choices=CASES, default=CASES)
    options = parser.parse_args()
    torch.manual_seed(0)
    lib = kernmill_runtime.load(options.project / "generated/bundle")
    report = json.loads((options.project / "generated/report.json").read_text())["variants"]
    title = f"{torch.cuda.get_device_name()}, Triton {triton.__version__}: the device's µs"
    table = RatioTable(title, "kernel", "shape", "variant", "kernmill", "JIT")
    for name in options.kernels:
        configs = {row["id"]: row["tunables"] for row in report if row["kernel"] == name}
        function = jit_function(options.project / f"configs/{name}.yaml")
        measure = functools.partial(compare, getattr(lib, name), function, configs, CASES[name])
        for shape in CASES[name].shapes:
            variant, own, jit = measure(shape)
            cells = " x ".join(map(str, shape)), variant, f"{1e6 * own:.2f}", f"{1e6 * jit:.2f}"
            table.add(name, *cells, ratio=jit / own)
    if min(table.close()) < TARGET:
        raise SystemExit(f"a kernel runs at less than {TARGET} of the JIT's speed")


if __name__ == "__main__":
    main()
