"""Resolves the dtypes, shapes and device of a call into the variant that serves it."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from .device import Device, Tensor
from .dtypes import DType
from .errors import ArgumentTypeError, ArgumentValueError
from .expressions import Layout
from .signature import Signature, type_names
from .variant import Plan, Variant

_MAX_LISTED = 12


def convert_scalar(name: str, dtype: DType, number: float) -> float:
    try:
        return dtype.convert(number)
    except TypeError as error:
        raise ArgumentTypeError(f"{name} {error}") from None
    except OverflowError as error:
        raise ArgumentValueError(f"{name} {error}") from None


class Binding:
    """All that follows from a call before its addresses are known."""

    def __init__(
        self,
        signature: Signature,
        variants: Sequence[Variant],
        device: Device,
        tensors: Mapping[str, Tensor],
        numbers: Mapping[str, float],
    ) -> None:
        self._signature = signature
        runnable = [variant for variant in variants if variant.runs_on(device)]
        if not runnable:
            needs = sorted({"+".join(variant.entry["needs"]) for variant in variants})
            raise ArgumentValueError(
                f"no variant runs on this {device.name}; the bundle's need {', '.join(needs)}"
            )
        types = self._match_types(runnable, tensors, device)
        self._variants = [variant for variant in runnable if variant.types == types]
        self.dtypes = {name: a.dtype(types) for name, a in signature.arguments.items()}
        scalars = {name: convert_scalar(name, self.dtypes[name], numbers[name]) for name in numbers}
        shapes = {name: tensor.shape for name, tensor in tensors.items()}
        self._scope = signature.bind(shapes, type_names(types) | scalars)
        self.shapes = {a.name: self._scope[a.name].shape for a in signature.tensors}
        self.nbytes = {n: math.prod(s) * self.dtypes[n].size for n, s in self.shapes.items()}
        texts = [condition.text for condition in signature.requires]
        texts += [text for each in self._variants for text in each.texts(signature.arguments)]
        self.alignment_decides = any("aligned" in text for text in texts)
        self.plans: dict[tuple[int, ...], Plan | None] = {}  # by the tensors' alignments

    def _match_types(
        self, variants: Sequence[Variant], tensors: Mapping[str, Tensor], device: Device
    ) -> dict[str, str]:
        choices = list({tuple(v.types.items()): v.types for v in variants}.values())
        # Evidence must not decide the dtype of an output: the config's order does.
        choices.sort(key=lambda types: min(v.entry["order"] for v in variants if v.types == types))
        matched: list[str] = []
        for name, tensor in tensors.items():
            argument = self._signature.arguments[name]
            allowed = dict.fromkeys(argument.dtype(types).name for types in choices)
            if tensor.dtype not in allowed:
                beside = f" beside {', '.join(matched)}" if matched else ""
                raise ArgumentTypeError(
                    f"{name} is {tensor.dtype}, but on {device.name}{beside} "
                    f"it must be {' or '.join(allowed)}"
                )
            if len(allowed) > 1:
                matched.append(f"{name} of {tensor.dtype}")
            choices = [types for types in choices if argument.dtype(types).name == tensor.dtype]
        return choices[0]

    def choose(self, alignments: tuple[int, ...]) -> tuple[Plan | None, dict[str, str]]:
        """The plan (None if there is nothing to write), and why earlier variants were passed."""
        signature, scope = self._signature, dict(self._scope)
        for tensor, alignment in zip(signature.tensors, alignments, strict=False):
            scope[tensor.name] = Layout(self.shapes[tensor.name], alignment)
        signature.check_requires(scope)
        refusals: dict[str, str] = {}
        if all(0 in self.shapes[tensor.name] for tensor in signature.written):
            return None, refusals
        zeros = signature.zero_sizes(scope)
        for variant in self._variants:
            plan = variant.plan(scope, zeros, signature.arguments)
            if isinstance(plan, Plan):
                return plan, refusals
            refusals[variant.id] = plan
        raise ArgumentValueError("no variant takes this call:\n" + list_refusals(refusals))


def list_refusals(refusals: Mapping[str, Any]) -> str:
    by_reason: dict[str, list[str]] = {}
    for variant, reason in refusals.items():
        by_reason.setdefault(reason, []).append(variant)
    lines = [
        f"  {ids[0]}{f' and {len(ids) - 1} more' if ids[1:] else ''}: {reason}"
        for reason, ids in by_reason.items()
    ]
    if len(lines) > _MAX_LISTED:
        lines[_MAX_LISTED:] = [f"  and {len(lines) - _MAX_LISTED} more reasons"]
    return "\n".join(lines)
