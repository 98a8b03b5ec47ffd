"""The Triton backend for captured functions, whose configs give each parameter's type."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from kernmill_runtime.serving.spelling import SWITCHES

from ....execute.action import Action
from ....model.artifact import CallSpec
from ....model.captured import CapturedOptions
from ....model.source import Source
from ....model.variants import Variant
from ....util.text import decode_file
from ...amdgcn import EMULATED
from ...interface import StandIn
from .. import COMPILE_MODE, TritonBackend
from ..actions import InterpreterSettings, TritonResult, file_names
from .actions import CapturedKey, CapturedResult, compile_captured, open_interpreter


class CapturedBackend(TritonBackend):
    traits = replace(TritonBackend.traits, generates_source=True)

    def wrap_source(self, variant: Variant, text: str) -> Source:
        entry, module, folder = CapturedOptions.of(variant.implementation).function
        if module is None:
            path = variant.implementation.source
            return Source(decode_file(path, self.runner.tracker.read(path)), 0)
        lines = (
            ["import os, sys", f"sys.path.insert(0, os.path.abspath({folder!r}))"] if folder else []
        )
        return Source("\n".join([*lines, f"from {module} import {entry}", ""]), 0)

    def compile_action(self, variant: Variant) -> Action[CapturedKey, None, CapturedResult]:  # type: ignore[override]
        options = CapturedOptions.of(variant.implementation)
        identity, files = self._installation
        variables = self._key_variables.items()
        key = CapturedKey(
            Triton=identity,
            file_name=variant.implementation.source,
            target=variant.target.name,
            entry=options.function.entry,
            arguments=options.arguments,
            may_be_rejected=not options.is_listed,
            variables={name: text for name, text in variables if name not in SWITCHES},
        )
        return Action(compile_captured, key, None, files, COMPILE_MODE, "Triton", gpu=key.target)

    def call_spec(self, variant: Variant, compiled: TritonResult) -> CallSpec:
        assert isinstance(compiled, CapturedResult)
        launch = {**compiled.functions[0].launch, "grid": []}
        files: Sequence[dict[str, str]] = [{}]
        if variant.target.kind == "nvidia":
            files = [{"ptx": file_names(variant.target, 0)[1]}]
        captured = {"fingerprint": compiled.fingerprint, "arguments": compiled.arguments}
        captured |= {"name": compiled.name, "parts": compiled.parts}
        if compiled.depends_on_target:
            captured["imported_for"] = variant.target.name
        return CallSpec(compiled.needs, (), [launch], files, compiled.cuda, captured=captured)

    def stand_in(
        self, variant: Variant, compiled: TritonResult
    ) -> StandIn[InterpreterSettings, None] | str:
        """The AMD emulator does not take samples, so every target gets the interpreter."""
        limit = (
            "the emulator does not run captured functions"
            if variant.target.name in EMULATED
            else None
        )
        found: Any = super().stand_in(variant, replace(compiled, emulator_limit=limit))
        stand_in: StandIn[InterpreterSettings, None] | str = found
        return stand_in if isinstance(stand_in, str) else stand_in._replace(open=open_interpreter)
