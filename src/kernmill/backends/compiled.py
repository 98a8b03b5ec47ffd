"""What is known of a compiled variant. Kits import this, so it loads no backend."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NotRequired, TypedDict

Resources = Mapping[str, float]  # what a launch uses, by the names that report.json shows


@dataclass(frozen=True, kw_only=True)
class CompileResult:
    """What every compile action returns. A backend adds its own fields in a subclass."""

    rejected: str | None = None  # why the variant does not fit its target; completes "it ..."
    resources: Sequence[Resources] = ()  # for each launch
    compiler: str | None = None  # which one was used, if the backend has several


class LaunchEntry(TypedDict):
    """The fields of a manifest's variant that decide which calls it gets, and how it runs them.

    It stays a dictionary, because tuning records hold a digest of this very JSON.
    """

    types: Mapping[str, str]
    options: Mapping[str, Any]
    needs: Sequence[str]
    constants: Mapping[str, Any]
    guards: Sequence[str]
    zeros: Sequence[str]
    launches: Sequence[Mapping[str, Any]]
    workspace: Sequence[Mapping[str, Any]]
    suits: NotRequired[Sequence[str]]
