"""What each process of the benchmark does: check an original, or try one mutant."""

import functools
import importlib
import os
import tempfile
import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kernmill.verify.action import VerifyJob

from .isolation import Announce, run_isolated
from .oracle import CHANGED, Finding, Oracle
from .oracle_calls import constants_in
from .sampling import Mutant, Subject
from .workbench import Workbench

KILLED, NOT_COMPILED, IDENTICAL, ERROR = "killed", "not compiled", "identical", "error"
FOLDER_VARIABLE = "MUTANTS_FOLDER"
_HANG_SECONDS = 1.5  # of CPU time for one call, on top of the original's whole verification


class Original(NamedTuple):
    subject: Subject
    mutants: Sequence[Mutant]
    seconds: float  # the CPU time of its verification
    failure: str | None


class Trial(NamedTuple):
    mutant: Mutant
    outcome: str  # one of this module's, or the oracle's verdict on a survivor
    detail: str = ""  # verification's message, or the oracle's witness
    binary: str = ""  # its digest
    oracle_calls: int = 0
    seconds: Sequence[float] = ()  # to compile, to verify, and for the oracle


@functools.cache
def workbench(project: str) -> Workbench:
    return Workbench(project, tempfile.mkdtemp(dir=os.environ[FOLDER_VARIABLE]))


def subjects_of(project: str, kernel: str) -> list[Subject]:
    return workbench(project).subjects(kernel)


def _preload(job: VerifyJob) -> None:
    """Imports once what each copy of this process would import again."""
    for module in ("numpy.random", "numpy.ma", "ml_dtypes"):
        importlib.import_module(module)
    if job.key.machine.stand_in:
        importlib.import_module("kernmill.backends.triton.interpreter")


def check_original(subject: Subject) -> Original:
    bench = workbench(subject.project)
    try:
        _preload(job := bench.original_job(subject))
        ending = bench.verify(job, 0)
    except RuntimeError as error:
        return Original(subject, [], 0, str(error))
    failure = ending.accident or ending.value
    return Original(subject, [*bench.mutants(subject)], ending.seconds, failure)


def ask_oracle(mutant: Mutant, job: VerifyJob, hang_seconds: float) -> Finding:
    bench = workbench(mutant.subject.project)
    original = bench.original_job(mutant.subject)
    tiles = original.key.verification.tiles.values()
    constants = constants_in(f"{bench.code(mutant.subject)} {mutant.after} {[*tiles]}")

    def compare(announce: Announce) -> Finding:
        with np.errstate(all="ignore"):
            return Oracle(original, job, constants, announce).compare(hang_seconds)

    ending = run_isolated(compare, bench.root)
    if ending.accident and ", the mutant " not in ending.accident:
        raise RuntimeError(ending.accident)
    return Finding(CHANGED, ending.accident, 0) if ending.accident else Finding(*ending.value)


def _try(mutant: Mutant, hang_seconds: float, times: list[float]) -> Trial:
    bench = workbench(mutant.subject.project)
    job = bench.mutant_job(mutant)
    times.append(time.monotonic())
    if not job:
        return Trial(mutant, NOT_COMPILED)
    if (binary := job.key.verification.binary) == bench.binary_digest(mutant.subject):
        return Trial(mutant, IDENTICAL)
    _preload(job)
    ending = bench.verify(job, hang_seconds)
    times.append(time.monotonic())
    if failure := ending.accident or ending.value:
        return Trial(mutant, KILLED, failure, binary)
    finding = ask_oracle(mutant, job, 3 * hang_seconds)
    times.append(time.monotonic())
    return Trial(mutant, finding.verdict, finding.witness, binary, finding.calls)


def try_mutant(mutant: Mutant, original_seconds: float, deadline: float) -> Trial | None:
    """None if it is too late to start."""
    if (times := [time.monotonic()])[0] > deadline:
        return None
    try:
        trial = _try(mutant, _HANG_SECONDS + original_seconds, times)
    except Exception as error:  # reported with the mutant, so that the run goes on
        trial = Trial(mutant, ERROR, f"{type(error).__name__}: {error}")
    return trial._replace(seconds=np.diff(times).round(2).tolist())
