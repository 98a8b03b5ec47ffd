"""Puts a direct call into the graph of torch.compile or another tracer, as one of its ops."""

import contextlib
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from .errors import ArgumentTypeError, ArgumentValueError
from .inference import shaping_scalars
from .torch_op import number_type, whole_call_ops

if TYPE_CHECKING:
    from .kernel import Kernel

torch: Any = sys.modules["torch"]

# If traced code read `torch` here too, Dynamo would check in Python on each call that it is the one
# in sys.modules.
_Tensor = torch.Tensor
_NUMBERS = (int, float, torch.SymInt, torch.SymFloat, torch.SymBool)


def _has_changed(number: Any) -> bool:
    """Whether Dynamo has made a number symbolic because it changed. torch would compile each value
    of an op's float argument again. `dynamic=True` makes even constants symbolic."""
    if isinstance(number, _Tensor) or not torch._dynamo.config.assume_static_by_default:
        return False
    return not torch.fx.experimental.symbolic_shapes.has_static_value(number)


class Recorder:
    """Dynamo traces the methods, so they read only plain values that the constructor has stored.

    Most calls become the kernel's `torch_op`. One that passes a tensor to write, or a scalar as
    a tensor, becomes another op that takes all that a direct call does.
    """

    def __init__(self, kernel: "Kernel") -> None:
        signature, matcher = kernel._resolver.catalog.signature, kernel._resolver.matcher
        self.positional, self.outputs = tuple(matcher.positional), tuple(matcher.outputs)
        self.scalars = tuple(each.name for each in signature.scalars)
        self.options = {name: tuple(values) for name, values in signature.keywords.items()}
        arguments = [signature.arguments[name] for name in self.positional]
        self.required = tuple(a.name for a in arguments if not a.is_optional and a.default is None)
        catalog, shaping = kernel._resolver.catalog, shaping_scalars(signature)
        kinds = {
            a.name: number_type(a, catalog) for a in signature.scalars if a.name not in shaping
        }
        self.floats = tuple(name for name, kind in kinds.items() if kind in ("float", "Scalar"))
        self.whole_call_ops = whole_call_ops(kernel)
        self.op = None
        if all(each.role != "update" for each in arguments):
            with contextlib.suppress(ArgumentTypeError):  # no input tensor, or mixed option types
                self.op = kernel.torch_op()._opoverload
        declared = self.op._schema.arguments if self.op else ()
        self.op_requires = tuple(each.name for each in declared if not each.has_default_value())

    def call_from_dynamo(
        self, kernel: "Kernel", args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Any:
        named, has_tensor = kernel._by_name(args, kwargs), False
        for name, value in list(named.items()):
            if value is None or name in self.options:
                continue
            if name in self.scalars:
                if not isinstance(value, (_Tensor, *_NUMBERS)):
                    named[name] = torch.as_tensor(value)  # Dynamo holds NumPy's scalars as arrays
                elif name in self.floats and _has_changed(value):
                    dtype = torch.float64 if isinstance(value, float) else torch.int64
                    named[name] = torch.ones((), dtype=dtype, device="cpu") * value
            elif isinstance(value, _Tensor):
                has_tensor = True
            else:
                return kernel._call(*args, **kwargs)  # another framework's array breaks the graph
        return self.record(named) if has_tensor else kernel._call(*args, **kwargs)

    def _checked(self, named: dict[str, Any]) -> dict[str, Any]:
        given = {name: value for name, value in named.items() if value is not None}
        for name in self.required:
            if name not in given:
                raise ArgumentTypeError(f"{name} is missing")
        for name, value in given.items():
            if name in self.options:
                if value not in self.options[name]:
                    choices = " or ".join([repr(each) for each in self.options[name]])
                    raise ArgumentValueError(f"{name} must be {choices}, not {value!r}")
            elif name not in self.scalars and not isinstance(value, _Tensor):
                raise ArgumentTypeError(f"under a tracer, {name} must be a torch tensor")
        return given

    def record(self, named: dict[str, Any]) -> Any:
        given = self._checked(named)
        scalars = [given.get(name) for name in self.scalars]
        held = [each if isinstance(each, _Tensor) else None for each in scalars]
        passed = [given.get(name) for name in self.outputs]
        has_outputs = len([each for each in passed if each is not None]) > 0
        has_scalar_tensors = len([each for each in held if each is not None]) > 0
        lacking = [name for name in self.op_requires if name not in given]
        if self.op is not None and not (has_outputs or has_scalar_tensors or lacking):
            return self.op(**given)
        for name, tensor in zip(self.scalars, held, strict=True):
            if tensor is not None:
                del given[name]
        chosen = [each.index(given.get(name, each[0])) for name, each in self.options.items()]
        positional = [given.get(name) for name in self.positional]
        optional = [*(passed if has_outputs else ()), *(held if has_scalar_tensors else ())]
        op = self.whole_call_ops[int(has_outputs)][int(has_scalar_tensors)]
        result = op(*positional, *optional, *chosen)
        made = result if len(passed) > 1 else [result] if passed else []
        outputs = [new if own is None else own for own, new in zip(passed, made, strict=True)]
        return tuple(outputs) if len(outputs) > 1 else outputs[0] if outputs else None
