"""What the keys of a section mean, and the tilings that it asks for."""

import difflib
import itertools
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ...errors import BuildError, suggestion
from ...igemm import sequencer
from ...igemm.tunables import BLOCK, KNOWN, LENGTHS, REQUIRED, WORDS, Tunables, unsupported
from ..document import Document
from .syntax import Entry, Section

MAX_TILINGS = 20_000  # of a file, and likewise the combinations of one section's lists
_LAYOUT, _OPTIONS = "tensor_layout", "options"
_NEAR = 0.85  # so alike that it is taken for a slip of the finger


class Wanted(NamedTuple):
    """One variant for each target."""

    tunables: Tunables
    place: str
    rejection: str | None = None
    family: str = ""  # the section's name, where that and not a key says what it is


def _values(key: str, entry: Entry) -> tuple[Any, ...]:
    """The choices that an entry lists."""
    value = entry.value
    is_list = isinstance(value, tuple) and (key not in LENGTHS or tuple in map(type, value))
    values = value if is_list else (value,)
    return tuple(
        each.lower() if key in WORDS and isinstance(each, str) else each for each in values
    )


def _shown(value: Any) -> str:
    return str(list(value) if isinstance(value, tuple) else value)[:60]


def _fault(key: str, value: Any) -> str | None:
    if key in WORDS:
        return None if value in WORDS[key] else f"is {' or '.join(WORDS[key])}, not {_shown(value)}"
    if key in LENGTHS:
        is_list = isinstance(value, tuple) and all(type(each) is int for each in value)
        return None if is_list else f"is a list of four whole numbers, not {_shown(value)}"
    return None if type(value) is int else f"is a whole number, not {_shown(value)}"


class Reader:
    """Reads the sections of one file. Errors are noted in its document."""

    def __init__(self, document: Document) -> None:
        self._document, self._has_failed = document, False
        self.ignored: dict[str, str] = {}  # the first place of each unknown key

    def note(self, place: str, message: str) -> None:
        self._has_failed = True
        self._document.note(BuildError(f"{place}: {message}"))

    def sift_keys(self, entries: Mapping[str, Entry], known: Collection[str]) -> set[str]:
        """MISA passes over a key that it does not know. Returns those that seem misspelt."""
        meant = set()
        for key in entries.keys() - set(known):
            absent = [each for each in known if each not in entries]
            if near := difflib.get_close_matches(key, absent, 1, _NEAR):
                self.note(entries[key].place, f"unknown key {key}; did you mean {near[0]}?")
                meant.add(near[0])
            else:
                self.ignored.setdefault(key, entries[key].place)
        return meant

    def _is_sound(
        self, section: Section, choices: Mapping[str, Sequence[Any]], required: Sequence[str]
    ) -> bool:
        self._has_failed, entries = False, section.entries
        meant = self.sift_keys(entries, (*KNOWN, "layout", _OPTIONS))
        if missing := [key for key in required if key not in choices and key not in meant]:
            self.note(section.place, f"{section.name} lacks {', '.join(missing)}")
        for key, entry in entries.items():
            if key in KNOWN:
                faults = (_fault(key, value) for value in choices[key])
                fault = entry.fault or next(filter(None, faults), None)
                if fault := fault or "has no values" * (not choices[key]):
                    self.note(entry.place, f"{key} {fault}")
        return not self._has_failed

    def _options(self, section: Section) -> Mapping[str, int]:
        options, place, fault = section.entries.get(_OPTIONS, Entry({}, ""))
        if not isinstance(options, dict):
            self.note(place, f"""options {fault or 'is a table such as { "lmk" = 4 }'}""")
            return {}
        for name, value in options.items():
            if name not in sequencer.OPTIONS:
                self.note(place, f"unknown option {name}{suggestion(name, sequencer.OPTIONS)}")
            elif type(value) is not int:
                self.note(place, f"the option {name} is a whole number, not {_shown(value)}")
        return options

    def _combinations(
        self, section: Section, choices: Mapping[str, Sequence[Any]]
    ) -> Iterator[dict[str, Any]]:
        if (count := math.prod(map(len, choices.values()))) > MAX_TILINGS:
            message = f"its lists make {count:,} combinations; the limit is {MAX_TILINGS:,}"
            raise BuildError(f"{section.place}: {message}")
        for values in itertools.product(*choices.values()):
            yield dict(zip(choices, values, strict=True))

    def _sequence(
        self, section: Section, choices: Mapping[str, Sequence[Any]], target: str
    ) -> Iterator[Wanted]:
        options, is_empty = self._options(section), True
        if self._has_failed:
            return
        listed = {key: choices[key] for key in sequencer.CHOSEN if key in choices}
        fixed = {key: each for key, each in choices.items() if key not in (*listed, _OPTIONS)}
        for base in self._combinations(section, fixed):
            for tunables in sequencer.sequence(base, target, listed, options):
                is_empty = False
                yield Wanted(tunables, section.place)
        if is_empty:
            reason = "has no block that can be tiled, with these options and lists"
            yield _rejected(section, {}, reason)

    def read(
        self, section: Section, target: str, is_sequence: bool, takes_lists: bool = False
    ) -> Iterator[Wanted]:
        """Only in a sequence, or with `takes_lists`, may a key other than the layout be a list."""
        entries = dict(section.entries)
        if "layout" in entries and _LAYOUT not in entries:
            entries[_LAYOUT] = entries.pop("layout")
        section = section._replace(
            entries={**entries, _LAYOUT: entries.get(_LAYOUT, Entry("nchw", ""))}
        )
        choices = {
            key: _values(key, entry) if key in KNOWN else (entry.value,)
            for key, entry in section.entries.items()
        }
        expanded = (_LAYOUT, "precision") if is_sequence or takes_lists else (_LAYOUT,)
        forms = list(self._combinations(section, {k: choices[k] for k in expanded if k in choices}))
        first = {key: values[0] for key, values in choices.items() if values}
        lacks = [(form, _lack(section, first | form, target)) for form in forms]
        later = [_rejected(section, form, lack) for form, lack in lacks if lack]
        yield from (
            [later[0]._replace(tunables=_as_written(section))] if later and is_sequence else later
        )
        if forms and len(later) == len(forms):
            return
        for key in choices.keys() & expanded if later else ():
            choices[key] = tuple(dict.fromkeys(form[key] for form, lack in lacks if not lack))
        required = ("direction", "precision", *BLOCK) if is_sequence else REQUIRED
        if not self._is_sound(section, choices, required):
            return
        if is_sequence:
            yield from self._sequence(section, choices, target)
            return
        for key, entry in section.entries.items():
            if key == _OPTIONS or (choices[key][1:] and key != _LAYOUT and not takes_lists):
                what = "options are" if key == _OPTIONS else f"a list in {key} is"
                self.note(entry.place, f"{what} for mode = 'seq'")
        if not self._has_failed:
            yield from (
                Wanted(each, section.place) for each in self._combinations(section, choices)
            )


def _lack(section: Section, tunables: Tunables, target: str) -> str | None:
    lack = f"[{section.name}]" if section.name.startswith("v4r1") else unsupported(tunables, target)
    return lack and f"needs {lack}, which the generator does not support yet"


def _as_written(section: Section) -> dict[str, Any]:
    return {key: entry.value for key, entry in section.entries.items()}


def _rejected(section: Section, form: Tunables, reason: str) -> Wanted:
    family = section.name * section.name.startswith("v4r1")
    return Wanted(_as_written(section) | dict(form), section.place, reason, family)
