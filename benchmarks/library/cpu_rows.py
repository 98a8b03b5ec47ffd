"""softmax, layernorm, rmsnorm and gelu beside torch, and beside a copy of the same matrix.

Every call allocates its result. The copy is the faster of NumPy's and torch's, which has threads.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from benchmarks.helpers.cpu_timing import Call, seconds_on_cpu
from benchmarks.helpers.tables import print_head, print_row, print_summary

# None of these is in a config.
SHAPES = (
    (1, 768),
    (20000, 3),
    (8192, 10),
    (4096, 33),
    (1536, 128),
    (197, 384),
    (512, 1024),
    (64, 4096),
    (8, 50257),
    (2048, 3072),
    (1, 4_000_037),
    (4096, 8192),
)
# The shape of an array, and the part of it that is passed.
VIEWS = {
    "[8192, 16][:, :10]": ((8192, 16), np.s_[:, :10]),
    "[8, 197, 384][:, 1:]": ((8, 197, 384), np.s_[:, 1:]),
    "[4, 128, 3, 12, 64][:, :, 0]": ((4, 128, 3, 12, 64), np.s_[:, :, 0]),
    "[512, 6144][:, :3072]": ((512, 6144), np.s_[:, :3072]),
}

Pair = tuple[Callable[[], Any], Callable[[], Any]]


def calls_on(lib: Any, x: Any, tx: Any, weight: Any, bias: Any) -> dict[str, Pair]:
    """Ours on NumPy's arrays, and torch's on its own. `tx` is torch's x."""
    tweight, tbias = torch.tensor(weight), torch.tensor(bias)
    row = x.shape[-1:]
    return {
        "softmax": (lambda: lib.softmax(x), lambda: torch.softmax(tx, -1)),
        "layernorm": (
            lambda: lib.layernorm(x, weight, bias),
            lambda: functional.layer_norm(tx, row, tweight, tbias),
        ),
        "rmsnorm": (
            lambda: lib.rmsnorm(x, weight),
            lambda: functional.rms_norm(tx, row, tweight, 1e-6),
        ),
        "gelu": (lambda: lib.gelu(x), lambda: functional.gelu(tx)),
        "gelu, tanh": (
            lambda: lib.gelu(x, approximate="tanh"),
            lambda: functional.gelu(tx, approximate="tanh"),
        ),
    }


def compare(lib: Any) -> None:
    rng = np.random.default_rng(0)
    rows: dict[str, list[tuple[str, float, float, float]]] = {}
    cases: dict[str, Any] = {f"{m} x {n}": ((m, n), ...) for m, n in SHAPES}
    for case, (shape, part) in (cases | VIEWS).items():
        whole = rng.standard_normal(shape, np.float32)
        x, tx = whole[part], torch.tensor(whole)[part]
        weight, bias = rng.standard_normal((2, x.shape[-1]), np.float32)
        pairs = calls_on(lib, x, tx, weight, bias)
        for name, (ours, theirs) in pairs.items():
            assert torch.allclose(torch.from_numpy(ours()), theirs(), 1e-3, 1e-4), (name, case)
        calls: list[Call] = [x.copy, partial(torch.clone, tx)]
        seconds = seconds_on_cpu(calls + [call for pair in pairs.values() for call in pair], 5)
        for name, our_time, their_time in zip(pairs, seconds[2::2], seconds[3::2], strict=True):
            rows.setdefault(name, []).append((case, our_time, their_time, min(seconds[:2])))
    for name, results in rows.items():
        print_head(name, ["shape", "ours, µs", "torch, µs", "ratio", "of a copy's speed"])
        for case, our_time, their_time, copy_time in results:
            times = (f"{time * 1e6:,.1f}" for time in (our_time, their_time))
            print_row([case, *times, f"{their_time / our_time:.2f}", f"{copy_time / our_time:.0%}"])
        print_summary([their_time / our_time for _, our_time, their_time, _ in results])
