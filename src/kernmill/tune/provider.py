"""Where a tuner gets its binaries: a project compiles them on demand, and a kit has them ready."""

import abc
import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from kernmill_runtime.signature import Signature

from ..execute.action import Action, Product, T
from ..execute.gpus import GpuListing
from ..records.record import Record
from ..select.candidates import Candidate
from ..verify.action import Verification
from .devices import TuningDevice


class BuiltVariant(NamedTuple):
    verification: Verification
    binary: str  # relative to the working folder of actions


class Unusable(NamedTuple):
    reason: str
    is_failure: bool  # False if it was only rejected


class VariantProvider(abc.ABC):
    kernel: str
    signature: Signature
    candidates: Sequence[Candidate]
    others: frozenset[str]  # the variants of the config that `targets=` has left out
    may_fail: bool  # whether the config has `on_failure: skip`
    has_shape: bool  # whether `shape=` has replaced the config's shapes
    records: Mapping[str, Record]  # those that exist, by path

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
