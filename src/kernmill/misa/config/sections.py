"""What the keys of a section mean, and the tilings that it asks for."""

import difflib
import itertools
import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ...config.document import Document
from ...errors import BuildError, suggestion
from ..generator import sequencer, v4r1
from ..generator.sequencer import Choices
from ..generator.tunables import (
    BLOCK,
    KNOWN,
    LENGTHS,
    TARGETS,
    WORDS,
    Tunables,
    UnfitError,
    required_keys,
)
from .syntax import ConfigEntry, ConfigSection

MAX_TILINGS = 20_000  # of a file, and likewise the combinations of one section's lists
_LAYOUT, _ALIAS, _OPTIONS = "tensor_layout", "layout", "options"
_DEFAULT_LAYOUT = ConfigEntry("nchw", "")
_PLAIN_NCHWC = "nchwc"  # MISA's name for nchwc_cyxkc, before it had a second order of the weights
_LIST_OR_NUMBER = re.compile(r"[\[(].*[\])]|[-+]?\d{1,18}")
_NO_TILING = "has no block that can be tiled, with these options and lists"
_TYPO_SIMILARITY = 0.85  # an unknown key this similar to a known one is an error


class TilingRequest(NamedTuple):
    """One tiling that a section asks for. It becomes one variant for each target."""

    tunables: Tunables
    place: str
    rejection: str | None = None
    family: str = ""  # the section's name, if that names the algorithm, as v4r1 does


def _is_v4r1(section_name: str) -> bool:
    return section_name.startswith("v4r1")


def known_keys(section_name: str) -> tuple[str, ...]:
    """The keys that a section of this name may have, besides a sequence's options."""
    if _is_v4r1(section_name):
        return (*v4r1.FLAT_KEYS, *v4r1.SEQUENCE_KEYS, *v4r1.OPTIONAL_KEYS)
    return (*KNOWN, _ALIAS)


def _values(key: str, entry: ConfigEntry) -> tuple[Any, ...]:
    """The choices that an entry lists."""
    value = entry.value
    is_list = isinstance(value, tuple) and (key not in LENGTHS or tuple in map(type, value))
    values = value if is_list else (value,)
    if key not in WORDS:
        return values
    words = (each.lower() if isinstance(each, str) else each for each in values)
    return tuple("nchwc_cyxkc" if word == _PLAIN_NCHWC else word for word in words)


def _shown(value: Any) -> str:
    if isinstance(value, str) and _LIST_OR_NUMBER.fullmatch(value):
        return f"the text {value[:60]!r}; remove the quotes"
    return str(list(value) if isinstance(value, tuple) else value)[:60]


def _value_error(key: str, value: Any) -> str | None:
    if key in WORDS:
        wanted, is_valid = " or ".join(WORDS[key]), value in WORDS[key]
    elif key in LENGTHS:
        wanted = "a list of four whole numbers"
        is_valid = isinstance(value, tuple) and all(type(each) is int for each in value)
    else:
        wanted, is_valid = "a whole number", type(value) is int
    return None if is_valid else f"is {wanted}, not {_shown(value)}"


def _combinations(section: ConfigSection, choices: Choices) -> Iterator[dict[str, Any]]:
    if (count := math.prod(map(len, choices.values()))) > MAX_TILINGS:
        message = f"its lists make {count:,} combinations; the limit is {MAX_TILINGS:,}"
        raise BuildError(f"{section.place}: {message}")
    for values in itertools.product(*choices.values()):
        yield dict(zip(choices, values, strict=True))


def _choices(section: ConfigSection) -> dict[str, tuple[Any, ...]]:
    known = known_keys(section.name)
    return {
        key: _values(key, entry) if key in known else (entry.value,)
        for key, entry in section.entries.items()
    }


def _with_layout(section: ConfigSection) -> ConfigSection:
    entries = dict(section.entries)
    if _LAYOUT not in entries:
        entries[_LAYOUT] = entries.pop(_ALIAS, _DEFAULT_LAYOUT)
    return section._replace(entries=entries)


class SectionReader:
    """Reads the sections of one file. Errors are collected in its document."""

    def __init__(self, document: Document) -> None:
        self._document, self._has_failed = document, False
        self.ignored: dict[str, str] = {}  # the first place of each unknown key

    def report(self, place: str, message: str) -> None:
        self._has_failed = True
        self._document.report(BuildError(f"{place}: {message}"))

    def check_keys(self, entries: Mapping[str, ConfigEntry], known: Collection[str]) -> set[str]:
        """Ignores unknown keys as MISA does, except typos. Returns the keys that those meant."""
        meant = set()
        for key in entries.keys() - set(known):
            absent = [each for each in known if each not in entries]
            if near := difflib.get_close_matches(key, absent, 1, _TYPO_SIMILARITY):
                self.report(entries[key].place, f"unknown key {key}; did you mean {near[0]}?")
                meant.add(near[0])
            else:
                self.ignored.setdefault(key, entries[key].place)
        return meant

    def _is_valid(self, section: ConfigSection, choices: Choices, required: Sequence[str]) -> bool:
        self._has_failed, entries = False, section.entries
        written = {key: entry for key, entry in entries.items() if entry is not _DEFAULT_LAYOUT}
        known = known_keys(section.name)
        meant = self.check_keys(written, (*known, _OPTIONS))
        if _ALIAS in entries and _ALIAS in known:
            self.report(entries[_ALIAS].place, f"{_ALIAS} repeats {_LAYOUT}; keep one of them")
        if missing := [key for key in required if key not in choices and key not in meant]:
            self.report(section.place, f"{section.name} lacks {', '.join(missing)}")
        for key, entry in entries.items():
            if key in known and key != _ALIAS:
                faults = (_value_error(key, value) for value in choices[key])
                fault = entry.fault or next(filter(None, faults), None)
                if fault or not choices[key]:
                    self.report(entry.place, f"{key} {fault or 'has no values'}")
        return not self._has_failed

    def _options(self, section: ConfigSection) -> Mapping[str, int]:
        options, place, fault = section.entries.get(_OPTIONS, ConfigEntry({}, ""))
        if not isinstance(options, dict):
            self.report(place, f"""options {fault or 'is a table such as { "lmk" = 4 }'}""")
            return {}
        for name, value in options.items():
            if name not in sequencer.OPTIONS:
                self.report(place, f"unknown option {name}{suggestion(name, sequencer.OPTIONS)}")
            elif type(value) is not int:
                self.report(place, f"the option {name} is a whole number, not {_shown(value)}")
        return options

    def _sequence(
        self, section: ConfigSection, choices: Choices, target: str
    ) -> Iterator[TilingRequest]:
        options, is_empty = self._options(section), True
        if self._has_failed:
            return
        listed = {key: choices[key] for key in sequencer.CHOSEN if key in choices}
        fixed = {key: each for key, each in choices.items() if key not in (*listed, _OPTIONS)}
        for base in _combinations(section, fixed):
            for tunables in sequencer.sequence(base, target, listed, options):
                is_empty = False
                yield TilingRequest(tunables, section.place)
        if is_empty:
            yield _rejected(section, {}, _NO_TILING)

    def _flat(
        self, section: ConfigSection, choices: Choices, takes_lists: bool
    ) -> Iterator[TilingRequest]:
        for key, entry in section.entries.items():
            if key == _OPTIONS:
                self.report(entry.place, "options are for mode = 'seq'")
            elif len(choices[key]) > 1 and key != _LAYOUT and not takes_lists:
                self.report(entry.place, f"a list in {key} is for mode = 'seq'")
        if not self._has_failed:
            for tunables in _combinations(section, choices):
                yield TilingRequest(tunables, section.place)

    def _read_v4r1(
        self, section: ConfigSection, target: str, is_sequence: bool, takes_lists: bool
    ) -> Iterator[TilingRequest]:
        """Such a section has keys of its own, which are translated to the usual ones."""
        choices, name = _choices(section), section.name
        if not self._is_valid(
            section, choices, v4r1.SEQUENCE_KEYS if is_sequence else v4r1.FLAT_KEYS
        ):
            return
        if is_sequence:
            combinations = _combinations(section, choices)
            found = [each for keys in combinations for each in v4r1.sequence(name, keys, target)]
            requests = [TilingRequest(tunables, section.place, family=name) for tunables in found]
            yield from requests or [_rejected(section, {}, _NO_TILING)]
            return
        for request in self._flat(section, choices, takes_lists):
            try:
                yield TilingRequest(
                    v4r1.translate(name, request.tunables), section.place, family=name
                )
            except UnfitError as error:
                yield _rejected(section, request.tunables, str(error))

    def read(
        self, section: ConfigSection, target: str, is_sequence: bool, takes_lists: bool = False
    ) -> Iterator[TilingRequest]:
        """Only in a sequence, or with `takes_lists`, may a key other than the layout be a list."""
        if target not in TARGETS:
            reason = f"is for {target}, and the generator supports only {', '.join(TARGETS)}"
            yield _rejected(section, {}, reason)
            return
        if _is_v4r1(section.name):
            yield from self._read_v4r1(section, target, is_sequence, takes_lists)
            return
        section = _with_layout(section)
        choices = _choices(section)
        required = ("direction", "precision", *BLOCK) if is_sequence else required_keys(choices)
        if not self._is_valid(section, choices, required):
            return
        if is_sequence:
            yield from self._sequence(section, choices, target)
        else:
            yield from self._flat(section, choices, takes_lists)


def _rejected(section: ConfigSection, form: Tunables, reason: str) -> TilingRequest:
    family = section.name if _is_v4r1(section.name) else ""
    written = {key: entry.value for key, entry in section.entries.items()}
    return TilingRequest(written | dict(form), section.place, reason, family)
