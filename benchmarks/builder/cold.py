"""A cold build beside its bare compiler calls and verification runs, on the same cores."""

import argparse
import concurrent.futures
import json
import multiprocessing
import os
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any, cast

from benchmarks.helpers.many_kernels import VARIANTS_PER_KERNEL, write_project
from benchmarks.helpers.processes import measure, tool
from kernmill.execute.action import Job
from kernmill.model.artifact import LaunchEntry
from kernmill.verify.action import Verification, VerifyKey, VerifyPaths, verify

CORES = len(os.sched_getaffinity(0))


def bare_compiles(root: Path, variants: list[dict[str, Any]]) -> float:
    """The rendered sources, through xargs, with no dependency output."""
    folders = "\n".join(f"generated/{each['kernel']}/{each['id']}" for each in variants)
    flags = ["-O3", "-fPIC", "-fvisibility=hidden", f"-march={variants[0]['target']}", "-shared"]
    compiler = [os.environ.get("CC", "cc"), *flags, "{}/loop.c", "-o", "{}.bare.so", "-lm"]
    start = time.perf_counter()
    command = ["xargs", f"-P{CORES}", "-I{}", *compiler]
    subprocess.run(command, input=folders, text=True, cwd=root, check=True)
    seconds = time.perf_counter() - start
    for library in root.glob("generated/*/*.bare.so"):
        library.unlink()
    return seconds


def verify_kernel(name: str, kernel: dict[str, Any]) -> None:
    launch_keys = LaunchEntry.__required_keys__
    for variant in kernel["variants"]:
        verification = Verification(
            binary=variant["binary"]["sha256"],
            launch=cast(LaunchEntry, {key: variant[key] for key in launch_keys}),
            signature={key: kernel[key] for key in ("arguments", "sizes", "requires")},
            reference=(f"kernels/{name}/reference.py", "shifted"),
            tiles={key: value for key, value in variant["tunables"].items() if value >= 2},
        )
        paths = VerifyPaths(f"generated/bundle/{variant['binary']['path']}")
        job = Job(VerifyKey(verification), paths, (), "", lambda *_: None)
        assert verify(job).value.evidence == "device"


def bare_verifications(root: Path) -> float:
    """The same cases in processes that are already warm, with no scheduler and no store."""
    kernels = json.loads((root / "generated/bundle/manifest.json").read_text())["kernels"]
    forking = multiprocessing.get_context("fork")
    start = time.perf_counter()
    with concurrent.futures.ProcessPoolExecutor(CORES, forking, os.chdir, (root,)) as pool:
        list(pool.map(verify_kernel, kernels, kernels.values()))
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--variants", type=int, nargs="+", default=[1000, 10000])
    parser.add_argument("--keep", type=Path, help="leave the last project for build_noop.py")
    options = parser.parse_args()
    print(f"{CORES} cores")
    print("variants  kernmill  compiles  verifications  ratio  ms/variant  scheduler")
    for number in options.variants:
        with tempfile.TemporaryDirectory() as temporary:
            is_kept = options.keep and number == options.variants[-1]
            root = (options.keep if is_kept else Path(temporary)).resolve() / "many"
            if root.exists():
                raise SystemExit(f"{root} exists, so its build would not be cold")
            write_project(root, number // VARIANTS_PER_KERNEL)
            ours = measure([tool("doit")], root, watch_memory=True)
            variants = json.loads((root / "generated/report.json").read_text())["variants"]
            compiles, runs = bare_compiles(root, variants), bare_verifications(root)
        print(
            f"{len(variants):8} {ours.seconds:7.1f} s {compiles:7.1f} s {runs:12.1f} s "
            f"{ours.seconds / (compiles + runs):6.2f} {1000 * ours.seconds / len(variants):11.1f} "
            f"{ours.megabytes:7.0f} MB",
            flush=True,
        )


if __name__ == "__main__":
    main()
