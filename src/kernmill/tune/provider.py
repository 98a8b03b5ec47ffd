"""Where a tuner gets its binaries: a project compiles them on demand, and a kit has them ready."""

import abc
import functools
from collections.abc import Collection, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

from kernmill_runtime.signature import Signature

from ..execute.action import Action, Product, T
from ..execute.gpus import GpuListing
from ..model.captured import CapturedSpace
from ..records.record import Record
from ..samples.index import SampleUse
from ..select.candidates import Candidate
from ..select.selection import scopes_of
from ..verify.action import Verification
from ..verify.samples.action import SampleSet
from .devices import TuningDevice


class BuiltVariant(NamedTuple):
    verification: Verification
    binary: str  # relative to the working folder of actions
    # The rest is for a captured variant.
    samples: SampleSet | None = None  # what it is verified on
    timed_on: Mapping[str, SampleUse] = MappingProxyType({})  # by shape

    def samples_for(self, shape: str) -> SampleSet | None:
        """With only the sample that it is timed on."""
        return self.samples and self.samples._replace(cases=[self.timed_on[shape]])


class Unusable(NamedTuple):
    reason: str
    is_failure: bool  # False if it was only rejected
    lacks_samples: bool = False  # such a captured variant cannot run here, but may still ship


class VariantProvider(abc.ABC):
    kernel: str
    signature: Signature
    candidates: Sequence[Candidate]
    others: frozenset[str]  # the variants of the config that `targets=` has left out
    may_fail: bool  # whether the config has `on_failure: skip`, or is captured
    has_shape: bool  # whether `shape=` or samples have replaced the config's shapes
    records: Mapping[str, Record]  # those that exist, by path
    captured: CapturedSpace | None = None  # set for a captured kernel

    def scopes(self, example: Candidate, shapes: Collection[str]) -> dict[str, Any]:
        """The scope of each of the shapes on which the example's flavor can be timed."""
        if self.captured:
            own = (each for each in self.candidates if each.flavor == example.flavor)
            return {shape: {} for each in own for shape in each.shapes if shape in shapes}
        return scopes_of(self.signature, example, shapes)

    @functools.cached_property
    def _names(self) -> dict[str, str]:
        return {candidate.id: candidate.name for candidate in self.candidates}

    def name_of(self, variant_id: str) -> str:
        """The variant's name in messages. One that is only in a record goes by its id."""
        return self._names.get(variant_id) or variant_id

    @abc.abstractmethod
    def perform(self, action: Action[Any, Any, T], seconds: float) -> Product[T]: ...

    @abc.abstractmethod
    def list_gpus(self) -> GpuListing: ...

    def cluster_devices(self) -> Sequence[TuningDevice]:
        """The devices of a cluster's workers that may be used for timing."""
        return ()

    @abc.abstractmethod
    def build(self, names: Sequence[str]) -> dict[str, BuiltVariant | Unusable]: ...

    @abc.abstractmethod
    def verify(
        self, names: Sequence[str], device: TuningDevice
    ) -> dict[str, Sequence[str] | Unusable]:
        """For each one that passes, the files that its verification read."""

    @abc.abstractmethod
    def read(self, path: str) -> bytes | None:
        """The content of one of the project's files, or None if it is missing."""
