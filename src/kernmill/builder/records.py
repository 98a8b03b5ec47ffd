"""A kernel's records in a build: the evidence that they lend, and whether they are stale."""

from collections.abc import Collection, Mapping, Sequence

from ..cache.dependency_tracker import DependencyTracker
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

    def about(self, variant: str, verification: Verification) -> tuple[str, DeviceResult] | None:
        """A record's word on this very binary under these very checks; a failure comes first."""
        found = [
            (path, result)
            for path, record in self.by_path.items()
            for result in (record.results.get(variant), record.later_failures.get(variant))
            if result and verification_applies(result, verification, self._references[path])
        ]
        return max(found, key=lambda each: bool(each[1].failure), default=None)

    def _complaints(
        self, path: str, record: Record, built: Mapping[str, Verification], gone: Collection[str]
    ) -> list[str]:
        results = {name: record.results[name] for name in built if name in record.results}
        changed = [
            name for name, result in results.items() if not timings_apply(result, built[name])
        ]
        unchecked = [
            name
            for name in results.keys() - changed
            if not verification_applies(results[name], built[name], self._references[path])
        ]
        complaints = []
        if changed:
            some = f"{len(changed):,} of {count(len(results), 'variant')}"
            complaints.append(f"the binary or the guards of {some} changed, such as {changed[0]}")
        elif outdated := {shape for result in results.values() for shape in result.outdated}:
            complaints.append(f"the last tuning did not finish {count(len(outdated), 'shape')}")
        if unchecked:
            complaints.append("the reference or the rules of verification changed")
        if gone:
            complaints.append(f"the config no longer has the winner {min(gone)}")
        return complaints

    def staleness(
        self,
        built: Mapping[str, Verification],
        known: Collection[str],
        targets: Collection[str],
        newcomers: Mapping[str, Sequence[str]],
    ) -> list[str]:
        """`built` has each compiled variant's verification, `known` is all that the
        config has, and only the `targets` that are being built count."""
        sentences = []
        for path, record in self.by_path.items():
            winners = record.results.keys() & {each.winner for each in record.winners.values()}
            gone = [n for n in winners if n not in known and record.results[n].target in targets]
            if complaints := self._complaints(path, record, built, gone):
                sentences.append(
                    f"{path} is stale: {'; '.join(complaints)}. Its choice of tunables is kept as "
                    f"a hint, and its evidence is not; tune {self._kernel} again on "
                    f"{record.device.name}"
                )
            elif new := newcomers[path]:
                sentences.append(
                    f"{path} is stale: the config's variants have changed, and it has no timing of "
                    f"{count(len(new), 'variant')}, such as {new[0]}. Its winners and evidence "
                    f"hold; tune {self._kernel} again on {record.device.name}"
                )
        return sentences
