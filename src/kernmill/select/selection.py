"""Which variants ship, and the tables that dispatch among them. Both follow from the records."""

import contextlib
import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from kernmill_runtime.expressions import parse
from kernmill_runtime.signature import Signature

from ..errors import BuildError
from ..model.spec import KernelSpec
from ..model.workloads import workload_scope
from ..records.record import Record, parse_shape
from .candidates import Candidate
from .compiled_guards import GuardsOf, Supplement, supplement
from .generality import fallbacks
from .timings import MIN_GAIN, Timings, rank_as_fallback


def scopes_of(signature: Signature, example: Candidate, shapes: Collection[str]) -> dict[str, Any]:
    """The scope of each of the shapes that is a valid call of the example's flavor."""
    known = {*signature.sizes, *(scalar.name for scalar in signature.scalars)}
    narrowed, scopes = signature.given(example.options), {}
    known.update(narrowed.options)
    for shape in shapes:
        workload = parse_shape(shape)
        if set(narrowed.free_sizes) <= workload.keys() <= known:
            with contextlib.suppress(BuildError):
                scopes[shape] = workload_scope(narrowed, example.types, workload)
    return scopes


def _features(signature: Signature, example: Candidate) -> list[str]:
    """The expressions that a tree may split on: sizes, integer scalars and dynamic options.

    They include each tensor's number of elements and the product of all sizes, which decide what
    fits in a cache and how many cores have work.
    """
    narrowed = signature.given(example.options)
    integers = [a.name for a in narrowed.scalars if a.dtype(example.types).is_integer]
    tensors = [*narrowed.written, *narrowed.tensors]
    factors = [[size.text for size in each.shape or () if size.names] for each in tensors]
    products = [
        " * ".join(text if text.isidentifier() else f"({text})" for text in texts)
        for texts in (*factors, narrowed.free_sizes)
        if len(texts) > 1
    ]
    option_tests = [
        name if set(map(type, values)) == {bool} else f"{name} == {value!r}"
        for name, values in narrowed.options.items()
        for value in values
    ]
    return list(dict.fromkeys([*narrowed.sizes, *integers, *products, *option_tests]))


class _FlavorSelection:
    def __init__(
        self, kernel: KernelSpec, candidates: Sequence[Candidate], records: Sequence[Record]
    ) -> None:
        self._signature = kernel.signature
        self._candidates = candidates
        flavor = candidates[0].flavor
        shapes = {shape for record in records for of, shape in record.winners if of == flavor}
        self._scopes = scopes_of(kernel.signature, candidates[0], shapes)
        all_timings = [Timings(record, flavor, candidates, self._scopes) for record in records]
        self.timings = [timings for timings in all_timings if timings.times]
        timed = {name for each in self.timings for name in each.timed}
        tuned_targets = {each.target for each in candidates if each.id in timed}
        tuned = [each for each in candidates if each.target in tuned_targets]
        untuned = [each for each in candidates if each.target not in tuned_targets]
        rank = functools.partial(rank_as_fallback, all_timings=all_timings)
        if kernel.build == "tuned":  # with only an unhinted fallback, calls would be slow
            hinted = [each for each in untuned if each.hinted]
            untuned = [*fallbacks(hinted, rank), *fallbacks(untuned, rank)]
        self._rank, self._fallbacks = rank, [*fallbacks(tuned, rank), *untuned]
        self.needed = {each.id for each in self._fallbacks}
        self.winners = {name for timings in self.timings for name in timings.winning}
        self._drop_marginal_winners()

    def supplement(self, guards_of: GuardsOf) -> Supplement:
        return supplement(self._fallbacks, self._candidates, guards_of, self._rank)

    def _drop_marginal_winners(self) -> None:
        """A variant that has won only drawn shapes ships if it gains enough there."""
        named = {w for t in self.timings for s, w in t.winners.items() if s not in t.drawn}

        def log_regret(shipped: set[str]) -> float:
            return sum(timings.log_regret_on_drawn(shipped) for timings in self.timings)

        while marginal := self.winners - named - self.needed:
            shipped = self.winners | self.needed
            without, name = min((log_regret(shipped - {name}), name) for name in marginal)
            if without - log_regret(shipped) > MIN_GAIN:
                return
            self.winners.remove(name)

    def tables(self, shipped: Collection[str]) -> list[dict[str, Any]]:
        example, tables = self._candidates[0], []
        for timings in self.timings:
            from .tree import fit_tree  # a build with no records need not wait for NumPy

            targets = {each.target for each in self._candidates if each.id in timings.timed}
            shipping = [c for c in self._candidates if c.id in shipped and c.target in targets]
            features = {
                size: {shape: parse(size).integer(self._scopes[shape]) for shape in timings.times}
                for size in _features(self._signature, example)
            }
            table = {
                "device": timings.record.device.name,
                "architecture": timings.record.device.architecture,
                "targets": sorted(targets),
                "types": dict(example.types),
                "options": dict(example.options),
                "tree": fit_tree(timings, shipping, features),
            }
            tables.append(table)
        return tables


class Selection:
    def __init__(
        self, kernel: KernelSpec, candidates: Sequence[Candidate], records: Sequence[Record]
    ) -> None:
        """`candidates` leaves out the variants that are known to be failed or rejected."""
        by_flavor: dict[str, list[Candidate]] = {}
        for candidate in candidates:
            by_flavor.setdefault(candidate.flavor, []).append(candidate)
        self._flavors = [_FlavorSelection(kernel, each, records) for each in by_flavor.values()]
        self._trim = kernel.trim
        self.shipped = {name for each in self._flavors for name in (*each.needed, *each.winners)}
        if (tolerated := kernel.trim.loss) is not None:
            self._drop_winners(lambda loss: loss <= tolerated)

    def to_try(self, guards_of: GuardsOf) -> set[str]:
        """The variants that may take calls which the compiled fallbacks refuse."""
        return {each.id for flavor in self._flavors for each in flavor.supplement(guards_of).to_try}

    def add_more_general(self, guards_of: GuardsOf) -> None:
        """Also ships the variants that do take such calls."""
        for flavor in self._flavors:
            names = {each.id for each in flavor.supplement(guards_of).to_ship}
            flavor.needed |= names
            self.shipped |= names

    def _drop_winners(self, may_drop: Callable[[float], bool]) -> None:
        """Drops one winner after another, each time the one whose absence costs the least."""
        while True:
            losses = [
                (max(timings.loss(self.shipped - {name}) for timings in flavor.timings), name)
                for flavor in self._flavors
                for name in flavor.winners & self.shipped - flavor.needed
            ]
            if not losses or not may_drop(min(losses)[0]):
                return
            self.shipped.remove(min(losses)[1])

    def fit_into_budget(self, sizes: Mapping[str, int]) -> str | None:
        """`sizes` has the bytes of each shipped variant. Returns a message if they cannot fit."""
        if (budget := self._trim.size) is None:
            return None

        def total() -> int:
            return sum(sizes[name] for name in self.shipped)

        self._drop_winners(lambda loss: total() > budget)
        if total() <= budget:
            return None
        return (
            f"trim allows {budget:,.0f} bytes, but the fallbacks and untuned variants, "
            f"which must ship, take {total():,}"
        )

    def tables(self) -> list[dict[str, Any]]:
        return [table for flavor in self._flavors for table in flavor.tables(self.shipped)]
