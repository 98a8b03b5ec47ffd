"""Finds the variants of a bundle that can serve a launch, or says why there is none."""

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from ..device import Device
from ..errors import BundleError
from ..library import hold_bundle
from ..manifest import MANIFEST, read_manifest
from ..tables import nearest_table
from ..variant import LoadedVariant
from .identity import Identity
from .spelling import DEFAULT_OPTIONS, general

Texts = Mapping[str, str]  # by name, as `spell_launch` gives them
_MOST_LISTED = 4
_UNRELATED = 64.0  # the distance between two values of a tuning key that are not both numbers


def _distance(ours: Texts, theirs: Texts) -> float:
    """Between two tuning keys. Sizes are compared by their ratio."""
    total = 0.0
    for name, text in ours.items():
        if (other := theirs.get(name, "")) != text:
            are_sizes = text.isdecimal() and other.isdecimal()
            ratio = (int(text) or 0.5) / (int(other) or 0.5) if are_sizes else 0
            total += abs(math.log2(ratio)) if ratio else _UNRELATED
    return total


def _join(words: Sequence[str], last: str) -> str:
    if len(words) > _MOST_LISTED:
        words = [*words[: _MOST_LISTED - 1], f"{len(words) - _MOST_LISTED + 1} more"]
    return f" {last} ".join(filter(None, (", ".join(words[:-1]), words[-1])))


def _group_of(texts: Texts) -> frozenset[tuple[str, str]]:
    return frozenset((name, general(text)) for name, text in texts.items())


def _differences(built: Texts, wanted: Texts) -> list[str]:
    """The names for which a variant assumes what the launch does not give."""
    return [
        name
        for name in {**wanted, **built}
        if built.get(name, "") not in (wanted.get(name), general(wanted.get(name, "None")))
        or name not in wanted
    ]


class Match(NamedTuple):
    """A variant that is valid for a launch."""

    variant: LoadedVariant
    arguments: Texts
    is_ptx: bool
    lost_hints: int = 0  # for how many arguments the JIT would have compiled in more

    @property
    def specialization(self) -> str:
        return str(self.variant.options.get("specialization"))


class BuiltFunction:
    """The variants that were built from one function's source, and that run on one device."""

    def __init__(
        self, entries: Sequence[Any], matches: Sequence[Match], device: Device | None
    ) -> None:
        self.matches = matches
        self._groups: dict[object, list[Match]] = {}
        for match in matches:
            self._groups.setdefault(_group_of(match.arguments), []).append(match)
        target = matches[0].variant.entry["target"]
        self._winners: list[Any] = []
        for entry in entries:  # one for each autotuner that the program puts around the function
            tables = entry.get("dispatch") or ()
            table = nearest_table(tables, device, target) if device else next(iter(tables), None)
            self._winners += table["winners"] if table else ()

    def valid_for(self, texts: Texts) -> list[Match]:
        return [
            match._replace(lost_hints=len(texts.items() - match.arguments.items()))
            for match in self._groups.get(_group_of(texts), ())
            if not _differences(match.arguments, texts)
        ]

    def tuned_order(self, valid: Sequence[Match], key: Texts) -> list[Texts]:
        """The configs, fastest first, for the tuned launch that is nearest to this one."""
        fewest = min(match.lost_hints for match in valid)
        own = {match.specialization for match in valid if match.lost_hints == fewest}
        groups = (self._groups[_group_of(match.arguments)] for match in valid)
        related = {match.specialization for group in groups for match in group}

        configs = [match.variant.entry["tunables"] for match in valid]

        def remoteness(row: Any) -> tuple[bool, bool, bool, float]:
            theirs, is_useless = row["specialization"], not any(c in configs for c in row["order"])
            return is_useless, theirs not in own, theirs not in related, _distance(key, row["key"])

        return list(min(self._winners, key=remoteness)["order"]) if self._winners else []

    def cause_of_miss(self, attempts: Sequence[Texts]) -> str:
        """Compares the nearest variant with the launch, which has texts for each config tried."""
        compared = [
            (_differences(match.arguments, texts), texts, match.arguments)
            for texts in attempts
            for match in self.matches
        ]
        names, wanted, _ = min(compared, key=lambda each: len(each[0]))
        nearest = [built for own, texts, built in compared if (own, texts) == (names, wanted)]
        causes = []
        for name in names:
            absent = str(DEFAULT_OPTIONS.get(name, "not set"))
            built = list(dict.fromkeys(each.get(name, absent) for each in nearest))
            causes.append(f"{name} is {wanted.get(name, absent)} (built: {_join(built, 'or')})")
        return _join(causes, "and") if causes else "its autotuner keeps no config that was built"


class Bundle:
    def __init__(self, source: str, sha256: str | None) -> None:
        self._folder = hold_bundle(source, sha256)
        self.path = self._folder.path
        self._entries = read_manifest(os.path.join(self.path, MANIFEST))
        self._parsed: dict[str, Any] = {}
        self._interpreted_as: dict[str, str] = {}  # by the fingerprint that was built

    def _captured(self, names: Iterable[str], function: str) -> list[Any]:
        for name in (names := list(names)):
            if name not in self._parsed:
                self._parsed[name] = self._entries[name].parse(lazily=True)
        entries = (self._parsed[name] for name in names)
        return [each for each in entries if each.get("captured", {}).get("entry") == function]

    def entries_of(self, function: str, fingerprint: str = "") -> list[Any]:
        """Those with the function's name. Others are parsed only if the likely ones do not fit."""
        likely = (name for name in self._entries if function.lstrip("_") in name)
        entries = self._captured(likely, function)
        if any(_variants_of(entry, fingerprint) for entry in entries):
            return entries
        return self._captured(self._entries, function)

    def find(self, name: str, identity: Identity, device: Device | None) -> BuiltFunction | str:
        """The function's variants, or why it has none. The interpreter has no `device`."""
        try:
            return self._find(name, identity, device)
        except (AttributeError, LookupError, TypeError) as error:
            raise BundleError(f"the manifest's entry for {name} is damaged: {error!r}") from None

    def _as_on_a_gpu(self, entries: Sequence[Any], identity: Identity) -> str:
        """The fingerprint in the interpreter, where a package finds no GPU and sets other globals.

        No binary runs there, so the values that a function first has stand for the built ones.
        """
        own = identity.fingerprint
        if any(_variants_of(entry, own) for entry in entries):
            self._interpreted_as.setdefault(own, own)
            return own
        for entry in entries:
            for built in (variant["captured"] for variant in entry["variants"]):
                theirs = built["fingerprint"]
                is_alike = identity.has_sources_of(entry["captured"]["parts"][theirs])
                is_alike = is_alike and "imported_for" in built
                if is_alike and self._interpreted_as.setdefault(theirs, own) == own:
                    return str(theirs)
        return own

    def _find(self, name: str, identity: Identity, device: Device | None) -> BuiltFunction | str:
        if not (named := self.entries_of(name, identity.fingerprint)):
            return "the bundle has no function of this name"
        fingerprint = identity.fingerprint if device else self._as_on_a_gpu(named, identity)
        entries = [entry for entry in named if _variants_of(entry, fingerprint)]
        if not entries:
            return min((_describe_change(entry, identity) for entry in named), key=len)
        found = (each for entry in entries for each in _variants_of(entry, fingerprint))
        variants = [LoadedVariant(each, self._folder) for each in found]
        matches = []
        for variant in variants:
            is_ptx = bool(device and not device.provides.issuperset(variant.needs))
            if device and is_ptx and not (variant.has_ptx and device.compiles >= {*variant.needs}):
                continue
            matches.append(Match(variant, variant.entry["captured"]["arguments"], is_ptx))
        if device and not matches:
            targets = sorted({variant.entry["target"] for variant in variants})
            return f"it was built for {_join(targets, 'and')}, and the GPU is {device.description}"
        return BuiltFunction(entries, sorted(matches, key=lambda m: m.is_ptx), device)


def _variants_of(entry: Any, fingerprint: str) -> list[Any]:
    return [each for each in entry["variants"] if each["captured"]["fingerprint"] == fingerprint]


def _describe_change(entry: Any, identity: Identity) -> str:
    built: Texts = next(iter(entry["captured"].get("parts", {}).values()), {})
    changed = [name for name, digest in identity.parts.items() if built.get(name, digest) != digest]
    what = _join(changed, "and") if changed else "its source or a dependency"
    return f"{what} changed since it was built"
