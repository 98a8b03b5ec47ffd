"""A config with a C and a Triton implementation, and a reader that needs no project."""

from kernmill.backends.interface import find_backend
from kernmill.builder.specs import load_spec
from kernmill.config.backend_keys import ConfigContext

CONFIG = """\
types:
  T: [float32, float64]
inputs:
  x: T[h, w]
  pad: int32 = 1
outputs:
  out: T[ho, w]
sizes:
  ho: h + 2 * pad
requires: pad >= 0
reference: k/reference.py:padded
shapes:
  - {h: 8, w: 4}
flops: ho * w
tolerance: {rtol: 1e-5}
implementations:
  cpu:
    backend: c
    source: k/loop.c.j2
    targets: [x86-64-v2, x86-64-v3]
    tunables:
      tile: [2, 4, 8]
    constraints: tile <= 4
    guard: w % tile == 0
  gpu:
    backend: triton
    source: k/block.py
    targets: sm_90
    types: {T: float32}
    grid: [cdiv(h, 8), w]
"""


def read(content=CONFIG, suffix="yaml"):
    context = ConfigContext(lambda path: "lost" not in path, find_backend)
    raw = content if isinstance(content, bytes) else content.encode()
    return load_spec("k", f"configs/k.{suffix}", raw, context)


def changed(old, new):
    assert old in CONFIG
    return CONFIG.replace(old, new, 1)
