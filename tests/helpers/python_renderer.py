"""A third language: micro-operations as plain Python on NumPy's scalars, one turn at a time."""

import keyword
import math
import re

import numpy as np

from kernmill.formula.operations import ARITY
from kernmill.formula.ops import Scalar, Tensor, launches
from kernmill.formula.renderers.texts import Text
from kernmill.formula.renderers.walk import Walk
from kernmill_runtime.expressions import parse

_OPERANDS = ["{0}", "{1}", "{2}"]
_SPELLINGS = {name: f"np.{name}({', '.join(_OPERANDS[:count])})" for name, count in ARITY.items()}
_SPELLINGS |= {"cast": "np.array({0}).astype($T)", "erf": "$T(math.erf({0}))"}


class PythonWalk(Walk):
    spellings, reserved = _SPELLINGS, re.compile("|".join([*keyword.kwlist, "np|math|range|min"]))

    def type(self, dtype):
        return f"np.{dtype}_" if dtype == "bool" else f"np.{dtype}"

    def constant(self, op):
        is_finite = math.isfinite(op.value)
        return Text(f"{self.type(op.dtype)}({op.value if is_finite else repr(str(op.value))})")

    def load(self, op):
        return Text(f"{self.name(op.tensor)}[{self.index(op.offset)}]")

    def define(self, op):
        self.line(f"{self.name(op.name)} = {self.expression(op).text}")

    def loop(self, nest):
        bounds = f"{self.index(nest.loop.start)}, {self.index(nest.loop.stop)}"
        with self.block(f"for {self.name(nest.loop.index)} in range({bounds}):"):
            self.walk(nest.body)

    def accumulator(self, op):
        self.line(f"{self.name(op.name)} = {self.constant(self.start_of(op)).text}")

    def accumulate(self, op, value):
        total = self.name(op.name)
        self.line(f"{total} = np.{op.operation}({total}, {self.value(value).text})")

    def store(self, op):
        self.line(f"{self.name(op.tensor)}[{self.index(op.offset)}] = {self.value(op.value).text}")


def run(program, arguments):
    """`arguments` has the arrays, which it changes, and the sizes."""
    values = dict(program.tunables)
    for each in program.parameters:
        if isinstance(each, Scalar):
            number = parse(each.expression or each.name)(arguments)
            values[each.name] = (
                number if each.dtype == "index" else np.dtype(each.dtype).type(number)
            )
        elif isinstance(each, Tensor) and each.elements:
            values[each.name] = np.full(parse(each.elements)(arguments), 77, each.dtype)
        else:
            values[each.name] = arguments[each.name].reshape(-1)
    for ops in launches(program.ops):
        walk = PythonWalk(program, ops)
        walk.walk(walk.items)
        names = {"np": np, "math": math} | {walk.name(name): v for name, v in values.items()}
        with np.errstate(all="ignore"):
            exec("\n".join(["if True:", *walk.lines]), names)
