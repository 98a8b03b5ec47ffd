"""The actions of the backend `triton`. Only their workers import Triton."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from kernmill_runtime.device import Device

from ...execute.action import GPU_VARIABLE, Job, Product
from ...model.artifact import CompileResult
from ...model.spec import Types, Value
from ...model.targets import Target
from ..emulation import StandInRequest
from .arguments import Bindings, LaunchArguments


class TritonKey(NamedTuple):
    Triton: str  # the identity of its installation
    file_name: str
    target: str
    types: Types
    tunables: Mapping[str, Value]
    options: Mapping[str, Value]
    arguments: Sequence[LaunchArguments]  # for each launch
    variables: Mapping[str, str]
    module: str | None = None  # it has the functions, and the source only imports it


class TritonFunction(NamedTuple):
    """A compiled function. A launch has one or several, of which the last takes every call."""

    name: str
    bindings: Bindings
    launch: Mapping[str, Any]  # as the manifest has it, but without the grid
    has_wide_sizes: bool  # whether its sizes have 64 bits, as a tensor of 2**31 elements needs
    # What a call with 2**31 elements or more must meet, or None if the function takes none.
    large_tensor_conditions: Sequence[str] | None
    launch_number: int = 0
    alignment_rules: Sequence[str] = ()  # what the descriptors that it makes need of a call
    # The guards of `bindings.constants`, in order. A mapping loses its order in the cache.
    constant_guards: Sequence[str] = ()


@dataclass(frozen=True)
class TritonResult(CompileResult):
    functions: Sequence[TritonFunction] = ()
    needs: Sequence[str] = ()
    program: str = ""  # a digest of the Python that the interpreter would run
    parameters: Sequence[str] = ()  # of all its functions
    options: Sequence[str] = ()  # the names of this Triton's options, for any target
    uses_tf32: bool = False
    depends_on_target: bool = False  # whether its Python may have asked about the GPU
    interpreter_limit: str | None = None  # why the interpreter cannot stand in for the GPU
    emulator_limit: str | None = None
    cuda: Mapping[str, str] | None = None  # as `cuda_versions` gives it


class InterpreterSettings(NamedTuple):
    Triton: str
    file_name: str
    functions: Sequence[tuple[str, Bindings]]  # for each of the manifest's launches
    program: str
    uses_tf32: bool
    module: str | None = None
    target: str = "sm_90"  # the default serves all targets, for Python that asks about none


def for_target(target: Target) -> dict[str, str]:
    """The environment of a worker whose installed packages all see this target as the GPU."""
    return {GPU_VARIABLE: target.name}


def file_names(target: Target, launch: int) -> tuple[str, str]:
    """The names of one launch's binary and assembly."""
    stem = f"kernel.{launch}" if launch else "kernel"
    binary, assembly = ("cubin", "ptx") if target.kind == "nvidia" else ("hsaco", "s")
    return f"{stem}.{binary}", f"{stem}.{assembly}"


def open_interpreter(request: StandInRequest[InterpreterSettings, None]) -> Device:
    from .interpreter import TritonInterpreter

    return TritonInterpreter(request.settings, request.source, request.needs)


def open_emulator(request: StandInRequest[None, TritonKey]) -> Device:
    """The compile's key is only used to find the line of a fault, so it is a local path."""
    from .emulation import EmulatedTriton

    return EmulatedTriton(request)


def compile_variant(job: Job[TritonKey, None]) -> Product[TritonResult]:
    from .compile import compile_functions

    return compile_functions(job.key, job.sources[0], job.scratch)


def find_troubles(job: Job[None, None]) -> Product[Mapping[str, str]]:
    """For each kind of target that this Triton cannot build for, the reason."""
    import triton
    from triton.backends import backends

    troubles = {
        kind: f"this Triton was built without its {kind} backend"
        for kind in ("nvidia", "amd")
        if kind not in backends
    }
    try:
        triton.knobs.nvidia.ptxas  # noqa: B018 (reading it looks for the program, and runs it)
    except RuntimeError as error:
        troubles.setdefault("nvidia", str(error))
    return Product(troubles)
