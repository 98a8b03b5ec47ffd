"""How long a file of MISA's takes to generate and assemble, from an empty store.

The peer is LLVM alone, on the same cores and on the assembly that kernmill wrote: the least that
any generator would need. With --figures it prints what the variants of a file use instead.
"""

import argparse
import concurrent.futures
import importlib.util
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from benchmarks.helpers.tables import print_head, print_row
from kernmill.backends.amdgcn.assembler import LlvmCommands, run_llvm
from kernmill.commands import scaffold
from kernmill.util.machine import cores

ROUNDS = 7
FIGURES = {"vgprs": "VGPRs", "agprs": "AGPRs", "shared": "LDS", "occupancy": "waves on a SIMD"}
FIGURES["instructions_per_mfma"] = "instructions for each MFMA"


def kernmill(folder: Path, *arguments: str) -> None:
    command = [sys.executable, "-m", "kernmill", *arguments]
    environment = os.environ | {"KERNMILL_CACHE": str(folder / "store")}
    subprocess.run(command, cwd=folder, env=environment, check=True, stdout=subprocess.DEVNULL)


def assemble(sources: Sequence[Path], target: str) -> None:
    wheel = importlib.util.find_spec("ziglang")
    assert wheel and wheel.origin, "this needs: pip install ziglang"
    zig = str(Path(wheel.origin).with_name("zig"))

    def one(source: Path) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            tools = LlvmCommands([zig, "clang"], [zig, "ld.lld"])
            run_llvm(tools, scratch, str(source), target, []).check_returncode()

    with concurrent.futures.ThreadPoolExecutor(cores()) as threads:
        list(threads.map(one, sources))


def seconds(work: Callable[..., None], *arguments: object) -> float:
    started = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - started


def one_round(config: Path, folder: Path) -> list[float]:
    times = [seconds(kernmill, folder, "misa", str(config), "--no-verify")]
    target = json.loads((folder / f"out/{config.stem}.json").read_text())["variants"][0]["target"]
    times.append(seconds(assemble, [*folder.glob("out/*.s")], target))
    shutil.rmtree(folder / "store")
    scaffold.init(str(folder), empty=True)
    shutil.copy(config, folder / "configs")
    times.append(seconds(kernmill, folder, "compile"))
    times.append(seconds(assemble, [*folder.glob("generated/*/*/kernel.s")], target))
    return times


def print_times(config: Path) -> None:
    rounds = []
    for _ in range(ROUNDS):
        with tempfile.TemporaryDirectory() as folder:
            rounds.append(one_round(config, Path(folder)))
    print_head(config.name, ("command", "seconds", "lowest to highest", "LLVM alone", "ratio"))
    columns = list(zip(*rounds, strict=True))
    for place, title in ((0, "kernmill misa --no-verify"), (2, "kernmill compile")):
        ours, bare = map(statistics.median, columns[place : place + 2])
        spread = f"{min(columns[place]):.2f} to {max(columns[place]):.2f}"
        print_row([f"`{title}`", f"{ours:.2f}", spread, f"{bare:.2f}", f"{ours / bare:.2f}"])


def print_figures(configs: Sequence[Path]) -> None:
    print_head("Lowest, median and highest", ("file", "variants", *FIGURES.values()))
    for config in configs:
        with tempfile.TemporaryDirectory() as folder:
            kernmill(Path(folder), "misa", str(config), "--no-verify")
            listed = json.loads(Path(folder, f"out/{config.stem}.json").read_text())["variants"]
        launches = [each["resources"] for variant in listed for each in variant.get("launches", ())]
        main = [used for used in launches if "instructions_per_mfma" in used]
        columns = (sorted(used[key] for used in main) for key in FIGURES)
        cells = (" / ".join(f"{c[n]:,.5g}" for n in (0, len(c) // 2, -1)) for c in columns)
        print_row([f"`{config.stem}`", len(main), *cells])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("configs", nargs="+", type=lambda text: Path(text).resolve())
    parser.add_argument("--figures", action="store_true")
    options = parser.parse_args()
    if options.figures:
        print_figures(options.configs)
    else:
        for config in options.configs:
            print_times(config)


if __name__ == "__main__":
    main()
