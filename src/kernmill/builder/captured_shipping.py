"""Which variants of a captured kernel have to be built, and which of them ship."""

from collections.abc import Mapping, Sequence

from ..model.captured import CapturedOptions
from ..model.spec import KernelSpec
from ..model.variants import Variant
from ..package.fragments import Outcome
from ..records.record import Record
from ..samples.index import SampleIndex
from ..select.captured import CapturedSelection
from .shipping import Shipment


class CapturedShipping:
    """It has the methods of `Shipping`. The samples decide what else is built, to be verified."""

    builds_all = False

    def __init__(
        self,
        spec: KernelSpec,
        variants: Sequence[Variant],
        records: Sequence[Record],
        samples: SampleIndex,
    ) -> None:
        assert spec.captured is not None
        self._spec, self._space, self._samples = spec, spec.captured.space, samples
        self._variants, self._records = variants, records
        self._targets = {variant.target.name for variant in variants}
        self._first_choice = self._selection(()).shipped

    def _selection(self, outcomes: Sequence[Outcome]) -> CapturedSelection:
        """A failed variant is not replaced, since a build without samples would still ship it."""
        replaced = ("rejected", "failed") if self._spec.on_failure == "skip" else ("rejected",)
        unusable = {each.variant.id for each in outcomes if each.status in replaced}
        return CapturedSelection(self._space, self._targets, self._records, unusable)

    def _has_samples(self, variant: Variant) -> bool:
        options = CapturedOptions.of(variant.implementation)
        return options.is_listed and bool(self._samples.uses(options.stands_for))

    def to_build(self, outcomes: Sequence[Outcome] = ()) -> list[Variant]:
        wanted = self._selection(outcomes).shipped | {each.variant.id for each in outcomes}
        is_all = self._spec.build == "all"
        return [v for v in self._variants if v.id in wanted or (is_all and self._has_samples(v))]

    def may_fail(self, variant: Variant) -> bool:
        return self._spec.on_failure == "skip" or variant.id not in self._first_choice

    def remedy(self, variant: Variant) -> str:
        """What to do if this variant fails, and would ship."""
        place, config = variant.implementation.place, variant.tunables
        if not CapturedOptions.of(variant.implementation).is_listed:
            return (
                f"it is the general form of {place}, for unaligned arguments; "
                "`general: false` leaves those calls to the JIT"
            )
        advice = f"delete {place} to leave its calls to the JIT"
        if spelled := ", ".join(f"{name}: {text}" for name, text in config.items()):
            advice = f"take {{{spelled}}} out of `tunables`, or {advice}"
        return f"this variant would ship: {advice}"

    def untimed(self, records: Mapping[str, Record]) -> dict[str, list[str]]:
        """For each record, the specializations that were captured since it was tuned."""
        untimed = {}
        for path, record in records.items():
            targets = self._targets & {result.target for result in record.results.values()}
            lines = [
                [f"{choice.label}-{target}" for choice in line]
                for target in sorted(targets)
                for line in self._space.lines
            ]
            new = (ids for ids in lines if ids[1:] and record.results.keys().isdisjoint(ids))
            untimed[path] = [name for ids in new for name in ids]
        return untimed

    def shipment(self, outcomes: Sequence[Outcome]) -> Shipment:
        """`outcomes` must cover every variant that `to_build` has asked for."""
        selection, error = self._selection(outcomes), None
        for variant, status, _, _, reason, *_ in outcomes:
            if status == "failed" and variant.id in selection.shipped:
                error = f"{variant.name}: {reason}\n{self.remedy(variant)}"
        return Shipment(selection.shipped, selection.tables(), error)
