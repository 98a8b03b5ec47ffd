"""A verification as an action: what it is given and what it returns.

The build's process and kits import this module, so it loads neither NumPy nor a backend.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from types import MappingProxyType
from typing import Any, NamedTuple

from ..execute.action import Action, Job, Product
from ..execute.gpus import ON_GPU
from ..model.artifact import LaunchEntry
from ..model.project import TORCH
from ..model.source import SourceFacts
from ..model.spec import DEFAULT_TIMEOUT, DataRule, Tolerance, Workload
from .openmp import OPENMP_ENVIRONMENT
from .samples.action import Baseline, SampleSet


@dataclass(frozen=True)
class Verification:
    """A binary and the settings that it is verified with. It is the same on every machine.

    Tuning records hold digests of some of these fields; see `select.fingerprints`.
    """

    binary: str  # its digest
    launch: LaunchEntry
    signature: Mapping[str, Any]  # `Signature.to_json`
    reference: tuple[str, ...]  # as in `KernelSpec`
    shapes: Sequence[Workload] = ()
    flops: str | None = None
    temporary: str | None = None  # the elements of a formula's largest array
    data: Mapping[str, DataRule] = field(default_factory=dict)
    tiles: Mapping[str, int] = field(default_factory=dict)
    memory: int | None = None  # the bytes that a case may take, with `cases=full`
    atomic: bool = False
    openmp: bool = False
    tolerance: Tolerance | None = None
    timeout: float = DEFAULT_TIMEOUT
    source: SourceFacts = field(default_factory=SourceFacts)
    # For generated code: a call for each empty axis that no shape lists, and the formula's text.
    empty_calls: Mapping[str, Workload] = field(default_factory=dict)
    formula: str | None = None


@dataclass(frozen=True)
class VerifyMachine:
    """The device, emulator or interpreter that runs the binary."""

    evidence: str = "device"
    cpu: str | None = None
    gpu: str | None = None
    driver: int | None = None
    stand_in: str | None = None  # the name of the function that opens the stand-in
    stand_in_settings: Any = None  # decoded by that function's type annotation
    note: str | None = None  # why no stronger evidence is possible here


@dataclass(frozen=True)
class VerifyKey:
    verification: Verification
    machine: VerifyMachine = VerifyMachine()
    python_or_numpy: Sequence[str | None] = ()  # the versions that compute the reference
    calls: Sequence[Workload] = ()  # if there are any, they replace the search for cases
    libraries: Sequence[str] = ()  # digests of the libraries that a wheel ships with it
    covered_code: str | None = None  # the digest of the code whose coverage is measured
    samples: SampleSet | None = None  # for a captured function, they replace the cases


class TracedCopy(NamedTuple):
    """What it takes to measure coverage. It all follows from the key's `covered_code`."""

    lines: Mapping[str, int]  # each statement's "file:line", with its position in the code
    library: bytes = b""  # an interpreter needs none
    blocks: Sequence[tuple[int, Sequence[int]]] = ()  # the library's blocks for each position
    trouble: str | None = None  # why there is no library


class VerifyPaths(NamedTuple):
    binary: str
    gpu: int | None = None  # the ordinal of an NVIDIA GPU
    hip: int | None = None  # the ordinal of an AMD GPU
    stand_in: Any = None  # the stand-in's own local paths
    is_under_sanitizer: bool = False
    traced: TracedCopy | None = None
    baselines: Mapping[str, Baseline] = MappingProxyType({})  # by the path of a sample


class Verdict(NamedTuple):
    evidence: str
    note: str | None = None  # what was left out, or why nothing ran
    rejected: str | None = None  # why the variant accepts no call
    lds_cycles: Mapping[str, Mapping[str, int]] | None = None  # over all cases, if emulated
    unreached: Sequence[int] = ()  # the positions of the lines of code that no case reached
    is_final: bool = True  # False if a time limit left cases out, which another run may not


class ReplayRequest(NamedTuple):
    """What `kernmill replay` hands to the process that runs a verification under a tool."""

    key: VerifyKey
    local_paths: VerifyPaths
    sources: Sequence[str]
    scratch: str
    case: int | None  # None for all


VerifyJob = Job[VerifyKey, VerifyPaths]
VerifyAction = Action[VerifyKey, VerifyPaths, Verdict]


def verify(job: VerifyJob) -> Product[Verdict]:
    if job.key.samples:
        from .samples.verifier import run_samples

        return run_samples(job)
    from .verifier import run_cases

    return run_cases(job)


def _is_final(verdict: Verdict) -> bool:
    return verdict.is_final


def verify_action(
    key: VerifyKey, local_paths: VerifyPaths, environment: Mapping[str, str] | None = None
) -> VerifyAction:
    variables = {**(environment or {}), **(OPENMP_ENVIRONMENT if key.verification.openmp else {})}
    if TORCH in key.verification.reference[2:]:  # the build already keeps every core busy
        variables = {"OMP_NUM_THREADS": "1"} | variables
    if local_paths.gpu is not None:
        variables |= ON_GPU
    action = Action(verify, key, local_paths, (), variables, "verification", runs_kernels=True)
    # A worker keeps the reference's results, and the variants of a flavor share most cases.
    launch = key.verification.launch
    affinity = repr((key.verification.reference, launch["types"], launch["options"]))
    if key.samples:  # it also keeps the latest samples
        affinity = key.samples.cases[0].path
    folders = [os.path.dirname(local_paths.binary)]
    return action._replace(folders=folders, is_final=_is_final, affinity=affinity)


def with_binary(action: VerifyAction, path: str, digest: str) -> VerifyAction:
    """Returns the same verification for another build of the variant."""
    key = replace(action.key, verification=replace(action.key.verification, binary=digest))
    return action._replace(key=key, local_paths=action.local_paths._replace(binary=path))
