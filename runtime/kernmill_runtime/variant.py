"""One variant of a manifest: whether it can serve a call, and the launches that do."""

import functools
import math
import struct
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from .binaries import BinaryFile, Folder
from .device import (
    LARGEST_PORTABLE_CLUSTER,
    Descriptor,
    Device,
    Filling,
    Frames,
    Launch,
    Launcher,
    Packing,
)
from .dtypes import DTYPES, DType
from .errors import ExpressionError
from .expressions import Expression, Layout, Scope, parse, quote
from .signature import EMPTY_SIZES

# Weakest first.
EVIDENCE = ("compiled", "interpreted", "emulated", "device")
ITEMS = "the items"  # in the scope of a call with lists, what `Signature.bind_items` returns
_CONDITION_VERBS = {"guards": "needs", "suits": "is meant for calls with"}


def _integers(texts: Sequence[str | int], scope: Scope) -> tuple[int, ...]:
    numbers = tuple(
        [each if isinstance(each, int) else parse(each).integer(scope) for each in texts]
    )
    if numbers and min(numbers) < 0:
        raise ExpressionError(f"[{', '.join(map(str, texts))}] is negative: {numbers}")
    return numbers


@functools.lru_cache(maxsize=4096)
def _parse_cast(type_name: str, text: str) -> Expression:
    return parse(f"{DTYPES[type_name].name}({text})")


def _three(texts: list[str], scope: Scope) -> tuple[int, int, int]:
    x, y, z = _integers(texts, scope) + (1,) * (3 - len(texts))
    return x, y, z


def with_item(call: Scope, item: Scope) -> Scope:
    """The call's scope as if all items of its lists had the sizes of this one."""
    changed = {
        name: call[name]._replace(shape=value.shape) if isinstance(value, Layout) else value
        for name, value in item.items()
    }
    return {**call, **changed}


def _addresses_of(name: str) -> str:
    return f"the addresses of {name}"


class VariantScope(dict[str, Any]):
    """The names that one variant's expressions can read. Its `let` names are evaluated lazily."""

    def __init__(self, entry: Mapping[str, Any], call: Scope, shared: dict[Any, Any]) -> None:
        """`shared` caches the values that depend only on the call, for each set of definitions.

        Variants of one implementation may define a name differently, if bundles were merged.
        """
        super().__init__(call, **entry["constants"])
        self._let, self._call = entry.get("let", {}), call
        self._shared = shared.setdefault(tuple(self._let.items()), {})

    def for_items(self, entry: Mapping[str, Any]) -> dict[int, "VariantScope"]:
        """The scope of each distinct item of the call's lists, by the item's `id`."""
        items = {id(each): each for each in self.get(ITEMS, ())}
        return {key: VariantScope(entry, with_item(self._call, e), {}) for key, e in items.items()}

    def __missing__(self, name: str) -> Any:
        if (value := self._shared.get(name)) is None:
            value = (expression := parse(self._let[name]))(self)
            if all(each in self._call or each in self._shared for each in expression.names):
                self._shared[name] = value
        self[name] = value
        return value


class Scratch(NamedTuple):
    """A tensor of a workspace."""

    dtype: DType
    shape: tuple[int, ...]
    is_zeroed: bool

    @property
    def nbytes(self) -> int:
        return math.prod(self.dtype.held_shape(self.shape)) * self.dtype.size


class LaunchStep(NamedTuple):
    launch: Launch
    values: list[Any]  # of its parameters; None for those in `passed`
    passed: list[tuple[int, str]]  # position and name of each argument and workspace


_Fill = Callable[[Mapping[str, Any]], Filling]  # it gets the values that `Plan.run` does


def _with_passed(
    fixed: list[Any], passed: Sequence[tuple[int, str]], values: Mapping[str, Any]
) -> list[Any]:
    parameters = fixed.copy()
    for position, name in passed:
        parameters[position] = values[name]
    return parameters


class Plan:
    """A variant's launches for one call, complete except for addresses and scalar values."""

    def __init__(
        self, variant: "LoadedVariant", scope: VariantScope, arguments: Collection[str]
    ) -> None:
        self.variant = variant
        self.workspace: dict[str, Scratch] = {}
        for entry in variant.entry["workspace"]:
            shape = _integers(entry["shape"], scope)
            self.workspace[entry["name"]] = Scratch(DTYPES[entry["type"]], shape, entry["zeroed"])
            scope[entry["name"]] = Layout(shape)
        self._tables: dict[str, bytes] = {}  # the workspaces that describe the items of lists
        self._lists: list[str] = []
        if ITEMS in scope:
            self._add_tables(scope)
        steps = (self._step(n, scope, arguments) for n in range(len(variant.entry["launches"])))
        self.launches = [step for step in steps if all(step.launch.grid)]
        self._fills = [self._fill(e, scope, arguments) for e in variant.entry.get("fills", ())]
        self.launchers: list[Launcher] = []
        self.is_ptx = False

    def _add_tables(self, scope: VariantScope) -> None:
        items, scopes = scope[ITEMS], scope.for_items(self.variant.entry)
        self._lists = [name for name, value in items[0].items() if isinstance(value, Layout)]
        for name in self._lists:
            self.workspace[_addresses_of(name)] = Scratch(DTYPES["uint64"], (len(items),), False)
        for entry in (each for each in self.variant.entry["workspace"] if "each" in each):
            dtype = DTYPES[entry["type"]]
            row = [_parse_cast(dtype.name, text) for text in entry["each"]]
            encoded = {
                key: b"".join(
                    dtype.encode(each(own)).to_bytes(8, "little")[: dtype.size] for each in row
                )
                for key, own in scopes.items()
            }
            self._tables[entry["name"]] = b"".join(encoded[id(item)] for item in items)

    def _write_tables(
        self, device: Device, values: Mapping[str, Any], stream: int
    ) -> Mapping[str, Any]:
        """Returns the values with each list replaced by the address of its items' addresses."""
        for name, table in self._tables.items():
            device.write(values[name], table, stream)
        arrays = {name: values[_addresses_of(name)] for name in self._lists}
        for name, address in arrays.items():
            device.write(address, struct.pack(f"<{len(values[name])}Q", *values[name]), stream)
        return {**values, **arrays}

    def _values(
        self, parameters: Sequence[Sequence[str]], scope: Scope, arguments: Collection[str]
    ) -> tuple[list[Any], list[tuple[int, str]]]:
        """The fields `values` and `passed` of a LaunchStep."""
        values: list[Any] = []
        passed = []
        for position, (text, type_name) in enumerate(parameters):
            if text in arguments or text in self.workspace:
                passed.append((position, text))
                values.append(None)
            elif type_name == "pointer":  # an optional tensor that is absent
                values.append(0)
            else:
                values.append(_parse_cast(type_name, text)(scope))
        return values, passed

    def _fill(self, entry: Mapping[str, Any], scope: Scope, arguments: Collection[str]) -> _Fill:
        filling = Filling(entry["symbol"], entry["bytes"])
        if packing := Packing.of(entry):
            fixed, passed = self._values(entry["parameters"], scope, arguments)
            frames = Frames([type_name for _, type_name in entry["parameters"]])

            def from_members(values: Mapping[str, Any]) -> Filling:
                frame = frames.take(_with_passed(fixed, passed, values))
                host = packing.pack(frame[0])
                frames.release(frame)
                return filling._replace(host=host)

            return from_members
        if (name := entry["tensor"]) not in arguments:  # it is optional, and absent
            return lambda values: filling
        copied = min(math.prod(scope[name].shape) * DTYPES[entry["type"]].size, filling.size)
        return lambda values: filling._replace(source=values[name], copied=copied)

    def _step(self, number: int, scope: Scope, arguments: Collection[str]) -> LaunchStep:
        entry = self.variant.entry["launches"][number]
        grid, parameters = _three(entry.get("grid", []), scope), list(entry["parameters"])
        descriptors = []
        for position, (text, type_name) in enumerate(parameters):
            if type_name == "descriptor":
                own = entry["descriptors"][text]
                block = _integers(own["block"], scope)
                windows = _integers(own.get("windows", []), scope)
                layout = _integers(own["shape"], scope), block, own["swizzle"], windows
                strides = _integers(own.get("strides", []), scope)
                descriptors.append(Descriptor(position, own["type"], *layout, strides))
                text, type_name = parameters[position] = own["tensor"], "pointer"
            is_tensor = isinstance(scope.get(text), Layout)
            if is_tensor != (type_name == "pointer"):  # a damaged manifest, which would crash
                raise LookupError(f"the parameter {text} cannot be of type {type_name}")
        for position, size in enumerate(entry.get("scratch", ())):
            name = f"the scratch memory {number}.{position}"
            parameters.append((name, "pointer"))
            if size:
                self.workspace[name] = Scratch(DTYPES["uint8"], (size * math.prod(grid),), False)
        values, passed = self._values(parameters, scope, arguments)
        types = tuple(type_name for _, type_name in parameters)
        launch = Launch(
            number,
            entry["symbol"],
            types,
            grid,
            _three(entry.get("block", []), scope),
            parse(entry.get("shared", "0")).integer(scope),
            self.variant.needs,
            _three(entry.get("cluster", []), scope),
            descriptors,
            entry.get("starts_early", False),
            entry.get("cooperative", False),
            packing=Packing.of(entry),
        )
        return LaunchStep(launch, values, passed)

    def load(self, device: Device, as_ptx: bool) -> None:
        cuda = self.variant.entry.get("cuda", {}).get("ptx" if as_ptx else "binary")
        for position, step in enumerate(self.launches):
            # The build has not seen the machine code that a driver makes from PTX.
            starts_early = step.launch.starts_early and not as_ptx
            launch = step.launch._replace(starts_early=starts_early, cuda=cuda)
            self.launches[position] = step._replace(launch=launch)
        files = [self.variant.file(step.launch.number, as_ptx) for step in self.launches]
        pairs = zip(files, self.launches, strict=True)
        self.launchers = [device.launcher(file, step.launch) for file, step in pairs]
        self.is_ptx = as_ptx

    @property
    def needs_many_multiprocessors(self) -> bool:
        """Whether it has a cluster that may fit a whole GPU, but not a green context on it."""
        clusters = (math.prod(step.launch.cluster) for step in self.launches)
        return any(blocks > LARGEST_PORTABLE_CLUSTER for blocks in clusters)

    @property
    def evidence(self) -> str:
        return self.variant.ptx_evidence if self.is_ptx else self.variant.evidence

    def run(self, device: Device, values: Mapping[str, Any], stream: int) -> None:
        """`values` holds each scalar, and the address of each tensor and workspace. For a list it
        holds those of the items."""
        if self._lists:
            values = self._write_tables(device, values, stream)
        for name, scratch in self.workspace.items():
            if scratch.is_zeroed and scratch.nbytes:
                device.zero(values[name], scratch.nbytes, stream)
        if not self._fills or not self.launches:
            self._launch(self.launchers, values, stream)
            return
        file = self.variant.file(0, self.is_ptx)  # which all of its launches share
        with device.filled(file, [fill(values) for fill in self._fills], stream) as binary:
            own = (device.launcher(binary, step.launch) for step in self.launches)
            self._launch(self.launchers if binary is file else [*own], values, stream)

    def _launch(self, launchers: list[Launcher], values: Mapping[str, Any], stream: int) -> None:
        for launcher, (_, fixed, passed) in zip(launchers, self.launches, strict=True):
            launcher(_with_passed(fixed, passed, values), stream)


class LoadedVariant:
    def __init__(self, entry: Mapping[str, Any], folder: Folder) -> None:
        self.entry = entry
        self.id: str = entry["id"]
        self.types: dict[str, str] = entry["types"]
        self.options: dict[str, Any] = entry["options"]
        self.needs: list[str] = entry["needs"]
        self.evidence: str = entry["binary"]["evidence"]
        self._folder = folder
        self._files: dict[str, BinaryFile] = {}

    @property
    def has_ptx(self) -> bool:
        return all("ptx" in launch for launch in self.entry["launches"])

    @property
    def ptx_evidence(self) -> str:
        """The driver compiles PTX to a binary that was never verified, so the evidence is
        capped."""
        return min(self.evidence, "interpreted", key=EVIDENCE.index)

    def file(self, launch: int, as_ptx: bool) -> BinaryFile:
        own = self.entry["launches"][launch]
        named = own["ptx"] if as_ptx else own.get("binary", self.entry["binary"])
        file = BinaryFile(self._folder, named["path"], named["sha256"])
        return self._files.setdefault(file.path, file)

    def texts(self) -> Iterator[str]:
        """Every expression whose value is part of a plan, except parameters that are plain
        names."""
        yield from (*self.entry["guards"], *self.entry.get("suits", ()))
        yield from self.entry.get("let", {}).values()
        for scratch in self.entry["workspace"]:
            yield from (*scratch["shape"], *scratch.get("each", ()))
        for fill in self.entry.get("fills", ()):
            yield from (text for text, _ in fill.get("parameters", ()) if not text.isidentifier())
        for launch in self.entry["launches"]:
            for text, type_name in launch["parameters"]:
                if type_name == "descriptor":
                    own = launch["descriptors"][text]
                    yield from (*own["shape"], *map(str, own["block"]), *own.get("windows", ()))
                    yield from own.get("strides", ())
                elif not text.isidentifier():
                    yield text
            for axes in ("grid", "block", "cluster"):
                yield from launch.get(axes, ())
            yield launch.get("shared", "0")

    def failed_condition(
        self, kind: str, scope: VariantScope, skip_reasons: bool = False
    ) -> str | None:
        """Why the call fails the "guards" or "suits", or None. `skip_reasons` saves formatting."""
        try:
            for condition in map(parse, self.entry.get(kind, ())):
                if not condition(scope):
                    return (
                        kind
                        if skip_reasons
                        else f"{_CONDITION_VERBS[kind]} {quote(condition, scope)}"
                    )
        except ExpressionError as error:
            return str(error)
        return None

    def _refused_item(self, scope: VariantScope, skip_reasons: bool) -> str | None:
        """The guards must hold for each item of the call's lists."""
        scopes = scope.for_items(self.entry)
        for number, item in enumerate(scope[ITEMS]):
            if own := scopes.pop(id(item), None):
                for size in item[EMPTY_SIZES] - {*self.entry["zeros"]}:
                    return (
                        f"{size} is 0 in item {number}, and the config's `shapes` list no such case"
                    )
                if reason := self.failed_condition("guards", own, skip_reasons):
                    return f"{reason} for item {number}"
        return None

    def plan(
        self,
        scope: VariantScope,
        zeros: set[str],
        arguments: Collection[str],
        skip_reasons: bool = False,
    ) -> Plan | str:
        """The plan for a call, or the reason why this variant must not get it."""
        if zeros and (unchecked := zeros.difference(self.entry["zeros"])):
            return f"{min(unchecked)} is 0, and the config's `shapes` list no such case"
        try:
            reason = self.failed_condition("guards", scope, skip_reasons)
            if not reason and ITEMS in scope:
                reason = self._refused_item(scope, skip_reasons)
            return reason or Plan(self, scope, arguments)
        except ExpressionError as error:
            return str(error)
