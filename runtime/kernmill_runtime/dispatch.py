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
from .signature import Options, Shape, type_names
from .tables import walk
from .variant import LoadedVariant, Plan, VariantScope

_MAX_LISTED = 12
_MAX_CHOICES = 64

Asked = Mapping[str, set[int]]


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
    path: Sequence[str]  # through the tuned tree
    asked: Asked  # for each tensor, the alignments that could have made a difference
    realigned: tuple[str, ...] = ()  # tensors that no variant takes where they lie

    def alignment(self, tensor: str) -> int:
        """What memory that the runtime provides for the tensor must have."""
        return max(self.asked[tensor], default=1)


class Binding:
    """All that follows from a call before its addresses are known."""

    def __init__(
        self,
        catalog: Catalog,
        device: Device,
        options: Options,
        arrays: Mapping[str, tuple[str, Shape]],
        numbers: Mapping[str, float],
    ) -> None:
        self._catalog = catalog
        self.device = device
        self.shelf = catalog.shelf(device, options, {n: each[0] for n, each in arrays.items()})
        self.signature, types = self.shelf[:2]
        self.dtypes = {name: a.dtype(types) for name, a in self.signature.arguments.items()}
        scalars = {name: convert_scalar(name, self.dtypes[name], numbers[name]) for name in numbers}
        shapes = {name: each[1] for name, each in arrays.items()}
        packed = [name for name in shapes if self.dtypes[name].is_packed]
        self.scope = self.signature.bind(shapes, type_names(types) | scalars, packed)
        # Of the arrays that hold the tensors.
        lacks_axis = self.signature.lacks_optional_axis(shapes)
        self.shapes = {
            name: self.signature.array_shape(
                name, self.scope, self.dtypes[name].is_packed, lacks_axis
            )
            for name, *_ in self.signature.tensors
        }
        self.nbytes = {n: math.prod(s) * self.dtypes[n].size for n, s in self.shapes.items()}
        self._choices: dict[tuple[int, ...], Choice] = {}
        self._for_any_address: Choice | None = None

    def _routes(self, leaf: Sequence[str]) -> Iterator[tuple[LoadedVariant, bool]]:
        """Each variant in the order in which it is tried, and whether as PTX."""
        binaries = self.shelf.binaries
        untuned = (name for name in binaries if name not in leaf)
        for name in itertools.chain(filter(binaries.__contains__, leaf), untuned):
            yield binaries[name], False
        rank = {name: place for place, name in enumerate(leaf)}
        for variant in sorted(self.shelf.as_ptx(), key=lambda each: rank.get(each.id, len(leaf))):
            yield variant, True

    def _candidates(
        self, leaf: Sequence[str], scope: Scope, refusals: dict[str, str], is_curt: bool
    ) -> Iterator[tuple[LoadedVariant, bool, VariantScope]]:
        """The routes, with those last whose variants the call does not suit."""
        shared: dict[str, Any] = {}
        unsuited = []
        for variant, as_ptx in self._routes(leaf):
            own = VariantScope(variant.entry, scope, shared)
            if objection := variant.objection("suits", own, is_curt):
                refusals[variant.id] = objection
                unsuited.append((variant, as_ptx, own))
            else:
                yield variant, as_ptx, own
        for variant, as_ptx, own in unsuited:
            if not as_ptx or variant.id not in self.shelf.binaries:
                del refusals[variant.id]
            yield variant, as_ptx, own

    def _scope_with(self, alignments: Mapping[str, int], asked: Asked) -> Scope:
        layouts = {
            name: self.scope[name]._replace(
                alignment=alignments.get(name, MAX_ALIGNMENT), asked=asked[name]
            )
            for name in self.shapes
        }
        return self.scope | layouts

    def _try(
        self, alignments: Mapping[str, int], asked: Asked, refusals: dict[str, str] | None = None
    ) -> Choice:
        """`refusals` gathers why each variant is passed, which takes longer than passing it."""
        signature, scope = self.signature, self._scope_with(alignments, asked)
        signature.check_requires(scope)
        if all(0 in self.shapes[tensor.name] for tensor in signature.written):
            return Choice(None, (), asked)
        zeros, table = signature.zero_sizes(scope), self.shelf.table
        leaf, path = walk(table["tree"], scope) if table else ([], [])
        is_curt, refusals = refusals is None, {} if refusals is None else refusals
        is_the_devices_fault = False
        for variant, as_ptx, own in self._candidates(leaf, scope, refusals, is_curt):
            plan = variant.plan(own, zeros, signature.arguments, is_curt)
            if isinstance(plan, str):
                refusals[variant.id] = plan
                continue
            try:
                plan.load(self.device, as_ptx)
            except (OverflowError, UnfitBinaryError) as error:
                is_the_devices_fault |= isinstance(error, UnfitBinaryError)
                reasons = dict.fromkeys([refusals.get(variant.id, str(error)), str(error)])
                refusals[variant.id] = "; and ".join(reasons)
            else:
                return Choice(plan, path, asked)
        if is_curt:
            return self._try(alignments, asked, {})
        if is_the_devices_fault:
            inventory = self._catalog.describe(self.device)
            raise DeviceError(f"no variant loads: {inventory}\n{list_refusals(refusals)}")
        raise ArgumentValueError("no variant takes this call:\n" + list_refusals(refusals))

    def _choose(self, alignments: Mapping[str, int]) -> Choice:
        asked: Asked = {name: set() for name in self.shapes}
        try:
            return self._try(alignments, asked)
        except (ArgumentValueError, DeviceError):
            if not any(asked.values()):
                raise
        # Copies may help: first of every tensor, and then of only those that it takes.
        choice, left = self._try({}, asked), dict[str, int]()
        for name, alignment in alignments.items():
            try:
                choice = self._try(left | {name: alignment}, asked)
            except (ArgumentValueError, DeviceError):
                continue
            left[name] = alignment
        realigned = tuple(name for name in alignments if name not in left)
        return choice._replace(realigned=realigned)

    def choose(self, addresses: Mapping[str, int]) -> Choice:
        """For the tensors that would be passed as they are. The rest will be aligned to suit."""
        if self._for_any_address:
            return self._for_any_address
        alignments = _alignments(addresses)
        key = tuple(alignments.get(name, MAX_ALIGNMENT) for name in self.shapes)
        if (choice := self._choices.get(key)) is None:
            if len(self._choices) >= _MAX_CHOICES:
                self._choices.clear()
            choice = self._choices[key] = self._choose(alignments)
            if not any(choice.asked.values()):
                self._for_any_address = choice
        return choice

    def refusals(self, addresses: Mapping[str, int]) -> dict[str, str]:
        """Why each variant that comes before the chosen one is passed."""
        found: dict[str, str] = {}
        self._try(_alignments(addresses), {name: set() for name in self.shapes}, found)
        return found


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
