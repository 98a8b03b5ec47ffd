"""The call path: check the arguments, provide the outputs, launch the plan."""

import numbers
import operator
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from .arrays import ArrayKind, default_kind, kind_of
from .cpu import cpu
from .device import Device, Tensor
from .dispatch import Binding, convert_scalar, list_refusals
from .errors import ArgumentTypeError, ArgumentValueError, ExpressionError, KernmillError
from .expressions import MAX_ALIGNMENT, parse
from .signature import Signature
from .variant import Variant

_MAX_BINDINGS = 1024


class Explanation(NamedTuple):
    variant: str | None  # None where the outputs are empty and nothing would run
    evidence: str | None
    refused: Mapping[str, str]  # the variants that come first, and why each was passed
    copied: tuple[str, ...]  # arguments that would go through a contiguous copy

    def __str__(self) -> str:
        if self.variant is None:
            return "nothing would run: the outputs are empty"
        lines = [f"{self.variant} would run (evidence: {self.evidence})"]
        if self.refused:
            lines += ["passed over:", list_refusals(self.refused)]
        if self.copied:
            lines.append(f"copied, since not contiguous: {', '.join(self.copied)}")
        return "\n".join(lines)


class _Call(NamedTuple):
    binding: Binding
    device: Device
    stream: int
    alignments: tuple[int, ...]
    values: dict[str, Any]  # addresses and scalars
    arrays: dict[str, Any]  # as given or allocated
    copies: dict[str, Any]


def _as_number(name: str, value: Any) -> float:
    if type(value) is float or type(value) is int:
        return value
    if isinstance(value, numbers.Integral):
        return operator.index(value)
    if getattr(value, "ndim", None) == 0:
        value = value.item()
    if not isinstance(value, numbers.Real):
        raise ArgumentTypeError(f"{name} must be a number, not {type(value).__name__}")
    return value if isinstance(value, int) else float(value)


class Kernel:
    """Call it with inputs, then updates, by position or name; outputs go by name."""

    def __init__(self, name: str, signature: Signature, variants: Sequence[Variant]) -> None:
        self.name = name
        self._signature = signature
        self._variants = variants
        arguments = signature.arguments.values()
        self._positional = [a.name for a in arguments if a.role != "output"]
        self._outputs = [a.name for a in arguments if a.role == "output"]
        texts = {text for variant in variants for text in variant.texts(signature.arguments)}
        expressions = [*signature.expressions(), *map(parse, texts)]
        read = {name for expression in expressions for name in expression.names}
        self._deciding_scalars = [a.name for a in signature.scalars if a.name in read]
        self._bindings: dict[tuple[Any, ...], Binding] = {}

    def __repr__(self) -> str:
        arguments = self._signature.arguments
        taken = ", ".join(f"{name}: {arguments[name].declaration}" for name in self._positional)
        made = ", ".join(f"{name}: {arguments[name].declaration}" for name in self._outputs)
        return f"<kernel {self.name}({taken}) -> ({made})>"

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            call = self._prepare(args, kwargs)
            plans = call.binding.plans
            if call.alignments not in plans:
                plans[call.alignments] = call.binding.choose(call.alignments)[0]
            if plan := plans[call.alignments]:
                plan.run(call.device, call.values, call.stream)
        except (KernmillError, MemoryError) as error:
            raise self._named(error) from None
        for name, copy in call.copies.items():
            if self._signature.arguments[name].role != "input":
                kind_of(copy).assign(call.arrays[name], copy)
        outputs = [call.arrays[name] for name in self._outputs]
        return tuple(outputs) if len(outputs) > 1 else outputs[0] if outputs else None

    def explain(self, /, *args: Any, **kwargs: Any) -> Explanation:
        """Says which variant this call would run, and why. Nothing is launched."""
        try:
            call = self._prepare(args, kwargs)
            plan, refused = call.binding.choose(call.alignments)
        except (KernmillError, MemoryError) as error:
            raise self._named(error) from None
        if plan is None:
            return Explanation(None, None, refused, ())
        return Explanation(plan.variant.id, plan.variant.evidence, refused, tuple(call.copies))

    def _named(self, error: Exception) -> KernmillError:
        is_public = isinstance(error, KernmillError) and not isinstance(error, ExpressionError)
        kind: Any = type(error) if is_public else ArgumentValueError
        named: KernmillError = kind(f"{self.name}: {error}")
        return named

    def _name_arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        if len(args) > len(self._positional):
            raise ArgumentTypeError(
                f"takes {len(self._positional)} arguments by position "
                f"({', '.join(self._positional)}), not {len(args)}; outputs go by name"
            )
        given = dict(zip(self._positional, args, strict=False))
        for name, value in kwargs.items():
            if name not in self._signature.arguments:
                known = ", ".join(self._signature.arguments)
                raise ArgumentTypeError(f"has no argument {name}; it has {known}")
            if name in given:
                raise ArgumentTypeError(f"{name} is given twice")
            if value is not None or name not in self._outputs:
                given[name] = value
        for name in self._positional[len(args) :]:
            if name not in given:
                given[name] = self._signature.arguments[name].default
                if given[name] is None:
                    raise ArgumentTypeError(f"{name} is missing")
        return given

    def _view_arrays(self, given: dict[str, Any]) -> tuple[dict[str, Tensor], dict[str, Any]]:
        tensors, copies = {}, {}
        for argument in self._signature.tensors:
            name = argument.name
            if name not in given:
                continue
            array = given[name]
            try:
                kind = kind_of(array)
                tensors[name] = kind.view(array)
                if argument.role != "input" and not kind.is_writable(array):
                    raise ArgumentValueError("is read-only")
            except (ArgumentTypeError, ArgumentValueError) as error:
                raise type(error)(f"{name} {error}") from None
            if not kind.is_plain(array):
                copies[name] = kind.plain_copy(array)
                tensors[name] = kind.view(copies[name])
        return tensors, copies

    def _bind(self, device: Device, tensors: dict[str, Tensor], scalars: dict[str, Any]) -> Binding:
        key = (
            *[(name, tensor[1:]) for name, tensor in tensors.items()],
            *[scalars[name] for name in self._deciding_scalars],
        )
        binding = self._bindings.get(key)
        if binding is None:
            for name, tensor in tensors.items():
                if tensor.device is not device:
                    raise ArgumentValueError(
                        f"{name} is on {tensor.device.name}, "
                        f"but {next(iter(tensors))} is on {device.name}"
                    )
            binding = Binding(self._signature, self._variants, device, tensors, scalars)
            if len(self._bindings) >= _MAX_BINDINGS:
                self._bindings.clear()
            self._bindings[key] = binding
        return binding

    def _check_overlap(self, tensors: dict[str, Tensor], binding: Binding) -> None:
        for written in self._signature.written:
            if written.name not in tensors:
                continue
            start = tensors[written.name].address
            stop = start + binding.nbytes[written.name]
            for name, other in tensors.items():
                end = other.address + binding.nbytes[name]
                if name != written.name and max(start, other.address) < min(stop, end):
                    raise ArgumentValueError(f"{written.name} is written, but overlaps {name}")

    def _prepare(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Call:
        given = self._name_arguments(args, kwargs)
        values = {a.name: _as_number(a.name, given[a.name]) for a in self._signature.scalars}
        tensors, copies = self._view_arrays(given)
        kind: ArrayKind
        device: Device
        if tensors:
            first = next(iter(tensors))
            like, device = given[first], tensors[first].device
            kind = kind_of(like)
        else:
            like, device, kind = None, cpu(), default_kind()
        binding = self._bind(device, tensors, values)
        for name, number in values.items():
            values[name] = convert_scalar(name, binding.dtypes[name], number)
        self._check_overlap(tensors, binding)
        for name in self._outputs:
            if name not in tensors:
                shape, dtype = binding.shapes[name], binding.dtypes[name].name
                given[name] = kind.empty(shape, dtype, like, binding.alignment_decides)
                tensors[name] = kind.view(given[name])
        for name, tensor in tensors.items():
            values[name] = tensor.address
        alignments: tuple[int, ...] = ()
        if binding.alignment_decides:
            addresses = (tensors[a.name].address | MAX_ALIGNMENT for a in self._signature.tensors)
            alignments = tuple(address & -address for address in addresses)
        return _Call(binding, device, kind.stream(like), alignments, values, given, copies)
