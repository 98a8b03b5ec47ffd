"""Which variants of a captured kernel ship, and the tables of its winners.

Both follow from the config and the records alone, so a clone without samples gets the same.
"""

import math
import re
import urllib.parse
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from ..model.captured import SPECIALIZATION, CapturedSpace, Choice, Texts
from ..records.record import Record, parse_shape

# A config that differs only in these computes the same tiles, so pruning cannot require it.
_COMPILER_OPTIONS = ("num_warps", "num_stages", "num_ctas", "maxnreg")


def key_as_shape(key: Texts) -> str:
    """An autotuner's key as a record's shape, in which commas, colons and NaN are not allowed."""

    def quoted(text: str) -> str:
        escaped = urllib.parse.quote(text, " '()")
        return re.sub("[nN](?=[aA][nN])", lambda found: f"%{ord(found[0]):X}", escaped)

    return ",".join(f"{name}:{quoted(key[name])}" for name in sorted(key))


def _shape_as_key(shape: str) -> dict[str, str]:
    pairs = (item.split(":") for item in shape.split(",") if item)
    return {name: urllib.parse.unquote(text) for name, text in pairs}


def _constants(config: Texts) -> frozenset[tuple[str, str]]:
    return frozenset(item for item in config.items() if item[0] not in _COMPILER_OPTIONS)


def _ranking(record: Record, flavor: str, shape: str) -> list[str]:
    """The variants that were timed on a shape: its winner, and then the fastest."""
    own = (name for name, result in record.results.items() if result.flavor == flavor)
    times = {name: time for name in own if (time := record.time(name, shape))}
    winner = record.winners[flavor, shape].winner
    return sorted(times, key=lambda name: (name != winner, times[name], name))


class CapturedSelection:
    def __init__(
        self,
        space: CapturedSpace,
        targets: Iterable[str],
        records: Sequence[Record],
        unusable: Collection[str] = (),
    ) -> None:
        """Others take the places of the `unusable` variants."""
        self._space, self._unusable = space, unusable
        self._rankings = [
            (record, {key: _ranking(record, *key) for key in sorted(record.winners)})
            for record in records
        ]
        self.shipped = {
            name for target in targets for line in space.lines for name in self._ships(line, target)
        }

    def _ships(self, line: Sequence[Choice], target: str) -> Iterator[str]:
        usable = {f"{choice.label}-{target}": choice for choice in line}
        usable = {name: choice for name, choice in usable.items() if name not in self._unusable}
        rankings = [
            own
            for _, by_shape in self._rankings
            for ranking in by_shape.values()
            if (own := [name for name in ranking if name in usable])
        ]
        chosen = [ranking[0] for ranking in rankings] or list(usable)[:1]
        positions: dict[str, float] = {}
        for ranking in rankings:
            for position, name in enumerate(ranking):
                positions[name] = min(position, positions.get(name, math.inf))
        by_speed = sorted(positions, key=lambda name: (positions[name], name))
        for name in by_speed if self._space.is_pruned else ():
            if _constants(usable[name].config) not in (
                _constants(usable[n].config) for n in chosen
            ):
                chosen.append(name)
        yield from chosen
        twins = {name: f"{each.general}-{target}" for name, each in usable.items() if each.general}
        twins = {name: twin for name, twin in twins.items() if twin not in self._unusable}
        own_twins = [twins[name] for name in chosen if name in twins]
        yield from own_twins or [twins[name] for name in by_speed or usable if name in twins][:1]

    def tables(self) -> list[dict[str, Any]]:
        """For each device and each key that was tuned, the shipped configs from the fastest on."""
        tables = []
        for record, by_shape in self._rankings:
            rows, targets = [], set()
            for (flavor, shape), ranking in by_shape.items():
                if results := [record.results[name] for name in ranking if name in self.shipped]:
                    targets |= {result.target for result in results}
                    row: Mapping[str, Any] = {
                        SPECIALIZATION: parse_shape(flavor).get(SPECIALIZATION),
                        "key": _shape_as_key(shape),
                        "order": [dict(result.tunables) for result in results],
                    }
                    rows.append(row)
            if rows:
                device = {"device": record.device.name, "architecture": record.device.architecture}
                tables.append({**device, "targets": sorted(targets), "winners": rows})
        return tables
