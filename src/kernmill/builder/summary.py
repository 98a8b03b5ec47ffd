"""The messages that end a build, for the terminal and for `kernmill.build` alike."""

import collections
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence

from ..model.project import REPORT
from ..util.text import count
from .state import KernelResult
from .step import REPLAY_LINE

_FULL_MESSAGES = 8  # further failures show only their first line
_SHOWN_NOTES = 3


def _some(names: Sequence[str], shown: int) -> str:
    more = f" and {len(names) - shown} more" if len(names) > shown else ""
    return ", ".join(names[:shown]) + more


def _total(counts: Iterable[Mapping[str, int]]) -> collections.Counter[str]:
    total: collections.Counter[str] = collections.Counter()
    for each in counts:
        total.update(each)
    return total


def describe_remarks(remarks: Mapping[str, str]) -> list[str]:
    """One line for each distinct remark, with all the implementations that it is about."""
    subjects: dict[str, list[str]] = {}
    for subject, text in remarks.items():
        subjects.setdefault(text, []).append(subject)
    return [f"note on {', '.join(names)}: {text}" for text, names in subjects.items()]


class BuildSummary:
    def __init__(
        self, results: Mapping[str, KernelResult], orphans: Sequence[str], has_report: bool
    ) -> None:
        """`results` are by kernel. `orphans` has a sentence for each folder of unused records."""
        self.has_report = has_report  # whether report.json describes this build
        self._results = results
        self._summaries = [result.summary for result in results.values()]
        self._orphans = orphans

    def failures(self, errors: Mapping[str, str]) -> Iterator[str]:
        """One paragraph for each cause, with the failed steps or skipped variants that share it.

        `errors` are by the labels of the steps or tasks that failed.
        """
        failed = {label.partition(":")[2] for label in errors}
        entries = [("error", *each) for each in sorted(errors.items())]
        for summary in self._summaries:
            entries += [("skipped", *it) for it in summary.failures.items() if it[0] not in failed]
        groups: dict[tuple[str, str], tuple[str, list[str]]] = {}
        for kind, name, message in entries:
            cause = message.partition(REPLAY_LINE)[0]
            groups.setdefault((kind, cause), (message, []))[1].append(name)
        for number, ((kind, _), (message, names)) in enumerate(groups.items()):
            shown = message if number < _FULL_MESSAGES else message.partition("\n")[0]
            yield f"{kind}: {_some(names, 12)}\n{textwrap.indent(shown, '    ')}"

    def counts(self, seconds: float) -> Iterator[str]:
        statuses = _total(summary.statuses for summary in self._summaries)
        built = sum(result.compiled_now for result in self._results.values())
        rejected = f"{statuses['rejected']:,} rejected, " if statuses["rejected"] else ""
        waiting = sum(result.not_compiled for result in self._results.values())
        rest = f", {waiting:,} not compiled yet" if waiting else ""
        yield (
            f"{count(statuses.total() + waiting, 'variant')}: {built:,} built, "
            f"{statuses['ok'] - built:,} reused, {rejected}{statuses['failed']:,} failed{rest} "
            f"({seconds:.1f} s)"
        )
        if evidence := _total(summary.evidence for summary in self._summaries):
            kinds = [k for k in ("device", "emulated", "interpreted", "compiled") if evidence[k]]
            verified = sum(result.verified_now for result in self._results.values())
            ran = f" ({verified:,} verified now)" if verified else ""
            yield f"evidence: {', '.join(f'{evidence[k]:,} {k}' for k in kinds)}{ran}"
        notes = _total(summary.notes for summary in self._summaries)
        for note, number in notes.most_common(_SHOWN_NOTES):
            yield f"note on {count(number, 'variant')}: {note}"
        if lines := list(
            dict.fromkeys(p for summary in self._summaries for p in summary.unreached)
        ):
            yield f"no case reached {count(len(lines), 'line')}: {_some(lines, 2)}"

    def warnings(self) -> list[str]:
        """The remarks on implementations, and at most one line on all stale records."""
        remarks = {key: text for each in self._summaries for key, text in each.remarks.items()}
        stale = [text for summary in self._summaries for text in summary.stale_records]
        if len(stale) > 1:
            kernels = [name for name, each in self._results.items() if each.summary.stale_records]
            stale = [
                f"{len(stale)} tuning records are stale ({_some(kernels, 3)}), as after an edit or "
                f"with another compiler; their choices still ship, and {REPORT} has the details"
            ]
        return [*describe_remarks(remarks), *stale, *self._orphans]

    def buildable_targets(self) -> list[str]:
        """If compilers are missing, the targets that can be built without them."""
        lacking = {t for result in self._results.values() for t in result.targets_lacking_tools}
        if not lacking:
            return []
        from ..model.targets import find_target

        # Naming a GPU in `targets=` selects every implementation that could build for it, and so
        # also the one whose compiler is missing. All GPUs of that vendor are therefore left out.
        kinds = {target.kind for target in lacking} - {"cpu"}
        rest = {find_target(name) for each in self._summaries for name in each.targets} - lacking
        return sorted(target.name for target in rest if target.kind not in kinds)
