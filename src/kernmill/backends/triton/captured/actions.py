"""The compile action of a captured function. Only its worker imports Triton."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from kernmill_runtime.device import Device

from ....execute.action import Job, Product
from ....model.captured import Texts
from ...emulation import StandInRequest
from ..actions import InterpreterSettings, TritonResult


class CapturedKey(NamedTuple):
    Triton: str  # the identity of its installation
    file_name: str
    target: str
    entry: str
    arguments: Texts
    may_be_rejected: bool  # whether an error in the function only rejects the variant
    variables: Mapping[str, str]


@dataclass(frozen=True)
class CapturedResult(TritonResult):
    name: str = ""  # the function's own, which serving goes by. Its module may give it another.
    fingerprint: str = ""
    parts: Mapping[str, str] = field(default_factory=dict)  # as the function's Identity has them
    arguments: Texts = field(default_factory=dict)  # as serving spells a launch of this binary


def open_interpreter(request: StandInRequest[InterpreterSettings, None]) -> Device:
    from ..interpreter.captured import CapturedInterpreter

    return CapturedInterpreter(request.settings, request.source, request.needs)


def compile_captured(job: Job[CapturedKey, None]) -> Product[CapturedResult]:
    from .compile import compile_function

    return compile_function(job.key, job.sources[0], job.scratch)
