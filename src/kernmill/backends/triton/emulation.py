"""Runs a Triton variant's AMD code object in the emulator."""

import os
import tempfile
from unittest import mock

from kernmill_runtime.device import Launch

from ...emulator.errors import FaultLocation
from ...emulator.lines import find_line
from ...emulator.program import Program
from ...execute.action import SOURCE
from ...model.targets import find_target
from ...util.elf import section_bytes
from ..amdgcn import emulation
from ..emulation import StandInRequest
from .actions import TritonKey, file_names


class EmulatedTriton(emulation.EmulatedAssembly):
    def __init__(self, request: StandInRequest[None, TritonKey]) -> None:
        super().__init__(request, os.path.basename(request.local_paths.file_name), {})
        self._key, self._source = request.local_paths, request.source

    def find_line(
        self, path: str, program: Program, launch: Launch, place: FaultLocation
    ) -> str | None:
        """The shipped binary has no line table, so this compiles it again with one."""
        from .compile import compile_functions  # imports Triton, which only a fault needs

        with (
            tempfile.TemporaryDirectory() as scratch,
            mock.patch.dict(os.environ, TRITON_DISABLE_LINE_INFO="0"),
        ):
            files = compile_functions(self._key, self._source, scratch).files
        again = files.get(file_names(find_target(self._key.target), launch.number)[0])
        shipped = section_bytes(program.code.content, ".text")
        if not again or section_bytes(again, ".text") != shipped:
            return None
        line = find_line(again, place.kernel, place.offset)
        return line and os.path.relpath(line).replace(self._key.file_name, SOURCE)
