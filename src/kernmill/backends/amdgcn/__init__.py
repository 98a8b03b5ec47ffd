"""The backend `amdgcn`: assembles code objects for AMD GPUs, and verifies them emulated."""

import functools
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from kernmill_runtime.device import Device

from ...emulator.architectures import ARCHITECTURES
from ...execute.action import Action
from ...execute.runner import Runner
from ...model.artifact import CallSpec
from ...model.source import Language, Source, TunableNames
from ...model.spec import BackendTraits
from ...model.targets import Target
from ...model.variants import Variant
from ...util.text import decode
from ..c_syntax import macro_names
from ..emulation import StandInRequest
from ..interface import Backend, StandIn, ToolStatus
from ..launch import describe_launch
from ..tools.flag_files import FlagReader, expand_response_files
from . import legacy, limits, unit
from .assembler import CODE_OBJECT, OBJECT, AmdResult, AssembleKey, LlvmCommands, assemble
from .metadata_checks import AmdLaunch, expected_launch
from .options import AmdgcnOptions
from .toolchain import find_toolchain

EMULATED = tuple(ARCHITECTURES)


class EmulatorSettings(NamedTuple):
    sgprs: Mapping[str, int]  # of each kernel
    waived_hazards: Sequence[str]


def open_emulator(request: StandInRequest[EmulatorSettings, str]) -> Device:
    """The local path is the rendered source's name."""
    from .emulation import EmulatedAssembly

    return EmulatedAssembly(request, request.local_paths, *request.settings)


class AmdgcnBackend(Backend[AmdResult]):
    traits = BackendTraits(
        "amdgcn",
        ("amd",),
        options=AmdgcnOptions,
        geometry=("grid", "block", "shared"),
        has_one_source=True,
        only_targets=EMULATED,
    )

    def __init__(self, runner: Runner) -> None:
        super().__init__(runner)
        self._toolchain = functools.cache(functools.partial(find_toolchain, runner))

    def _read(self, path: str) -> str:
        return decode(self.runner.tracker.read(path))

    def language(self, variant: Variant) -> Language:
        return unit.language(variant)

    def wrap_source(self, variant: Variant, text: str) -> Source:
        return unit.wrap_source(variant, legacy.upgrade(text))

    def artifact_names(self, variant: Variant) -> Sequence[str]:
        return CODE_OBJECT, OBJECT

    def assemble_action(
        self,
        target: Target,
        launches: Sequence[AmdLaunch],
        flags: Sequence[str] = (),
        include: Sequence[str] = (),
    ) -> Action[AssembleKey, LlvmCommands, AmdResult]:
        commands, _, identity = self._toolchain(target)
        key = AssembleKey(identity, target.name, flags, include, launches)
        return Action(assemble, key, commands, commands.programs, activity="the assembler")

    def compile_action(self, variant: Variant) -> Action[Any, Any, AmdResult]:
        own = AmdgcnOptions.of(variant.implementation)
        flags = expand_response_files(own.flags, self._read)
        named = FlagReader(flags).values("-I")
        launches = [expected_launch(launch) for launch in variant.by_launch()]
        include = [os.path.dirname(variant.implementation.source), *own.include, *named]
        return self.assemble_action(variant.target, launches, flags, include)

    def tunable_names(self, code: str, compiled: Sequence[AmdResult]) -> TunableNames:
        return macro_names(code)

    def call_spec(self, variant: Variant, compiled: AmdResult) -> CallSpec:
        launches, guards = [], list[str]()
        for launch, kernel in zip(variant.by_launch(), compiled.kernels, strict=True):
            guards += limits.guards(launch, kernel)
            launches.append(describe_launch(launch, kernel.symbol))
        return CallSpec([variant.target.name], list(dict.fromkeys(guards)), launches)

    def toolchains(self, variant: Variant, compiler: str | None) -> Sequence[str]:
        return [self._toolchain(variant.target).label.partition(" (")[0]]

    def build_note(self, variant: Variant) -> str | None:
        return legacy.upgrade_note(self._read(variant.implementation.source))

    def check_tools(self, target: Target) -> ToolStatus:
        return ToolStatus(self._toolchain(target).label, stand_in="emulated")

    def stand_in(
        self, variant: Variant, compiled: AmdResult
    ) -> StandIn[EmulatorSettings, str] | str:
        name = os.path.basename(variant.implementation.source).removesuffix(".j2")
        sgprs = {kernel.symbol: kernel.sgprs for kernel in compiled.kernels}
        waived = variant.implementation.backend_options.waived_checks
        note = f"the config waives the hazard rules: {', '.join(waived)}" if waived else None
        return StandIn("emulated", open_emulator, EmulatorSettings(sgprs, waived), name, note=note)
