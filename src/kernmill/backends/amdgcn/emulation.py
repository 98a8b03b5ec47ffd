"""Wraps the AMD emulator as a device of the runtime, so that it gets the same launches as a GPU."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from kernmill_runtime.device import Binary, Launch, Launcher
from kernmill_runtime.dtypes import DTYPES

from ...emulator.errors import (
    CodeObjectError,
    FaultLocation,
    KernelFaultError,
    RunError,
    UnsupportedError,
)
from ...emulator.lds_cycles import LdsCycles
from ...emulator.lines import find_line
from ...emulator.memory import Region
from ...emulator.program import Program
from ...emulator.scheduler import run
from ...emulator.startup import Geometry
from ...errors import KernelEndedError, StandInLimitError
from ...execute.action import SOURCE
from ...util.files import read_or_none
from ..emulation import GpuEmulator, StandInRequest
from .assembler import OBJECT

# Turns `timeout` into an instruction count, so that a long loop ends equally on any machine.
_INSTRUCTIONS_PER_SECOND = 50_000


def unsupported_instructions(program: Program, symbol: str) -> str | None:
    unknown = program.unknown_instructions(symbol)
    return f"the emulator does not know {', '.join(unknown)}" if unknown else None


def _as_bytes(type_name: str, value: Any) -> bytes:
    dtype = DTYPES.get(type_name, DTYPES["uint64"])
    return (dtype.encode(value) % (1 << 8 * dtype.size)).to_bytes(dtype.size, "little")


class EmulatedAssembly(GpuEmulator):
    name = "the emulator"

    def __init__(
        self,
        request: StandInRequest[object, object],
        rendered: str,
        sgprs: Mapping[str, int],
        waived_hazards: Sequence[str] = (),
    ) -> None:
        """`rendered` is the source's file name. `sgprs` are exact counts; the binary rounds."""
        self.provides, self._timeout = request.needs, request.timeout
        self._rendered, self._sgprs, self._waived_hazards = rendered, sgprs, waived_hazards
        self._unsupported: dict[tuple[str, str], str | None] = {}
        self._cycles = LdsCycles()

    def lds_cycles(self) -> dict[str, dict[str, int]]:
        return self._cycles.to_json()

    def find_line(
        self, path: str, program: Program, launch: Launch, place: FaultLocation
    ) -> str | None:
        """The source line of a fault in the binary at `path`. SOURCE is the rendered source."""
        content = read_or_none(os.path.join(os.path.dirname(path), OBJECT))
        return find_line(content, place.kernel, place.offset) if content else None

    def _describe(self, error: RunError, path: str, program: Program, launch: Launch) -> str:
        if error.place and (line := self.find_line(path, program, launch, error.place)):
            rendered = os.path.relpath(os.path.join(os.path.dirname(path), self._rendered))
            error.place = error.place._replace(line=line.replace(SOURCE, rendered))
        return str(error)

    def _load(self, path: str, content: bytes) -> tuple[str, Program]:
        try:
            program = Program(content, self._waived_hazards)
        except CodeObjectError as error:
            raise StandInLimitError(f"the emulator cannot load it: {error}") from None
        for name, count in self._sgprs.items():
            kernel = program.code.kernel(name)
            registers = kernel.registers._replace(scalar=count)
            program.code.kernels[name] = kernel._replace(registers=registers)
        return path, program

    def launcher(self, binary: Binary, launch: Launch) -> Launcher:
        path, program = binary.load(self, self._load)
        if (key := (path, launch.symbol)) not in self._unsupported:
            self._unsupported[key] = unsupported_instructions(program, launch.symbol)
        if reason := self._unsupported[key]:
            raise StandInLimitError(reason)
        geometry = Geometry(launch.grid, launch.block, launch.shared)
        limit = int(_INSTRUCTIONS_PER_SECOND * self._timeout)

        def start(values: list[Any], stream: int) -> None:
            arguments = list(map(_as_bytes, launch.types, values))
            regions = [Region(*each) for each in self.tensors]
            try:
                run(
                    program, launch.symbol, geometry, arguments, regions, limit, cycles=self._cycles
                )
            except UnsupportedError as error:
                raise StandInLimitError(str(error).partition("\n")[0]) from None
            except KernelFaultError as error:
                fault = self._describe(error, path, program, launch)
                if "may never end" in fault:
                    fault += "\nif the loop does end, raise `timeout`"
                raise KernelEndedError(f"has a fault: {fault}") from None
            except CodeObjectError as error:
                raise KernelEndedError(f"cannot be launched: {error}") from None

        return start
