"""Configs of formulas, and the programs that they are lowered to."""

import yaml

from kernmill.formula.language.syntax import Formula
from kernmill.formula.language.tracing import trace
from kernmill.formula.lowering.schedules import LoopScheduler
from kernmill.formula.ops import (
    Arithmetic,
    End,
    Load,
    Loop,
    Program,
    Scalar,
    Store,
    Tensor,
)
from sample_config import read

C = {"backend": "c"}
TRITON = {"backend": "triton", "targets": "sm_90"}


def write(project, name, formula, inputs, outputs, implementations=None, **keys):
    config = {"inputs": inputs, "outputs": outputs, "formula": formula, **keys}
    config["implementations"] = implementations or {"cpu": C}
    project.write(f"configs/{name}.yaml", yaml.safe_dump(config, sort_keys=False))


HEAD = """\
inputs:
  x: float32[m, n]
  y: float32[m, n]
  w: float32[n]
  i: int8[m, n]
outputs:
  out: float32[m, n]
formula: |
"""
BOTH = {"cpu": {"backend": "c"}, "gpu": {"backend": "triton", "targets": "sm_90"}}


def text_of(formula, rest="implementations: {cpu: {backend: c}}\n"):
    return HEAD + "".join(f"  {line}\n" for line in formula.split("\n")) + rest


def spec_of(formula, **keys):
    config = yaml.safe_load(HEAD) | {"formula": formula, "implementations": {"cpu": BOTH["cpu"]}}
    return read(yaml.safe_dump(config | keys, sort_keys=False))


def program_of(formula, is_gpu=False, tuning=None, **keys):
    signature = spec_of(formula, **keys).signature
    scheduler = LoopScheduler(trace(Formula(formula), signature, {}), signature, {}, is_gpu)
    return scheduler.schedule(tuning or {}).program


def elementwise(operation, dtype, count=1):
    tensors = [Tensor(name, dtype) for name in ("x", "y")[:count]]
    loads = [Load(f"{each.name}_i", dtype, each.name, "i") for each in tensors]
    result = Arithmetic("result", dtype, operation, [each.name for each in loads])
    ops = [Loop("i", "n", lanes="LANES"), *loads, result, Store("out", "i", "result"), End()]
    return Program([*tensors, Tensor("out", dtype), Scalar("n")], ops, {"LANES": 16})
