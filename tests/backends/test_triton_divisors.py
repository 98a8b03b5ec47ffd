"""What the build tells Triton of an integer without a guard must hold in every call."""

import os
import random

from kernmill.backends.interface import find_backend
from kernmill.backends.triton.arguments import launch_arguments
from kernmill.builder.specs import load_spec
from kernmill.config.backend_keys import ConfigContext
from kernmill.model.variants import expand
from kernmill.model.workloads import workload_scope
from kernmill_runtime.errors import ExpressionError
from kernmill_runtime.expressions import parse

CONFIG = """\
inputs: {x: "float16[m, n, 4]", y: "float16[k, 1]?", scale: float32}
outputs: {out: "float16[m]"}
sizes: {half: k * 0.5, twice: 2 * n}
requires: k % 16 == 0
reference: reference.py:f
implementations:
  main: {backend: triton, targets: sm_90, source: k.j2, grid: 1, tunables: {B: 8},
         guard: n % B == 0, call: CALL}
"""
LEAVES = ["m", "n", "k", "half", "twice", "B", "1", "4", "16", "0.5", "scale", "stride(x, 0)"]
LEAVES += ["stride(x, 1)", "numel(x)", "stride(y, 0)", "numel(y)"]
FORMS = ["({} * {})"] * 3 + ["({} + {})", "({} - {})", "({} % {})", "({} // {})", "({} / {})"]
FORMS += ["min({}, {})", "cdiv({}, {})", "({} if m > 3 else {})"]


def drawn(rng, depth):
    if not depth or rng.random() < 0.3:
        return rng.choice(LEAVES)
    return rng.choice(FORMS).format(drawn(rng, depth - 1), drawn(rng, depth - 1))


def test_unguarded_hints_hold():
    rng, hinted = random.Random(0), 0
    texts = [f"int32({text})" for text in (*LEAVES, *(drawn(rng, 2) for _ in range(120)))]
    content = CONFIG.replace("CALL", repr(texts)).encode()
    context = ConfigContext(os.fspath, lambda name: find_backend(name)(None))
    for variant in expand(load_spec("k", "k.yaml", content, context))[1::2]:
        arguments = launch_arguments(variant).in_order
        for _ in range(10):
            shape = {"m": rng.randint(1, 9), "n": 8 * rng.randint(1, 9), "scale": rng.random()}
            shape["k"] = 16 * rng.randint(1, 9)
            scope = workload_scope(variant.signature, variant.types, shape) | {"B": 8}
            for each in arguments:
                try:
                    value = parse(each.text)(scope)
                except ExpressionError:
                    continue
                assert value % each.divisor == 0, each.text
                assert not each.constant or each.constant.value == value, each.text
                hinted += each.divisor > 1
    assert hinted > 200
