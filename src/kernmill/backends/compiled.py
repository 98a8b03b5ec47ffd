"""What every backend's compile action returns. A backend adds fields in a subclass."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

Resources = Mapping[str, float]  # what a launch uses, by the names that report.json shows


@dataclass(frozen=True, kw_only=True)
class CompileResult:
    rejected: str | None = None  # why the variant does not fit its target; completes "it ..."
    resources: Sequence[Resources] = ()  # for each launch
    compiler: str | None = None  # which one was used, if the backend has several
