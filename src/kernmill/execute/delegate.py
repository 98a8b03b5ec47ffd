"""What the build knows of other machines that perform its actions."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from ..cache.snapshot import States
from .action import Action, Product, T


class RemoteDevice(NamedTuple):
    """A model of CPU or GPU that some of them have."""

    identity: str
    model: str
    architecture: str
    provides: frozenset[str]
    driver: int | None = None  # only a GPU has one
    is_declared: bool = False  # a CPU runs kernels regardless, but is timed only then


class Setting(NamedTuple):
    """What this machine would give an action unasked, and so what another has to match."""

    code: Mapping[str, str]  # a digest for each of kernmill's packages and its backends'
    variables: Mapping[tuple[str, ...], Mapping[str, str]]  # those set, by the patterns watched
    toolchain: States  # what the questions about its tools read and looked for


class Delegate(Protocol):
    def devices(self) -> Sequence[RemoteDevice]: ...

    def perform(
        self, action: Action[Any, Any, T], seconds: float, setting: Setting
    ) -> Product[T]: ...

    def close(self) -> None: ...
