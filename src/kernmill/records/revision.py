"""Decides what a run of `tune` writes: a measurement is replaced only by a newer good one.

The tuner works on a copy of the record, from which it removes whatever it must measure again.
That copy is never written as it is. Each save lays it over the record that the run started from,
so a run that fails, is killed or covers only some shapes leaves the rest as it was.
"""

import dataclasses
from collections.abc import Collection

from .record import UNSETTLED, DeviceResult, Record

Key = tuple[str, str]  # a flavor and a shape


class Revision:
    def __init__(self, former: Record) -> None:
        self._former = former
        self.working = dataclasses.replace(
            former,
            references=set(former.references),
            results=dict(former.results),
            winners=dict(former.winners),
            later_failures=dict(former.later_failures),
        )
        self.retimed: set[Key] = set()  # the shapes that got new timings in this run
        self.decided: set[Key] = set()  # those whose former winner and timings are superseded
        self.finished_flavors: set[str] = set()

    def drop_other_flavors(self, flavors: Collection[str]) -> None:
        """Drops the measurements of the flavors that the config no longer has."""
        self.finished_flavors |= {r.flavor for r in self._former.results.values()} - {*flavors}
        self.decided |= {key for key in self._former.winners if key[0] not in flavors}

    def _with_former_times(
        self, old: DeviceResult, new: DeviceResult | None, kept: Collection[Key]
    ) -> DeviceResult:
        """`new`, with the times of `old` on those `kept` shapes that it has not been timed on."""
        times = {shape: time for shape, time in old.us.items() if (old.flavor, shape) in kept}
        if new is None or new.failure or (times and not new.us and new.binary != old.binary):
            outdated = tuple(shape for shape in old.outdated if shape in times)
            return dataclasses.replace(old, us=times, outdated=outdated)
        # Times from two runs on one shape are not scaled to each other, so they do not compare.
        outdated = tuple(
            shape
            for shape in sorted(times.keys() - new.us.keys())
            if new.binary != old.binary
            or shape in old.outdated
            or (old.flavor, shape) in self.retimed
        )
        return dataclasses.replace(new, us=times | dict(new.us), outdated=outdated)

    def merged(self, failed_flavors: Collection[str]) -> Record:
        """The record to write. Nothing is superseded in the `failed_flavors`."""
        former, working = self._former, self.working
        kept = {k for k in former.winners if k not in self.decided or k[0] in failed_flavors}
        record = Record(working.kernel, working.device, working.references, dict(working.results))
        failures = list(working.later_failures.values())
        for name, old in former.results.items():
            new = working.results.get(name)
            if old.failure and not old.us and new:
                continue
            result = self._with_former_times(old, new, kept)
            is_finished = old.flavor in self.finished_flavors and old.flavor not in failed_flavors
            if new and not new.failure:
                record.results[name] = result
            elif any(result.us.values()) or not is_finished:
                record.results[name] = result
                failures += [new] if new else []
        for failure in failures:
            record.add_failure(failure)
        changed = {r.flavor for name, r in record.results.items() if r != former.results.get(name)}
        record.winners = dict(working.winners)
        for key in kept:
            winner = former.winners[key]
            was_reopened = key in self.retimed or working.winners.get(key) != winner
            if was_reopened and key[0] in changed:
                winner = dataclasses.replace(winner, space=UNSETTLED)
            record.winners[key] = winner
        return record
