"""A kernel's tuning records in a build: the evidence in them, and whether they are stale."""

from collections.abc import Collection, Mapping, Sequence

from ..cache.dependency_tracker import DependencyTracker
from ..model.variants import Variant
from ..records.record import DeviceResult, Record, is_record_name, parse_record, record_folder
from ..select.fingerprints import digest_references, timings_apply, verification_applies
from ..util.text import count
from ..verify.action import Verification


class Records:
    def __init__(self, tracker: DependencyTracker, kernel: str) -> None:
        """Raises BuildError."""
        self._tracker = tracker
        self._kernel = kernel
        names = filter(is_record_name, tracker.entries(record_folder(kernel)))
        paths = [f"{record_folder(kernel)}/{name}" for name in names]
        self.contents = {path: tracker.read(path) for path in paths}
        self.by_path = {path: parse_record(path, text) for path, text in self.contents.items()}
        self._references = {
            path: digest_references(record.references, self._read)
            for path, record in self.by_path.items()
        }

    def _read(self, path: str) -> bytes | None:
        return self._tracker.read(path) if path and self._tracker.exists(path) else None

    def result_for(
        self, variant: str, verification: Verification
    ) -> tuple[str, DeviceResult] | None:
        """The recorded result for this binary, and its record's path, if the verification
        settings are unchanged. A failure takes precedence over a pass."""
        found = [
            (path, result)
            for path, record in self.by_path.items()
            for result in (record.results.get(variant), record.later_failures.get(variant))
            if result and verification_applies(result, verification, self._references[path])
        ]
        return max(found, key=lambda each: bool(each[1].failure), default=None)

    def _changes(
        self,
        path: str,
        record: Record,
        built: Mapping[Variant, Verification],
        gone: Collection[str],
    ) -> list[str]:
        results = {each: record.results[each.id] for each in built if each.id in record.results}
        changed = [
            variant
            for variant, result in results.items()
            if not timings_apply(result, built[variant])
        ]
        unchecked = [
            variant
            for variant in results.keys() - changed
            if not verification_applies(results[variant], built[variant], self._references[path])
        ]
        changes = []
        if changed:
            some = f"{len(changed):,} of {count(len(results), 'variant')}"
            changes.append(f"the binary or the guards of {some} changed, such as {changed[0].name}")
        elif outdated := {shape for result in results.values() for shape in result.outdated}:
            changes.append(f"the last tuning did not finish {count(len(outdated), 'shape')}")
        if unchecked:
            changes.append("the reference or the rules of verification changed")
        if gone:
            changes.append(f"the config no longer has the winner {min(gone)}")
        return changes

    def staleness(
        self,
        built: Mapping[Variant, Verification],
        selected: Sequence[Variant],
        known: Collection[str],
        untimed: Mapping[str, Sequence[str]],
    ) -> list[str]:
        """A sentence for each stale record.

        `selected` are the variants for this build's targets, and `known` has the ids for all.
        """
        targets = {variant.target.name for variant in selected}
        sentences = []
        for path, record in self.by_path.items():
            winners = record.results.keys() & {each.winner for each in record.winners.values()}
            gone = [n for n in winners if n not in known and record.results[n].target in targets]
            if changes := self._changes(path, record, built, gone):
                sentences.append(
                    f"{path} is stale: {'; '.join(changes)}. Its choice of tunables is kept as "
                    f"a hint, and its evidence is not; tune {self._kernel} again on "
                    f"{record.device.name}"
                )
            elif new := untimed[path]:
                example = next(variant.name for variant in selected if variant.id == new[0])
                sentences.append(
                    f"{path} is stale: the config's variants have changed, and it has no timing of "
                    f"{count(len(new), 'variant')}, such as {example}. Its winners and evidence "
                    f"hold; tune {self._kernel} again on {record.device.name}"
                )
        return sentences
