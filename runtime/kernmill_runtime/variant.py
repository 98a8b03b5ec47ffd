"""One variant of a manifest: whether it can serve a call, and the launches that do."""

from collections.abc import Iterator, Mapping
from typing import Any

from .binaries import BinaryFile, Folder
from .device import Device, Launch
from .dtypes import DTYPES
from .errors import ExpressionError
from .expressions import Scope, parse, quote

# Weakest first.
EVIDENCE = ("compiled", "interpreted", "emulated", "device")


def _three(texts: list[str], scope: Scope) -> tuple[int, int, int]:
    x, y, z = [parse(text).integer(scope) for text in texts] + [1] * (3 - len(texts))
    if min(x, y, z) < 0:
        raise ExpressionError(f"[{', '.join(texts)}] is negative: {(x, y, z)}")
    return x, y, z


class Plan:
    """A variant's launches with all worked out but the addresses and scalars."""

    def __init__(self, variant: "Variant", scope: Scope, arguments: Mapping[str, Any]) -> None:
        self.variant = variant
        self.launches: list[tuple[Launch, list[Any], list[tuple[int, str]]]] = []
        for entry in variant.entry["launches"]:
            values: list[Any] = []
            passed = []
            for slot, (text, type_name) in enumerate(entry["parameters"]):
                if text in arguments:
                    passed.append((slot, text))
                    values.append(None)
                else:
                    values.append(parse(f"{DTYPES[type_name].name}({text})")(scope))
            launch = Launch(
                entry["symbol"],
                tuple(type_name for _, type_name in entry["parameters"]),
                _three(entry.get("grid", []), scope),
                _three(entry.get("block", []), scope),
                parse(entry.get("shared", "0")).integer(scope),
                tuple(entry.get("scratch", ())),
            )
            if all(launch.grid):
                self.launches.append((launch, values, passed))
        self._launchers: list[Any] | None = None

    def run(self, device: Device, arguments: Mapping[str, Any], stream: int) -> None:
        """`arguments` holds each tensor's address and each scalar's value."""
        if self._launchers is None:
            binary = self.variant.binary
            self._launchers = [device.launcher(binary, launch) for launch, _, _ in self.launches]
        for launcher, (_, fixed, passed) in zip(self._launchers, self.launches, strict=True):
            values = fixed.copy()
            for slot, name in passed:
                values[slot] = arguments[name]
            launcher(values, stream)


class Variant:
    def __init__(self, entry: Mapping[str, Any], folder: Folder) -> None:
        self.entry = entry
        self.id: str = entry["id"]
        self.types: dict[str, str] = entry["types"]
        self.binary = BinaryFile(folder, entry["binary"]["path"], entry["binary"]["sha256"])
        self.evidence: str = entry["binary"]["evidence"]

    def runs_on(self, device: Device) -> bool:
        return device.provides.issuperset(self.entry["needs"])

    def texts(self, arguments: Mapping[str, Any]) -> Iterator[str]:
        """Every expression whose value is part of a plan."""
        yield from self.entry["guards"]
        for launch in self.entry["launches"]:
            yield from (text for text, _ in launch["parameters"] if text not in arguments)
            yield from (
                *launch.get("grid", ()),
                *launch.get("block", ()),
                launch.get("shared", "0"),
            )

    def plan(self, scope: Scope, zeros: set[str], arguments: Mapping[str, Any]) -> Plan | str:
        """The plan for a call, or the reason why this variant must not get it."""
        if unchecked := zeros.difference(self.entry["zeros"]):
            return f"{min(unchecked)} is 0, and the config's `shapes` list no such case"
        scope = {**scope, **self.entry["constants"]}
        try:
            for guard in map(parse, self.entry["guards"]):
                if not guard(scope):
                    return f"needs {quote(guard, scope)}"
            return Plan(self, scope, arguments)
        except ExpressionError as error:
            return str(error)
