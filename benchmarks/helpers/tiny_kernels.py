"""A project of tiny kernels, for the benchmarks of calls."""

import sys
from pathlib import Path

from benchmarks.helpers.processes import measure
from kernmill.commands import scaffold

CONFIG = """\
inputs:
  x: float32[n]
  y: float32[n]
outputs:
  out: float32[n]
reference: add.py:add
implementations:
  loop:
    backend: c
    source: add.c.j2
  block:
    backend: triton
    source: block.py
    targets: sm_90
    tunables: {BLOCK: 1024}
    grid: [cdiv(n, BLOCK)]
"""
FILES = {
    "configs/add.yaml": CONFIG,
    "kernels/add.py": "def add(x, y):\n    return x + y\n\n\ndef last(x):\n    return x[-1]\n",
    "configs/last.yaml": """\
inputs: {x: "float32[n]"}
outputs: {out: float32}
reference: add.py:last
implementations:
  read: {backend: c, source: last.c.j2}
""",
    "configs/stepped.yaml": """\
inputs: {x: "float32[n]", step: int64}
outputs: {out: float32}
requires: step >= 0
reference: stepped.py:stepped
shapes: {n: 16, step: 3}
implementations:
  read: {backend: c, source: stepped.c.j2}
""",
    "kernels/stepped.py": "def stepped(x, step):\n    return x[0] + step\n",
    "kernels/stepped.c.j2": "{{ signature }} { *out = x[0] + step; }\n",
    "kernels/last.c.j2": "{{ signature }} { *out = x[n - 1]; }\n",
    "kernels/add.c.j2": """\
{{ signature }} {
    for (int64_t i = 0; i < n; i++)
        out[i] = x[i] + y[i];
}
""",
    "kernels/block.py": """\
import triton
import triton.language as tl


@triton.jit
def add(x, y, out, n, BLOCK: tl.constexpr):
    lanes = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = lanes < n
    tl.store(out + lanes, tl.load(x + lanes, inside) + tl.load(y + lanes, inside), inside)
""",
}


def build_bundle(root: Path, target: str) -> Path:
    scaffold.init(str(root), empty=True)
    for name, text in FILES.items():
        (root / name).write_text(text)
    measure([sys.executable, "-m", "kernmill", f"targets={target}"], root)
    return root / "generated/bundle"
