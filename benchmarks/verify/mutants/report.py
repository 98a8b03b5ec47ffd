"""Prints the trials as tables, and turns them into JSON."""

import collections
from collections.abc import Callable, Sequence
from typing import Any

from ...helpers.tables import print_head, print_row
from .oracle import CHANGED, ROUNDING, UNCHANGED
from .sampling import Mutant
from .trials import ERROR, IDENTICAL, KILLED, NOT_COMPILED, Trial

_COLUMNS = {
    KILLED: "killed",
    CHANGED: "missed",
    ROUNDING: "only rounding",
    UNCHANGED: "no change seen",
    IDENTICAL: "same binary",
    NOT_COMPILED: "not compiled",
    ERROR: "error",
}


def without_repeats(trials: Sequence[Trial]) -> list[Trial]:
    """Mutants that give one binary count once."""
    seen, distinct = set(), []
    for trial in trials:
        key = trial.mutant.subject, trial.binary
        distinct.append(
            trial._replace(outcome=IDENTICAL) if trial.binary and key in seen else trial
        )
        seen.add(key)
    return distinct


def describe(trial: Trial) -> str:
    mutant = trial.mutant
    return f"{_COLUMNS[trial.outcome]}: {mutant.subject.kernel}, {mutant.place}: {mutant.after}"


def _cells(trials: Sequence[Trial]) -> list[object]:
    counts = collections.Counter(trial.outcome for trial in trials)
    changing = counts[KILLED] + counts[CHANGED]
    rate = f"{counts[KILLED] / changing:.1%}" if changing else ""
    return [*(counts[outcome] for outcome in _COLUMNS), rate]


def _table(title: str, trials: Sequence[Trial], group: Callable[[Mutant], str]) -> None:
    print_head(f"By {title}", [title, *_COLUMNS.values(), "killed of killed and missed"])
    for name in sorted({group(trial.mutant) for trial in trials}):
        print_row([name, *_cells([trial for trial in trials if group(trial.mutant) == name])])
    print_row(["all", *_cells(trials)])


def print_report(trials: Sequence[Trial]) -> None:
    for outcome in (UNCHANGED, ROUNDING, ERROR, CHANGED):
        print(f"\n### {_COLUMNS[outcome].capitalize()}\n")
        for mutant, _, detail, *_ in (trial for trial in trials if trial.outcome == outcome):
            print(f"{mutant.place} in {mutant.subject.kernel}/{mutant.subject.variant}")
            print(f"  - {mutant.before}\n  + {mutant.after}" + (f"\n  {detail}" if detail else ""))
    _table("kernel", trials, lambda each: f"{each.subject.family}: {each.subject.kernel}")
    _table("kind", trials, lambda each: each.mutation.kind)
    _table("family", trials, lambda each: each.subject.family)


def to_json(trial: Trial) -> dict[str, Any]:
    mutant = trial.mutant
    return {
        "family": mutant.subject.family,
        "kernel": mutant.subject.kernel,
        "variant": mutant.subject.variant,
        "kind": mutant.mutation.kind,
        "place": mutant.place,
        "before": mutant.before,
        "after": mutant.after,
        "outcome": _COLUMNS[trial.outcome],
        "detail": trial.detail,
        "oracle_calls": trial.oracle_calls,
        "seconds": trial.seconds,
    }
