"""Records: what `tune` measured for one kernel on one model of device.

A record is JSON Lines. Each line stands alone, so a merge may keep the lines of both sides.
"""

import dataclasses
import functools
import json
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..errors import BuildError
from ..model.project import TUNED
from ..util.text import decode_file

FORMAT = 2
SUFFIX = ".jsonl"
MAX_BYTES = 64 << 20
# As a winner's `space`, it means that the winner stays only until the shape is tuned again.
UNSETTLED = "open"

Shape = Mapping[str, Any]  # sizes, scalars and dynamic options
_CONFLICT_MARK = re.compile(r"<{7}|={7}|>{7}|\|{7}")


def shape_text(shape: Shape) -> str:
    """Spells a shape as `shape=` takes it, with sorted names."""
    return ",".join(f"{name}:{_without_point(shape[name])}" for name in sorted(shape))


def _without_point(value: float | str) -> float | str:
    is_whole = not isinstance(value, str) and math.isfinite(value) and value == int(value)
    return int(value) if is_whole else value


def _number_or_word(text: str) -> float | str:
    try:
        return int(text) if re.fullmatch(r"-?\d+", text) else float(text)
    except ValueError:
        return text


def parse_shape(text: str) -> dict[str, Any]:
    """Raises ValueError."""
    pairs = (item.split(":") for item in text.split(",") if item)
    return {name: _number_or_word(value) for name, value in pairs}


def _numbers_of(text: str) -> dict[str, float]:
    return {name: value for name, value in parse_shape(text).items() if not isinstance(value, str)}


def flavor_text(types: Mapping[str, str], options: Mapping[str, Any]) -> str:
    """Spells a flavor: the types and options of the variants that compete for the same calls."""
    words = {name: json.dumps(value).strip('"') for name, value in {**types, **options}.items()}
    return ",".join(f"{name}:{words[name]}" for name in sorted(words))


class DeviceModel(NamedTuple):
    name: str
    architecture: str  # the highest target that it runs
    copy_rate: float = 0  # GB/s, read and written together

    @property
    def slug(self) -> str:
        words = re.sub(r"\((r|tm)\)", "", f"{self.name} {self.architecture}".lower())
        return re.sub(r"[^a-z0-9_]+", "-", words).strip("-")


@dataclass(frozen=True)
class DeviceResult:
    """One binary ran on the device: it passed its verification, unless there is a `failure`."""

    variant: str
    sha256: str
    launch: str  # a digest of its guards and geometry, on which its timings also depend
    checks: str  # a digest of the reference and the rules that it was verified against
    flavor: str
    implementation: str
    target: str
    hinted: bool
    tunables: Mapping[str, Any]
    # For each shape, microseconds; None where its guards refuse the shape.
    us: Mapping[str, float | None] = field(default_factory=dict)
    failure: str | None = None
    # Shapes whose times are left from an earlier binary or run, until they are measured again.
    outdated: tuple[str, ...] = ()

    @property
    def binary(self) -> tuple[str, str]:
        """The digests that its timings depend on."""
        return self.sha256, self.launch


@dataclass(frozen=True)
class Winner:
    flavor: str
    shape: str
    winner: str
    noise: float  # the relative standard error of its timing
    space: str  # a digest of the variants that it was chosen from, and of the kind of search
    budget: float | None = None  # the seconds that cut the search short, if any did
    drawn: bool = False  # the shape was drawn from the config's `spread`, not named by the user


def _is_positive(number: Any) -> bool:
    return type(number) in (int, float) and 0 < number < math.inf


def _is_path(path: Any) -> bool:
    return isinstance(path, str) and path[:1] not in ("", "/") and "\0" not in path


def _from_entry(kind: Any, entry: Mapping[str, Any]) -> Any:
    """Raises KeyError, TypeError or ValueError."""
    known = {each.name: each for each in dataclasses.fields(kind)}
    made = kind(**{name: value for name, value in entry.items() if name in known})
    for name, each in known.items():
        if each.type is str and not isinstance(getattr(made, name), str):
            raise TypeError(f"{name} must be a string")
    return made


@functools.lru_cache(maxsize=1 << 16)  # each variant's line names every shape again
def _check_shape(text: str) -> None:
    if any(map(math.isnan, _numbers_of(text).values())):
        raise ValueError(f"{text} is not a shape")


def _read_device(head: Mapping[str, Any]) -> DeviceModel:
    for name in ("device", "architecture"):
        if not (isinstance(head[name], str) and head[name].strip()):
            raise TypeError(f"{name} must be a name")
    if head["copy_rate"] != 0 and not _is_positive(head["copy_rate"]):
        raise TypeError("copy_rate must be a number")
    return DeviceModel(head["device"], head["architecture"], float(head["copy_rate"]))


@dataclass
class Record:
    kernel: str
    device: DeviceModel
    references: set[str] = field(default_factory=set)  # the project's files that checks read
    results: dict[str, DeviceResult] = field(default_factory=dict)  # by variant
    winners: dict[tuple[str, str], Winner] = field(default_factory=dict)  # by flavor and shape
    # By variant: a failure of a later binary, or under later checks, than the pass in `results`.
    later_failures: dict[str, DeviceResult] = field(default_factory=dict)

    @property
    def path(self) -> str:
        """Where `tune` puts a new record."""
        return f"{record_folder(self.kernel)}/{self.device.slug}{SUFFIX}"

    def time(self, variant: str, shape: str) -> float | None:
        result = self.results.get(variant)
        return None if result is None or result.failure else result.us.get(shape)

    def add_failure(self, failure: DeviceResult) -> None:
        """A failure never replaces the timings of another binary, or those under other checks."""
        old = self.results.get(failure.variant, failure)
        if _is_same_run(old, failure) or (old.failure and not old.us):
            self.results[failure.variant] = _merged(old, failure)
        else:
            known = self.later_failures.get(failure.variant, failure)
            self.later_failures[failure.variant] = _merged(known, failure)

    def _add(
        self, entry: Mapping[str, Any], winners: list[Winner], failures: list[DeviceResult]
    ) -> None:
        if "format" in entry:
            paths = entry["references"]
            if not isinstance(paths, list) or not all(_is_path(path) for path in paths):
                raise TypeError("references must be a list of the project's files")
            self.references.update(paths)
        elif "winner" in entry:
            winner = _from_entry(Winner, entry)
            _check_shape(winner.shape)
            if winner.noise != 0 and not _is_positive(winner.noise):
                raise TypeError("noise must be a number")
            if not _is_positive(winner.budget or 1):
                raise TypeError("budget must be a number")
            winners.append(winner)
        else:
            result = _from_entry(DeviceResult, entry)
            if not isinstance(result.tunables, dict):
                raise TypeError("tunables must be a mapping")
            if not isinstance(result.failure, str | None):
                raise TypeError("failure must be a string")
            for shape, time in result.us.items():
                _check_shape(shape)
                if time is not None and not _is_positive(time):
                    raise ValueError(f"{time!r} is no time")
            if result.outdated:
                outdated = tuple(sorted(result.us.keys() & result.outdated))
                result = dataclasses.replace(result, outdated=outdated)
            if result.failure and not result.us:
                failures.append(result)
            else:
                old = self.results.get(result.variant, result)
                self.results[result.variant] = _merged(old, result)

    def to_bytes(self) -> bytes:
        head = {
            "format": FORMAT,
            "kernel": self.kernel,
            "device": self.device.name,
            "architecture": self.device.architecture,
            "copy_rate": self.device.copy_rate,
            "references": sorted(self.references),
        }
        winners = sorted(self.winners.values(), key=lambda w: (w.flavor, shape_order(w.shape)))
        results = [*self.results.values(), *self.later_failures.values()]
        results.sort(key=lambda result: result.variant)
        lines = [json.dumps(head), *map(_line, winners), *map(_line, results)]
        return "\n".join([*lines, ""]).encode()


def _is_same_run(first: DeviceResult, second: DeviceResult) -> bool:
    return (first.binary, first.checks) == (second.binary, second.checks)


def _merged(old: DeviceResult, new: DeviceResult) -> DeviceResult:
    """Combines two lines about one variant, as a merge in git leaves them."""
    if old is new:
        return old
    if not _is_same_run(old, new):  # the build will say if the one that is kept is stale
        return max(old, new, key=lambda each: (len(each.us) - len(each.outdated), _line(each)))
    times, outdated = {}, []
    for shape in sorted(old.us.keys() | new.us.keys()):
        sides = [each for each in (old, new) if shape in each.us]
        current = [each for each in sides if shape not in each.outdated]
        timed = (each.us[shape] for each in current or sides)
        times[shape] = min(filter(None, timed), default=None)
        if not current:
            outdated.append(shape)
    failure = max(old.failure or "", new.failure or "") or None
    return dataclasses.replace(old, us=times, failure=failure, outdated=tuple(outdated))


def shape_order(text: str) -> tuple[float, str]:
    """Small shapes first."""
    return math.prod(abs(value) or 1 for value in _numbers_of(text).values()), text


def _line(entry: Winner | DeviceResult) -> str:
    fields = {name: value for name, value in vars(entry).items() if value is not None}
    if isinstance(entry, Winner) and not entry.drawn:
        del fields["drawn"]
    if isinstance(entry, DeviceResult):
        fields["us"] = {shape: entry.us[shape] for shape in sorted(entry.us, key=shape_order)}
        fields["tunables"] = dict(sorted(entry.tunables.items()))
        if not entry.outdated:
            del fields["outdated"]
    return json.dumps(fields)


def record_folder(kernel: str) -> str:
    return f"{TUNED}/{kernel}"


def is_record_name(name: str) -> bool:
    return name.lower().endswith(SUFFIX) and not name.startswith(".")


def _entries(path: str, content: bytes) -> list[tuple[int, dict[str, Any]]]:
    if len(content) > MAX_BYTES:
        raise BuildError(f"{path}:1: a record may have at most {MAX_BYTES:,} bytes")
    entries = []
    for number, line in enumerate(decode_file(path, content).split("\n"), 1):
        if (line := line.strip()) and not _CONFLICT_MARK.match(line):
            try:
                entry = json.loads(line)
            except (ValueError, RecursionError) as error:
                entry = getattr(error, "msg", "it is nested too deeply")
            if not isinstance(entry, dict):
                raise BuildError(
                    f"{path}:{number}: a record has one JSON object on each line ({entry}); "
                    "fix or delete this line"
                )
            entries.append((number, entry))
    return entries


def parse_record(path: str, content: bytes) -> Record:
    """Accepts the lines in any order, with the duplicates and conflict marks of a merge."""
    entries = _entries(path, content)
    heads = [(number, entry) for number, entry in entries if "format" in entry]
    if not heads:
        raise BuildError(f"{path}:1: no line gives the record's format; restore or delete it")
    for number, head in heads:
        if not _is_positive(head["format"]):
            raise BuildError(f"{path}:{number}: this line is damaged: format must be a number")
        if head["format"] != FORMAT:
            advice = "upgrade kernmill" if head["format"] > FORMAT else "delete it and tune again"
            raise BuildError(
                f"{path}:{number}: the record has format {head['format']!r}, and this kernmill "
                f"reads format {FORMAT}; {advice}"
            )
    winners: list[Winner] = []
    failures: list[DeviceResult] = []
    number, head = heads[0]
    try:
        record = Record(str(head["kernel"]), _read_device(head))
        for number, entry in entries:  # noqa: B007
            record._add(entry, winners, failures)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise BuildError(f"{path}:{number}: this line is damaged: {cause}") from None
    for failure in failures:
        record.add_failure(failure)
    winners.sort(key=lambda w: (record.time(w.winner, w.shape) or math.inf, _line(w)))
    for winner in winners:
        record.winners.setdefault((winner.flavor, winner.shape), winner)
    return record
