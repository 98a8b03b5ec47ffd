"""From the start of a process to its first results, with the bundle and with Triton's autotuner.

The autotuner gets the library's own Triton sources, a few configs for each, and an empty cache.
"""

import importlib
import itertools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

KERNELS = ("matmul", "conv2d", "attention", "softmax", "layernorm", "rmsnorm")
SIZE, IMAGE, FILTERS, HEADS = 2048, (32, 28, 28, 128), (128, 3, 3, 128), (4, 16, 1024, 128)
Calls = Sequence[Callable[[], Any]]


def from_the_bundle(path: str, x: Any, row: Any, image: Any, filters: Any, q: Any) -> Calls:
    import kernmill_runtime

    lib = kernmill_runtime.load(path)
    return [
        lambda: lib.matmul(x, x),
        lambda: lib.conv2d(image, filters, padding=1),
        lambda: lib.attention(q, q, q, causal=True),
        lambda: lib.softmax(x),
        lambda: lib.layernorm(x, row, row),
        lambda: lib.rmsnorm(x, row),
    ]


def autotuned(module: str, grid: Callable[[Any], int], **choices: Sequence[int]) -> Any:
    import triton

    configs = []
    for values in itertools.product(*choices.values()):
        chosen = dict(zip(choices, values, strict=True))
        own = {name: chosen.pop(name) for name in choices if name.startswith("num_")}
        configs.append(triton.Config(chosen, **own))
    function = getattr(importlib.import_module(module), module.partition(".")[0])
    return triton.autotune(configs, key=[])(function)[lambda meta: (grid(meta),)]


def from_triton(x: Any, row: Any, image: Any, filters: Any, q: Any) -> Calls:
    sys.path.insert(0, str(Path(__file__).parents[2] / "kernels"))
    pixels, (batch, heads, length, d) = image[..., 0].numel(), HEADS
    matmul = autotuned(
        "matmul.tiled",
        lambda meta: SIZE // meta["BM"] * SIZE // meta["BN"],
        BM=(64, 128), BN=(128, 256), BK=(64,), num_warps=(8,), num_stages=(3, 4),
    )  # fmt: skip
    conv2d = autotuned(
        "conv2d.gathered",
        lambda meta: pixels // meta["BM"] * FILTERS[0] // meta["BN"],
        BM=(64, 128), BN=(64, 128), BK=(64,),
    )  # fmt: skip
    attention = autotuned(
        "attention.tiled",
        lambda meta: batch * heads * length // meta["BM"],
        BM=(64, 128), BN=(32, 64), D=(d,), num_warps=(8,),
    )  # fmt: skip
    softmax, layernorm, rmsnorm = (
        autotuned(f"{name}.passes", lambda _: SIZE, BLOCK=(1024, 2048)) for name in KERNELS[3:]
    )
    outputs = [each.new_empty(each.shape) for each in (x, image, q)]
    geometry = *IMAGE, *FILTERS, *IMAGE[1:3], *[1] * 7

    def returning(out: Any, kernel: Any, inputs: Sequence[Any], *numbers: Any) -> Any:
        return lambda: (kernel(*inputs, out, *numbers), out)[1]

    return [
        returning(outputs[0], matmul, (x, x, row), SIZE, SIZE, SIZE, 0, 0, False),
        returning(outputs[1], conv2d, (image, filters, row), *geometry, 0, 0),
        returning(outputs[2], attention, (q, q, q), d**-0.5, 1, heads, heads, length, length, d),
        returning(outputs[0], softmax, (x,), SIZE),
        returning(outputs[0], layernorm, (x, row, row), 1e-5, SIZE, 1, 1),
        returning(outputs[0], rmsnorm, (x, row), 1e-6, SIZE, 1),
    ]


def run_as_child(bundle: str) -> None:
    """Prints the time and a checksum when torch is ready, and after each result."""
    import torch

    torch.manual_seed(0)
    shapes = (SIZE, SIZE), (SIZE,), IMAGE, FILTERS, HEADS
    tensors = [torch.randn(shape, device="cuda").bfloat16() for shape in shapes]

    def report(result: Any) -> None:
        checksum = float(result.float().norm())
        print(time.time(), checksum)

    report(tensors[0])
    for call in from_the_bundle(bundle, *tensors) if bundle else from_triton(*tensors):
        report(call())


def run_process(bundle: str) -> list[tuple[float, float]]:
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"TRITON_CACHE_DIR": cache}
        start = time.time()
        printed = subprocess.check_output([sys.executable, __file__, bundle], env=environment)
    return [(float(at) - start, float(own)) for at, own in map(bytes.split, printed.splitlines())]


def compare(bundle: str) -> None:
    from benchmarks.helpers.tables import print_head, print_row

    ours, theirs = run_process(bundle), run_process("")
    print_head("Seconds from the start of a process", ["until", "bundle", "Triton's autotuner"])
    for name, own, other in zip(("torch is ready", *KERNELS), ours, theirs, strict=True):
        if not abs(own[1] / other[1] - 1) < 1e-3:
            raise SystemExit(f"the results of {name} differ")
        print_row([name, f"{own[0]:.2f}", f"{other[0]:.2f}"])


if __name__ == "__main__":
    run_as_child(sys.argv[1])
