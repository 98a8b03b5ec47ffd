"""The class that every backend implements, and how one is found by name.

A backend declares its own config keys in `traits.options`; `c.options` is an example.
"""

import abc
import functools
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

from kernmill_runtime.device import Device

from ..cache.entry_points import BACKENDS, load_entry_point
from ..config.backend_keys import KernelReader
from ..errors import BuildError
from ..errors import StandInLimitError as StandInLimitError  # for backends to raise
from ..execute.action import Action
from ..execute.runner import Runner
from ..model.artifact import CallSpec, CompileResult
from ..model.source import Language, Source, TunableNames
from ..model.spec import BackendTraits, Decorated, FunctionSource
from ..model.targets import Target
from ..model.variants import Variant
from .emulation import StandInPaths, StandInRequest, StandInSettings

Compiled = TypeVar("Compiled", bound=CompileResult)


class StandIn(NamedTuple, Generic[StandInSettings, StandInPaths]):
    """An emulator or an interpreter that verifies a variant where its real device is missing."""

    evidence: str  # "emulated" or "interpreted"
    open: Callable[[StandInRequest[StandInSettings, StandInPaths]], Device]  # runs in a worker
    settings: StandInSettings  # part of the verification's cache key
    local_paths: StandInPaths  # not part of the key
    environment: Mapping[str, str] = MappingProxyType({})
    note: str | None = None  # why there is no stronger evidence
    tools: Sequence[str] = ()  # programs that it runs; a cluster's worker must have the same


class ToolStatus(NamedTuple):
    """What `kernmill doctor` reports about building for one target."""

    tool: str | None  # the compiler's name, version and path; None if this machine has none
    trouble: str | None = None  # what is missing or broken, even if the rest works
    remedy: str | None = None  # a command that installs what is missing
    stand_in: str | None = None  # the evidence that is available without the target's device
    others: Sequence["ToolStatus"] = ()  # for further tools and optional features


class CompileCommand(NamedTuple):
    """How an editor should read one file. Paths start in the project's root."""

    file: str
    arguments: Sequence[str]


class Backend(abc.ABC, Generic[Compiled]):
    """Compiles variants, and says how to launch them. An instance serves one kernel.

    It must read files and environment variables only through `runner`, so that a change to one of
    them causes a rebuild.
    """

    traits: ClassVar[BackendTraits]  # its name, its targets and its own config keys
    kernel_reader: ClassVar[KernelReader | None] = None  # replaces the usual reader of its configs

    def __init__(self, runner: Runner) -> None:
        self.runner = runner

    def for_variant(self, variant: Variant) -> "Backend[Any]":
        """The backend whose methods are called for this variant."""
        return self

    @abc.abstractmethod
    def language(self, variant: Variant) -> Language:
        """How dtypes and values are written in this variant's templates."""

    @abc.abstractmethod
    def wrap_source(self, variant: Variant, text: str) -> Source:
        """Adds to the rendered text what the compiler needs. It is called for each source.

        A backend that `generates_source` gets no text, and returns all of it.
        """

    @abc.abstractmethod
    def artifact_names(self, variant: Variant) -> Sequence[str]:
        """The files that compiling makes. The first is the binary that ships."""

    @abc.abstractmethod
    def compile_action(self, variant: Variant) -> Action[Any, Any, Compiled]:
        """The build adds the rendered sources, which the function gets as `job.sources`.

        Any option that affects the binary must be in the action's key or in the sources.
        Raises MissingToolError if the compiler is missing.
        """

    @abc.abstractmethod
    def call_spec(self, variant: Variant, compiled: Compiled) -> CallSpec:
        """How the runtime launches the compiled variant, and which calls it may get."""

    def describe_functions(self, source: FunctionSource, target: str) -> Sequence[Decorated]:
        """For a backend that `takes_modules`: one for each entry."""
        return ()

    def apply_decorators(self, variants: Sequence[Variant]) -> Mapping[Variant, Sequence[Variant]]:
        """What replaces some of the variants of a decorated implementation for one target."""
        return {}

    def toolchains(self, variant: Variant, compiler: str | None) -> Sequence[str]:
        """The tools that compiled it, with versions. `compiler` is from the CompileResult."""
        return [f"the backend {self.traits.name}"]

    def verification_calls(self, variant: Variant, is_full: bool) -> Sequence[Mapping[str, Any]]:
        """Sizes and scalars to verify on. By default, verification searches for its own."""
        return ()

    def tunable_names(self, code: str, compiled: Sequence[Compiled]) -> TunableNames | None:
        """For finding misspelt tunables. `code` is an implementation's sources and headers."""
        return None

    def build_note(self, variant: Variant) -> str | None:
        """A note for the build to print, such as about a feature that the compiler lacks."""
        return None

    def check_tools(self, target: Target) -> ToolStatus:
        """Whether this machine can build for the target, and with which tools."""
        return ToolStatus(f"the backend {self.traits.name}")

    def compile_command(self, variant: Variant, rendered: str) -> CompileCommand | None:
        """One source's entry in compile_commands.json. `rendered` is the rendered file's path."""
        return None

    def instrument(
        self, variant: Variant, tool: str
    ) -> tuple[Action[Any, Any, Compiled], Mapping[str, str]] | None:
        """The compile action for `replay under=TOOL`, and the environment that its run needs."""
        return None

    def traced(self, variant: Variant, texts: Sequence[str]) -> Action[Any, Any, Compiled] | None:
        """Compiles a copy, with its sources, whose coverage `verify/traced_library.py` reads."""
        return None

    def traced_blocks(self, library: bytes, lines: Mapping[str, int]) -> Mapping[int, list[int]]:
        """The blocks of that copy, for the position that `lines` gives each "file:line"."""
        return {}

    def stand_in(self, variant: Variant, compiled: Compiled) -> StandIn[Any, Any] | str:
        """What runs the variant without its device, or the reason why nothing can."""
        return f"this machine cannot run {variant.target.name}"


@functools.cache
def find_backend(name: str) -> type[Backend[Any]]:
    backend: type[Backend[Any]] = load_entry_point(BACKENDS, name, "backend")
    if backend.traits.name != name:
        raise BuildError(
            f"the backend {name} has the name {backend.traits.name} in its traits; "
            "give it the name of its entry point"
        )
    return backend
