"""What a backend provides, and how one is found."""

import abc
import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from types import MappingProxyType
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

from kernmill_runtime.device import Device

from ..cache.entry_points import BACKENDS, load_entry_point
from ..config.backend_keys import KernelReader
from ..errors import StandInLimitError as StandInLimitError  # for backends to raise
from ..execute.action import Action
from ..execute.runner import Runner
from ..model.source import Language, Source
from ..model.spec import BackendTraits
from ..model.targets import Target
from ..model.variants import Variant
from .compiled import CompileResult
from .emulation import StandInPaths, StandInRequest, StandInSettings

Compiled = TypeVar("Compiled", bound=CompileResult)


class Calling(NamedTuple):
    """How the runtime calls a binary, in the manifest's terms."""

    needs: Sequence[str]  # of the device
    guards: Sequence[str]  # beyond the config's own
    launches: Sequence[Mapping[str, Any]]
    # For each launch, the names of its `ptx`, and of its `binary` if that is not the first one.
    files: Sequence[Mapping[str, str]] = ()
    # The oldest CUDA whose driver takes its `binary`, and its `ptx`.
    cuda: Mapping[str, str] | None = None
    # Those of `guards` that the config alone decides, and that the choice of fallbacks allows for.
    foreseen: Collection[str] = ()


class StandIn(NamedTuple, Generic[StandInSettings, StandInPaths]):
    """A way to run a variant where its device is missing. It is typed as an Action is."""

    evidence: str
    open: Callable[[StandInRequest[StandInSettings, StandInPaths]], Device]  # runs in a worker
    settings: StandInSettings  # part of the verification's key
    local_paths: StandInPaths
    environment: Mapping[str, str] = MappingProxyType({})
    note: str | None = None  # why nothing stronger runs it
    tools: Sequence[str] = ()  # as an action's; a cluster's worker must have the same


class Finding(NamedTuple):
    """What `doctor` says of building for one target."""

    tool: str | None  # its name, version and path; None if nothing here can build
    trouble: str | None = None  # what is missing or broken, even if the rest works
    remedy: str | None = None  # a command that installs it
    stand_in: str | None = None  # the evidence that can be had without the target's device
    others: Sequence["Finding"] = ()  # of further tools, and of optional features


class CompileCommand(NamedTuple):
    """How an editor should read one file. Paths start in the project's root."""

    file: str
    arguments: Sequence[str]


class Backend(abc.ABC, Generic[Compiled]):
    """An instance serves one kernel. It looks at files and variables through `runner` alone."""

    traits: ClassVar[BackendTraits]  # its name, its targets and its own config keys
    kernel_reader: ClassVar[KernelReader | None] = None  # replaces the usual reader of its configs

    def __init__(self, runner: Runner) -> None:
        self.runner = runner

    @abc.abstractmethod
    def language(self, variant: Variant) -> Language: ...

    @abc.abstractmethod
    def complete(self, variant: Variant, text: str) -> Source:
        """Puts around the user's text what the compiler needs. Called for each of `by_source`.

        A backend that `generates_source` gets no text, and returns all of it.
        """

    @abc.abstractmethod
    def artifact_names(self, variant: Variant) -> Sequence[str]:
        """The files that compiling makes. The first is the binary that ships."""

    @abc.abstractmethod
    def compile_action(self, variant: Variant) -> Action[Any, Any, Compiled]:
        """The build adds the rendered sources, which the function gets as `job.sources`.

        Raises MissingToolError if the compiler is missing.
        """

    @abc.abstractmethod
    def calling(self, variant: Variant, compiled: Compiled) -> Calling: ...

    def toolchains(self, variant: Variant, compiler: str | None) -> Sequence[str]:
        """What compiled it, with versions and no paths. `compiler` is from the CompileResult."""
        return [f"the backend {self.traits.name}"]

    def calls(self, variant: Variant, is_full: bool) -> Sequence[Mapping[str, Any]]:
        """The sizes and scalars to verify on, if it knows better ones than a search would find."""
        return ()

    def caveat(self, variant: Variant) -> str | None:
        """What a build says of an implementation on this target, such as a feature it lacks."""
        return None

    def survey(self, target: Target) -> Finding:
        """Whether a variant could be built for a target of the backend's kinds, and with what."""
        return Finding(f"the backend {self.traits.name}")

    def compile_command(self, variant: Variant, rendered: str) -> CompileCommand | None:
        """For compile_commands.json, and for each of `by_source`. `rendered` is its file."""
        return None

    def instrument(
        self, variant: Variant, tool: str
    ) -> tuple[Action[Any, Any, Compiled], Mapping[str, str]] | None:
        """How to compile for `replay` under a tool, and the variables that the run then needs."""
        return None

    def stand_in(self, variant: Variant, compiled: Compiled) -> StandIn[Any, Any] | str:
        """What runs the variant without its device, or the reason why nothing can."""
        return f"this machine cannot run {variant.target.name}"


@functools.cache
def find_backend(name: str) -> type[Backend[Any]]:
    backend: type[Backend[Any]] = load_entry_point(BACKENDS, name, "backend")
    return backend
