"""The backend `igemm`: convolutions that are generated, and then go the way of `amdgcn`."""

import threading
import zlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ...config.igemm.signature import call_of
from ...config.igemm.spec import BACKEND
from ...config.spec import BackendTraits
from ...igemm.listing import Kernel
from ...igemm.problems import Problem, problems
from ...igemm.program import SUMS, Program, generate
from ...igemm.tensors import ROLES
from ...igemm.tiling import tile
from ...igemm.tunables import TARGETS, UnfitError
from ...source import Source
from ...variants import Variant
from ...workers.action import Action
from ...workers.runner import Runner
from ..amdgcn import AmdgcnBackend
from ..amdgcn.assembler import reject
from ..interface import Calling, Facts
from .source import assembly, slots_of


def program_of(variant: Variant) -> Program | str:
    """Or the reason why it is rejected."""
    reason = variant.implementation.rejection
    try:
        if reason is None:
            return generate(tile(variant.tunables, variant.target.name))
    except UnfitError as error:
        reason = str(error)
    return f"{reason} ({variant.implementation.place})"


def call_for(variant: Variant, problem: Problem) -> dict[str, int]:
    flavor = str(variant.options["direction"]), str(variant.options["layout"])
    return call_of(variant.kernel.signature, flavor, problem)


def _tensor_names(variant: Variant) -> dict[str, str]:
    """The kernel's name for each of the generator's."""
    names = (tensor.name for tensor in variant.kernel.signature.tensors)
    return dict(zip(ROLES[str(variant.options["direction"])], names, strict=True)) | {SUMS: SUMS}


def _demands(kernel: Kernel) -> dict[str, Any]:
    parameters = [
        {"name": name, "type": kind, "size": size, "is_pointer": kind == "pointer"}
        | {"is_float": False, "is_written": False}
        for name, kind, _, size in slots_of(kernel)
    ]
    launch = {"entry": kernel.symbol, "is_named": True, "has_call": False, "parameters": parameters}
    figures = {"instructions_per_mfma": kernel.instructions_per_mfma}
    known = figures if kernel.instructions_per_mfma else {}
    return launch | {"block": [kernel.threads], "shared": 0, "figures": known}


class _Written(NamedTuple):
    """Small enough to keep for each of thousands of variants."""

    program: Program | str  # without its code
    text: bytes  # compressed


class IgemmBackend(AmdgcnBackend):
    traits = BackendTraits(BACKEND, ("amd",), (), (), only_targets=TARGETS, writes_its_source=True)

    def __init__(self, runner: Runner) -> None:
        super().__init__(runner)
        self._written: dict[Variant, _Written] = {}
        self._lock = threading.Lock()

    def _write(self, variant: Variant) -> _Written:
        if variant not in self._written:
            with self._lock:  # threads that take turns at Python would all finish late
                if isinstance(program := program_of(variant), str):
                    text = f"; It {program}\n"
                else:
                    text = assembly([program])
                    bare = [kernel._replace(names="", code="") for kernel in program.kernels]
                    program = program._replace(kernels=bare)
                self._written[variant] = _Written(program, zlib.compress(text.encode(), 1))
        return self._written[variant]

    def program(self, variant: Variant) -> Program | str:
        return self._write(variant).program

    def _fit_program(self, variant: Variant) -> Program:
        program = self.program(variant)
        assert not isinstance(program, str)
        return program

    def complete(self, variant: Variant, text: str) -> Source:
        return Source(zlib.decompress(self._write(variant).text).decode())

    def compile_action(self, variant: Variant) -> Action:
        if isinstance(program := self.program(variant), str):
            return Action(f"{reject.__module__}:{reject.__name__}", {"reason": program})
        return self.assembling(variant.target, [*map(_demands, program.kernels)])

    def guards(self, variant: Variant) -> list[str]:
        program, names = self._fit_program(variant), _tensor_names(variant)
        aligned = (f"aligned({names[role]}, {size})" for role, size in program.alignments.items())
        return [*program.guards, *aligned]

    def calling(self, variant: Variant, facts: Facts) -> Calling:
        names = _tensor_names(variant)
        launches = [
            {
                "symbol": kernel.symbol,
                "parameters": [
                    [names[value] if kind == "pointer" else value, kind]
                    for _, kind, value in kernel.arguments
                ],
                "grid": list(kernel.grid),
                "block": [str(kernel.threads)],
                "shared": "0",
            }
            for kernel in self._fit_program(variant).kernels
        ]
        return Calling([variant.target.name], self.guards(variant), launches)

    def calls(self, variant: Variant, is_full: bool) -> Sequence[Mapping[str, Any]]:
        return [call_for(variant, each) for each in problems(self._fit_program(variant), is_full)]

    def caveat(self, variant: Variant) -> str | None:
        return None if variant.implementation.rejection else variant.kernel.remark
