"""Runs a captured function in the interpreter, with the arguments of a sample."""

import functools
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from kernmill_runtime.dtypes import find_dtype
from kernmill_runtime.serving import spelling
from kernmill_runtime.serving.identity import parameters_of

from ....model.captured import VARIABLE_MARK, Texts
from ....samples.sample import Argument, Descriptor, Pointer, Scalar
from ...emulation import SampleInterpreter, StepLimits
from ..actions import InterpreterSettings
from . import TritonInterpreter, as_descriptor, as_tensor, run_programs


class CapturedInterpreter(TritonInterpreter, SampleInterpreter):
    def __init__(self, settings: InterpreterSettings, source: str, needs: frozenset[str]) -> None:
        super().__init__(settings, source, needs)
        self._function, self._settings = self._functions[0][0], settings

    def identity(self, texts: Texts) -> Hashable:
        names = self._function.arg_names
        used = [item for item in texts.items() if item[0] in names or item[0][0] == VARIABLE_MARK]
        return self._settings.program, self._settings.uses_tf32, self._settings.target, *used

    def _address(self, pointer: Pointer) -> int:
        return self.tensors[pointer.buffer].address + pointer.offset

    def _value(self, kind: Any, path: str, arguments: Mapping[str, Argument]) -> Any:
        """`kind` is what `spelling.parse_argument` gives."""
        if isinstance(kind, spelling.Folded):
            return kind.value
        if not isinstance(kind, spelling.Typed):
            items = [self._value(each, f"{path}.{at}", arguments) for at, each in enumerate(kind)]
            return getattr(kind, "_make", tuple)(items)
        match arguments[path]:
            case Scalar(value):
                return as_tensor(kind.type, value or 0)
            case Pointer() as pointer:
                return as_tensor(kind.type, self._address(pointer))
            case Descriptor(base, shape, strides, block, padding):
                dtype = find_dtype(base.dtype)
                assert dtype is not None  # it has compiled
                values = self._address(base), *shape, *strides
                return as_descriptor({"type": dtype.name, "block": block}, values, padding)

    def run(
        self,
        texts: Texts,
        arguments: Mapping[str, Argument],
        grid: Sequence[int],
        steps: StepLimits,
    ) -> bool:
        given = {}
        with self._code.running():  # a constant may name a function to import
            for each in parameters_of(self._function):
                text = texts.get(each.name, "None")
                given[each.name] = (
                    spelling.parse_constant(text)
                    if each.is_constexpr
                    else self._value(spelling.parse_argument(text), each.name, arguments)
                )
        call = functools.partial(self._function, **given)
        try:
            with self._code.on_target():
                return run_programs(call, grid, self.tensors, steps)
        except Exception as error:
            raise self._explain(error, grid, is_private=True) from None
