"""A kernel's variants, grouped by the device, dtypes and options that they serve."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from .device import Device
from .errors import ArgumentTypeError, ArgumentValueError, NotBuiltError
from .expressions import parse
from .forks import cached_property
from .signature import Options, Signature
from .tables import Table, nearest_table, sizes_read
from .variant import EVIDENCE, LoadedVariant


class VariantGroup(NamedTuple):
    """The variants for one device, with one choice of types and options."""

    signature: Signature
    types: Mapping[str, str]
    binaries: Mapping[str, LoadedVariant]  # by id, in the untuned order
    # Those that may run as PTX if they have it. Computed on demand, since few calls need them.
    compilable: Callable[[], list[LoadedVariant]]
    table: Table | None

    def as_ptx(self) -> list[LoadedVariant]:
        return [each for each in self.compilable() if each.has_ptx]


def _list_targets(variants: Sequence[LoadedVariant]) -> str:
    held = {"+".join(each.needs) + (" with PTX" if each.has_ptx else "") for each in variants}
    return ", ".join(sorted(held))


def _compilable(
    variants: Sequence[LoadedVariant], device: Device, accepted: Sequence[str]
) -> list[LoadedVariant]:
    fitting = (each for each in variants if device.compiles.issuperset(each.needs))
    return [each for each in fitting if each.ptx_evidence in accepted]


class Catalog:
    def __init__(
        self,
        signature: Signature,
        variants: Sequence[LoadedVariant],
        tables: Sequence[Table] = (),
        require: str = EVIDENCE[0],
    ) -> None:
        self.signature = signature
        self.variants = variants
        self._tables = tables
        self._accepted = EVIDENCE[EVIDENCE.index(require) :]
        self._groups: dict[tuple[object, ...], list[VariantGroup]] = {}

    @cached_property
    def deciding_scalars(self) -> list[str]:
        """The scalars that dispatch or launch geometry can depend on. Others are only passed on."""
        if not self.signature.scalars:
            return []
        names = [scalar.name for scalar in self.signature.scalars]
        texts = {text for variant in self.variants for text in variant.texts()}
        texts.update(text for table in self._tables for text in sizes_read(table["tree"]))
        candidates = [text for text in texts if any(name in text for name in names)]
        expressions = [*self.signature.expressions(), *map(parse, candidates)]
        read = {name for expression in expressions for name in expression.names}
        return [name for name in names if name in read]

    def describe(self, device: Device) -> str:
        """Compares the bundle's targets with the device, for an error message."""
        return (
            f"the bundle has {_list_targets(self.variants)}; {device.name} is "
            f"{device.description}, for which kernmill builds with targets={device.architecture}"
        )

    def _make_group(
        self, variants: Sequence[LoadedVariant], device: Device, options: Options
    ) -> VariantGroup:
        first = variants[0]
        binaries = {v.id: v for v in variants if device.provides.issuperset(v.needs)}
        combination = (first.types, first.options)
        tables = [
            table for table in self._tables if (table["types"], table["options"]) == combination
        ]
        best = next(iter(binaries.values()), first)
        table = nearest_table(tables, device, best.entry["target"]) if tables else None
        compilable = functools.partial(_compilable, variants, device, self._accepted)
        return VariantGroup(self.signature.given(options), first.types, binaries, compilable, table)

    def _make_groups(self, device: Device, options: Options) -> list[VariantGroup]:
        runs = device.provides.issuperset
        others = [variant for variant in self.variants if not runs(variant.needs)]
        by_ptx = {each for each in _compilable(others, device, self._accepted) if each.has_ptx}
        unfit = set(others) - by_ptx
        runnable = [each for each in self.variants if each not in unfit] if unfit else self.variants
        if not runnable:
            raise ArgumentValueError(
                f"no variant runs on this {device.name}: {self.describe(device)}"
            )
        by_types: dict[object, list[LoadedVariant]] = {}
        for variant in runnable:
            if variant.options.items() <= options.items():  # other options are dynamic
                by_types.setdefault(tuple(variant.types.items()), []).append(variant)
        if not by_types:
            chosen = ", ".join(f"{name}={value!r}" for name, value in options.items())
            raise NotBuiltError(f"no variant for {device.name} was built with {chosen}")
        # Evidence must not decide the dtype of an output: the config's order does.
        groups = list(by_types.values())
        if groups[1:]:
            groups.sort(key=lambda group: min(variant.entry["order"] for variant in group))
        return [self._make_group(group, device, options) for group in groups]

    def variant_group(
        self, device: Device, options: Options, dtypes: Mapping[str, str]
    ) -> VariantGroup:
        """`dtypes` are those of the arrays that a call passes."""
        key = (device, *options.values())
        if key not in self._groups:
            self._groups[key] = self._make_groups(device, options)
        groups, matched = self._groups[key], list[str]()
        for name, dtype in dtypes.items():
            held = [self.signature.arguments[name].dtype(each.types) for each in groups]
            fitting = [s for s, each in zip(groups, held, strict=True) if each.held_in == dtype]
            if not fitting:
                allowed = dict.fromkeys(
                    f"uint8 that holds {each.name}" if each.is_packed else each.name
                    for each in held
                )
                beside = f" beside {', '.join(matched)}" if matched else ""
                raise ArgumentTypeError(
                    f"{name} is {dtype}, but on {device.name}{beside} "
                    f"it must be {' or '.join(allowed)}"
                )
            if len(fitting) < len(groups):
                matched.append(f"{name} of {dtype}")
            groups = fitting
        return groups[0]
