"""Shortens a variant's manifest entry by writing its `let` names in place of their expansions."""

from collections.abc import Mapping
from typing import Any

from kernmill_runtime.expressions import parse

from ..model.abbreviations import shortened
from ..model.variants import Variant

# The lists of expressions in an entry, a workspace, a launch or a descriptor.
_LISTS = ("guards", "suits", "shape", "strides", "grid", "block", "cluster", "windows")


class _Abbreviator:
    def __init__(self, variant: Variant, constants: Mapping[str, Any]) -> None:
        definitions = variant.implementation.abbreviations.items()
        # A name such as `half` may also stand for a dtype.
        self._definitions = {name: each for name, each in definitions if name not in constants}
        self._read: set[str] = set()

    def _text(self, text: str) -> str:
        if (short := shortened(text, self._definitions)) != text:
            self._read.update(parse(short).names)
        return short

    def lists(self, holder: Mapping[str, Any]) -> dict[str, Any]:
        return dict(holder) | {
            key: [self._text(each) if isinstance(each, str) else each for each in holder[key]]
            for key in _LISTS
            if key in holder
        }

    def launch(self, launch: Mapping[str, Any]) -> dict[str, Any]:
        short = self.lists(launch)
        short["parameters"] = [[self._text(text), kind] for text, kind in launch["parameters"]]
        if "shared" in launch:
            short["shared"] = self._text(launch["shared"])
        if "descriptors" in launch:
            short["descriptors"] = {n: self.lists(d) for n, d in launch["descriptors"].items()}
        return short

    def definitions(self) -> dict[str, str]:
        """The definitions of the names in use."""
        definitions = {}
        while self._definitions:
            name, definition = self._definitions.popitem()  # the last, on which no other depends
            if name in self._read:
                definitions[name] = self._text(definition.text)
        return definitions


def abbreviated(entry: dict[str, Any], variant: Variant) -> dict[str, Any]:
    if not variant.implementation.abbreviations:
        return entry
    abbreviator = _Abbreviator(variant, entry["constants"])
    short = abbreviator.lists(entry)
    short["launches"] = [*map(abbreviator.launch, entry["launches"])]
    short["workspace"] = [*map(abbreviator.lists, entry["workspace"])]
    return short | {"let": abbreviator.definitions()}
