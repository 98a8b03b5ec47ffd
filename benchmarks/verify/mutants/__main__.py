"""Mutates right kernels, and counts how many of those that change a result verification kills.

    python -m benchmarks.verify.mutants [--seed N] [--count N] [--json FILE]

It needs Linux, a C compiler and Triton. docs/verification.md describes the method.
"""

import argparse
import fnmatch
import itertools
import json
import math
import multiprocessing
import multiprocessing.pool
import os
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from kernmill.verify.openmp import OPENMP_ENVIRONMENT

from . import report
from .sampling import Mutant, Subject, in_sampling_order
from .trials import FOLDER_VARIABLE, Original, Trial, check_original, subjects_of, try_mutant

_LIBRARY = Path(__file__).resolve().parents[3]
_GALLERY = _LIBRARY / "tests/projects/gallery"
_FINISHING_SHARE = 0.15  # of the time limit, in which no more mutants are started
# As in a build's workers. Without a GPU, Triton kernels are interpreted.
_ENVIRONMENT = {
    **OPENMP_ENVIRONMENT,
    "OPENBLAS_NUM_THREADS": "1",
    "PYTHONHASHSEED": "0",
    "CUDA_VISIBLE_DEVICES": "",
    "TRITON_INTERPRET": "1",
}


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=1200, help="how many mutants to try")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--seconds", type=float, default=math.inf, help="a limit for the run")
    parser.add_argument("--only", nargs="+", default=["*"], help="patterns such as library/softmax")
    parser.add_argument("--place", default="*", help="a pattern such as *rows.h:12")
    parser.add_argument("--json", type=Path, help="a file for all results")
    return parser.parse_args()


def _check_originals(pool: multiprocessing.pool.Pool, patterns: Sequence[str]) -> list[Original]:
    def is_wanted(*parts: str) -> bool:
        return any(all(map(fnmatch.fnmatch, parts, each.split("/"))) for each in patterns)

    names = {str(_LIBRARY): "library", str(_GALLERY): "gallery"}
    kernels = [
        (project, config.stem)
        for project, name in names.items()
        for config in sorted(Path(project).glob("configs/*.yaml"))
        if is_wanted(name, config.stem)
    ]
    subjects = [
        each
        for each in itertools.chain(*pool.starmap(subjects_of, kernels, 1))
        if is_wanted(names[each.project], each.kernel, each.variant)
    ]
    return pool.map(check_original, subjects, 1)


def _try_mutants(
    pool: multiprocessing.pool.Pool,
    mutants: Sequence[Mutant],
    seconds: Mapping[Subject, float],
    last_start: float,
    end: float,
) -> tuple[list[Trial], list[Mutant]]:
    """Also returns the mutants that were started and did not finish."""

    def show(trial: Trial | None) -> None:
        if trial:
            print(report.describe(trial), flush=True)

    pending = [
        pool.apply_async(try_mutant, (each, seconds[each.subject], last_start), callback=show)
        for each in mutants
    ]
    trials, unfinished = [], []
    for mutant, result in zip(mutants, pending, strict=True):
        result.wait(max(end - time.monotonic(), 0) if math.isfinite(end) else None)
        if not result.ready():
            unfinished.append(mutant)
        elif trial := result.get():
            trials.append(trial)
    return report.without_repeats(trials), unfinished


def main() -> int:
    arguments, start = _arguments(), time.monotonic()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        os.environ.update(_ENVIRONMENT | {FOLDER_VARIABLE: folder})
        os.environ.setdefault("KERNMILL_CACHE", f"{folder}/cache")
        with multiprocessing.get_context("spawn").Pool(arguments.jobs) as pool:
            originals = _check_originals(pool, arguments.only)
            failures = {each.subject.variant: each.failure for each in originals if each.failure}
            for variant, failure in failures.items():
                print(f"{variant} is left out, since it fails without a mutation: {failure}")
            passed = [each for each in originals if not each.failure]
            mutants = in_sampling_order(
                (m for each in passed for m in each.mutants), arguments.seed
            )
            mutants = [each for each in mutants if fnmatch.fnmatch(each.place, arguments.place)]
            print(
                f"{len(passed)} variants pass, and allow {len(mutants):,} mutants "
                f"({time.monotonic() - start:.0f} s)",
                flush=True,
            )
            trials, unfinished = _try_mutants(
                pool,
                mutants[: arguments.count],
                {each.subject: each.seconds for each in passed},
                start + arguments.seconds * (1 - _FINISHING_SHARE),
                start + arguments.seconds,
            )
        cut_off = [f"{each.subject.kernel}, {each.place}: {each.after}" for each in unfinished]
        if arguments.json:
            results = {"seed": arguments.seed, "failed_originals": failures, "unfinished": cut_off}
            results["mutants"] = [report.to_json(trial) for trial in trials]
            arguments.json.write_text(json.dumps(results, indent=1))
        report.print_report(trials)
        print(
            f"\nWith seed {arguments.seed}, {len(trials):,} mutants finished in "
            f"{time.monotonic() - start:.0f} s, and the time limit cut off {len(cut_off)}.",
            *cut_off,
            sep="\n",
            flush=True,
        )
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
