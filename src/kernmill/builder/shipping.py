"""Which of a kernel's variants have to be built, and which of them ship."""

import functools
import os
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from ..model.spec import KernelSpec
from ..model.variants import Variant
from ..package.bundle import FILE_KINDS
from ..package.fragments import Outcome
from ..records.record import Record
from ..select.candidates import Candidate, describe
from ..select.compiled_guards import BindingGuards, GuardsOf
from ..select.fingerprints import newcomers
from ..select.selection import Selection


class Shipment(NamedTuple):
    variants: Collection[str] | None  # None stands for every one that is ok
    tables: Sequence[dict[str, Any]] = ()
    error: str | None = None  # why it cannot ship, such as its size

    def includes(self, variant: Variant) -> bool:
        return self.variants is None or variant.id in self.variants


class Shipping:
    def __init__(
        self, root: str, spec: KernelSpec, variants: Sequence[Variant], records: Sequence[Record]
    ) -> None:
        self._root, self._spec, self._variants, self._records = root, spec, variants, records
        self._selections: dict[frozenset[str], Selection] = {}
        self._binding = BindingGuards()
        self.builds_all = spec.build == "all"

    def may_fail(self, variant: Variant) -> bool:
        """Whether the build goes on without the variant if it fails."""
        return self._spec.on_failure == "skip"

    def remedy(self, variant: Variant) -> str | None:
        """What to do about a failure that stops the build, if its cause does not say."""
        return None

    @functools.cached_property
    def _candidates(self) -> list[Candidate]:
        return describe(self._variants, {})

    def _selection(self, unusable: Collection[str]) -> Selection:
        if (key := frozenset(unusable)) not in self._selections:
            usable = [each for each in self._candidates if each.id not in key]
            self._selections[key] = Selection(self._spec, usable, self._records)
        return self._selections[key]

    def _guards_of(self, outcomes: Sequence[Outcome]) -> GuardsOf:
        artifacts = {each.variant.id: each.artifact for each in outcomes if each.status == "ok"}

        def guards_of(candidate: Candidate) -> list[str] | None:
            if (artifact := artifacts.get(candidate.id)) is None:
                return None
            call_spec = artifact.call_spec
            guards = (guard for guard in call_spec.guards if guard not in call_spec.static_guards)
            return self._binding.of(artifact.variant, candidate, guards)

        return guards_of

    def to_build(self, outcomes: Sequence[Outcome] = ()) -> list[Variant]:
        """Given the `outcomes` so far, adds replacements for the variants that have failed, were
        rejected, or accept fewer calls than their config says."""
        if self.builds_all:
            return list(self._variants)
        unusable = [each.variant.id for each in outcomes if each.status != "ok"]
        selection = self._selection(unusable)
        wanted = {*selection.shipped, *unusable, *selection.to_try(self._guards_of(outcomes))}
        return [variant for variant in self._variants if variant.id in wanted]

    def untimed(self, records: Mapping[str, Record]) -> dict[str, list[str]]:
        """For each record, the ids of the variants that were added since it was tuned."""
        return {path: newcomers(record, self._candidates) for path, record in records.items()}

    def _size(self, outcome: Outcome) -> int:
        assert outcome.artifact is not None
        folder, first = os.path.split(outcome.artifact.binary_path)
        launches = outcome.artifact.launches(*FILE_KINDS)
        names = {first, *(each[k]["path"] for each in launches for k in FILE_KINDS if k in each)}
        return sum(os.path.getsize(f"{self._root}/{folder}/{name}") for name in names)

    def shipment(self, outcomes: Sequence[Outcome]) -> Shipment:
        """`outcomes` must cover every variant that `to_build` has asked for."""
        if not self._records and self._spec.build == "all" and self._spec.trim.size is None:
            return Shipment(None)
        selection = self._selection([each.variant.id for each in outcomes if each.status != "ok"])
        self._selections.clear()  # the calls below change this selection
        selection.add_more_general(self._guards_of(outcomes))
        shipped = [each for each in outcomes if each.variant.id in selection.shipped]
        size_error = None
        if self._spec.trim.size is not None:
            size_error = selection.fit_into_budget(
                {each.variant.id: self._size(each) for each in shipped}
            )
        return Shipment(selection.shipped, selection.tables(), size_error)
