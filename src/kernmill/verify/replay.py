"""Runs one case of one verification in this process, where a debugger can watch it."""

import contextlib
import json
import os
import sys

from ..cache.serialization import from_json
from ..errors import BuildError, GpuBusyError, StandInLimitError
from ..execute.action import Job
from ..util.text import count, escape_unencodable
from .action import ReplayRequest, VerifyJob
from .coverage import measure_coverage
from .large_offsets import check_large_offsets
from .samples.verifier import SampleVerifier
from .verifier import Verifier, find_cases


def _replay_cases(job: VerifyJob, number: int | None) -> None:
    solver, (cases, *_) = find_cases(job.key)
    verifier = Verifier(job, solver)
    with contextlib.closing(verifier):
        if cases and (number is None or number >= len(cases)):
            cases = [*cases, *measure_coverage(verifier, cases).cases]
        if number is not None and not 0 <= number < len(cases):
            raise BuildError("\n".join([f"there is no case {number}, only:", *map(str, cases)]))
        for case in cases if number is None else [cases[number]]:
            verifier.run(case)
            print(f"{case} passed", flush=True)
        if cases and number is None:
            check_large_offsets(verifier, cases[0].values)


def _replay_samples(job: VerifyJob, number: int | None) -> None:
    assert job.key.samples is not None
    verifier, cases = SampleVerifier(job), job.key.samples.cases
    if number is not None and not 0 <= number < len(cases):
        raise BuildError(f"there is no case {number}, only {count(len(cases), 'sample')}")
    for case in cases if number is None else [cases[number]]:
        verifier.run(case)
        print(f"{verifier.label(case)} passed", flush=True)


def main(request_file: str) -> int:
    escape_unencodable(sys.stdout)
    with open(request_file, encoding="utf-8") as file:
        key, local_paths, sources, scratch, number = from_json(ReplayRequest, json.load(file))

    def announce(activity: str, seconds: float) -> None:
        if activity.endswith("the kernel"):
            print(f"{activity} runs", flush=True)

    try:
        if key.samples:
            _replay_samples(Job(key, local_paths, sources, scratch, announce), number)
        else:
            _replay_cases(Job(key, local_paths, sources, scratch, announce), number)
    except (BuildError, GpuBusyError, StandInLimitError) as error:
        print(error, flush=True)
        return 1
    os.unlink(request_file)  # tells the caller that no kernel ended the process with exit(0)
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
