"""Resolves the dtypes, shapes and device of a call into the variant that serves it."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from .catalog import Catalog
from .device import Device
from .dtypes import DType
from .errors import ArgumentTypeError, ArgumentValueError, DeviceError, UnfitBinaryError
from .expressions import MAX_ALIGNMENT, Scope
from .layouts import strided_layouts
from .signature import Options, Shape, type_names
from .tables import walk
from .variant import LoadedVariant, Plan, VariantScope

_MAX_LISTED = 12
_MAX_CHOICES = 64

TestedAlignments = Mapping[str, set[int]]


def convert_scalar(name: str, dtype: DType, number: float) -> float:
    try:
        return dtype.convert(number)
    except TypeError as error:
        raise ArgumentTypeError(f"{name} {error}") from None
    except OverflowError as error:
        raise ArgumentValueError(f"{name} {error}") from None


def _alignments(addresses: Mapping[str, int]) -> dict[str, int]:
    capped = ((name, address | MAX_ALIGNMENT) for name, address in addresses.items())
    return {name: address & -address for name, address in capped}


class Choice(NamedTuple):
    plan: Plan | None  # None if there is nothing to write
    path: Sequence[str]  # the branches taken in the tuned decision tree
    tested_alignments: TestedAlignments  # for each tensor, those that guards tested
    realigned: tuple[str, ...] = ()  # tensors that must be copied to an aligned address

    def alignment(self, tensor: str) -> int:
        """The alignment that the runtime must give the tensor when it allocates or copies it."""
        return max(self.tested_alignments[tensor], default=1)


class _Refusal(NamedTuple):
    """An error that can be raised again, and holds no traceback."""

    kind: type[Exception]
    message: str


class Binding:
    """A call's dtypes, sizes and candidate variants: all that does not depend on addresses."""

    def __init__(
        self,
        catalog: Catalog,
        device: Device,
        options: Options,
        arrays: Mapping[str, tuple[str, Shape]],
        numbers: Mapping[str, float],
        strides: Mapping[str, Shape],
    ) -> None:
        """`strides` has the `Passing.strides` of the tensors that are not contiguous."""
        self._catalog = catalog
        self.device = device
        self.group = catalog.variant_group(
            device, options, {n: each[0] for n, each in arrays.items()}
        )
        self.signature, types = self.group[:2]
        self.dtypes = {name: a.dtype(types) for name, a in self.signature.arguments.items()}
        scalars = {name: convert_scalar(name, self.dtypes[name], numbers[name]) for name in numbers}
        shapes = {name: each[1] for name, each in arrays.items()}
        packed = [name for name in shapes if self.dtypes[name].is_packed]
        self.axes = axes = self.signature.call_axes(shapes)
        self.scope = self.signature.bind(shapes, type_names(types) | scalars, packed, axes)
        self.strides = strides
        self.scope |= strided_layouts(self.signature, self.scope, axes, strides)
        # These are the shapes of the arrays, which may differ from the tensors'.
        self.shapes = {
            name: shapes[name]
            if name in shapes
            else self.signature.array_shape(name, self.scope, self.dtypes[name].is_packed, axes)
            for name, *_ in self.signature.tensors
        }
        self.nbytes = {n: math.prod(s) * self.dtypes[n].size for n, s in self.shapes.items()}
        self._choices: dict[tuple[int, ...], Choice | _Refusal] = {}
        self._for_any_address: Choice | None = None

    def _in_dispatch_order(self, leaf: Sequence[str]) -> Iterator[tuple[LoadedVariant, bool]]:
        """Each variant in the order in which it is tried, and whether as PTX."""
        binaries = self.group.binaries
        untuned = (name for name in binaries if name not in leaf)
        for name in itertools.chain(filter(binaries.__contains__, leaf), untuned):
            yield binaries[name], False
        rank = {name: place for place, name in enumerate(leaf)}
        for variant in sorted(self.group.as_ptx(), key=lambda each: rank.get(each.id, len(leaf))):
            yield variant, True

    def _candidates(
        self, leaf: Sequence[str], scope: Scope, rejections: dict[str, str], skip_reasons: bool
    ) -> Iterator[tuple[LoadedVariant, bool, VariantScope]]:
        """The variants in dispatch order. Those whose `suits` conditions fail come last."""
        shared: dict[Any, Any] = {}
        unsuited = []
        for variant, as_ptx in self._in_dispatch_order(leaf):
            own = VariantScope(variant.entry, scope, shared)
            if reason := variant.failed_condition("suits", own, skip_reasons):
                rejections[variant.id] = reason
                unsuited.append((variant, as_ptx, own))
            else:
                yield variant, as_ptx, own
        for variant, as_ptx, own in unsuited:
            if not as_ptx or variant.id not in self.group.binaries:
                del rejections[variant.id]
            yield variant, as_ptx, own

    def _scope_with(
        self, alignments: Mapping[str, int], tested_alignments: TestedAlignments
    ) -> Scope:
        layouts = {
            name: self.scope[name]._replace(
                alignment=alignments.get(name, MAX_ALIGNMENT),
                tested_alignments=tested_alignments[name],
            )
            for name in self.shapes
        }
        return self.scope | layouts

    def _try(
        self,
        alignments: Mapping[str, int],
        tested_alignments: TestedAlignments,
        rejections: dict[str, str] | None = None,
    ) -> Choice:
        """If given, `rejections` collects why each variant is skipped, which takes longer."""
        signature, scope = self.signature, self._scope_with(alignments, tested_alignments)
        signature.check_requires(scope)
        if all(0 in self.shapes[tensor.name] for tensor in signature.written):
            return Choice(None, (), tested_alignments)
        zeros, table = signature.zero_sizes(scope), self.group.table
        leaf, path = walk(table["tree"], scope) if table else ([], [])
        skip_reasons, rejections = rejections is None, {} if rejections is None else rejections
        is_device_error = False
        for variant, as_ptx, own in self._candidates(leaf, scope, rejections, skip_reasons):
            plan = variant.plan(own, zeros, signature.arguments, skip_reasons)
            if isinstance(plan, str):
                rejections[variant.id] = plan
                continue
            try:
                plan.load(self.device, as_ptx)
            except (OverflowError, UnfitBinaryError) as error:
                is_device_error |= isinstance(error, UnfitBinaryError)
                reasons = dict.fromkeys([rejections.get(variant.id, str(error)), str(error)])
                rejections[variant.id] = "; and ".join(reasons)
            else:
                return Choice(plan, path, tested_alignments)
        if skip_reasons:
            return self._try(alignments, tested_alignments, {})
        if is_device_error:
            built_targets = self._catalog.describe(self.device)
            raise DeviceError(f"no variant loads: {built_targets}\n{list_rejections(rejections)}")
        message = "no variant takes this call:\n" + list_rejections(rejections)
        variants = (variant for variant, _ in self._in_dispatch_order(leaf))
        if any(zeros.difference(variant.entry["zeros"]) for variant in variants):
            message += (
                f"\nto verify and allow it, add this to `shapes`: - {self._as_config_shape()}"
            )
        raise ArgumentValueError(message)

    def _as_config_shape(self) -> str:
        """The call as an item of a config's `shapes`."""
        signature = self.signature
        read = {name for expression in signature.expressions() for name in expression.names}
        names = [*signature.free_sizes, *(a.name for a in signature.scalars if a.name in read)]
        # Without its optional tensor, a size is 0 here, but a shape must still give it.
        names += [name for name in self._catalog.signature.free_sizes if name not in names]
        lengths = {name: self.scope[name] for name in names}
        lengths |= {name: 1 for name in names if name in signature.constants}
        return f"{{{', '.join(f'{name}: {value}' for name, value in lengths.items())}}}"

    def _choose(self, alignments: Mapping[str, int]) -> Choice:
        tested_alignments: TestedAlignments = {name: set() for name in self.shapes}
        try:
            return self._try(alignments, tested_alignments)
        except (ArgumentValueError, DeviceError):
            if not any(tested_alignments.values()):
                raise
        # Aligned copies may help. Assume that every tensor is copied, then spare those that can
        # stay.
        choice, left = self._try({}, tested_alignments), dict[str, int]()
        for name, alignment in alignments.items():
            try:
                choice = self._try(left | {name: alignment}, tested_alignments)
            except (ArgumentValueError, DeviceError):
                continue
            left[name] = alignment
        realigned = tuple(name for name in alignments if name not in left)
        return choice._replace(realigned=realigned)

    def choose(self, addresses: Mapping[str, int]) -> Choice:
        """`addresses` are of the tensors that need no copy. The runtime aligns the others."""
        if self._for_any_address:
            return self._for_any_address
        alignments = _alignments(addresses)
        key = tuple(alignments.get(name, MAX_ALIGNMENT) for name in self.shapes)
        if (choice := self._choices.get(key)) is None:
            if len(self._choices) >= _MAX_CHOICES:
                self._choices.clear()
            try:
                choice = self._choose(alignments)
            except ArgumentValueError as error:  # each call that needs a copy first meets one
                choice = _Refusal(type(error), str(error))
            self._choices[key] = choice
        if isinstance(choice, _Refusal):
            raise choice.kind(choice.message)
        if not any(choice.tested_alignments.values()):
            self._for_any_address = choice
        return choice

    def rejections(self, addresses: Mapping[str, int]) -> dict[str, str]:
        """Why each variant that comes before the chosen one is skipped."""
        found: dict[str, str] = {}
        self._try(_alignments(addresses), {name: set() for name in self.shapes}, found)
        return found


def list_rejections(rejections: Mapping[str, Any]) -> str:
    by_reason: dict[str, list[str]] = {}
    for variant, reason in rejections.items():
        by_reason.setdefault(reason, []).append(variant)
    lines = [
        f"  {ids[0]}{f' and {len(ids) - 1} more' if ids[1:] else ''}: {reason}"
        for reason, ids in by_reason.items()
    ]
    if len(lines) > _MAX_LISTED:
        lines[_MAX_LISTED:] = [f"  and {len(lines) - _MAX_LISTED} more reasons"]
    return "\n".join(lines)
