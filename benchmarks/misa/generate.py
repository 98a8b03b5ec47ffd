"""How long a file of MISA's takes to generate and assemble, from an empty store.

The peer is LLVM alone, on the same cores and on the assembly that kernmill wrote: the least that
any generator would need. With --figures it prints what the variants of a file use instead,
and the cycles of their LDS accesses.
"""

import argparse
import concurrent.futures
import importlib.util
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from benchmarks.helpers.tables import print_head, print_row
from kernmill.backends.amdgcn.assembler import LlvmCommands, run_llvm
from kernmill.commands import scaffold
from kernmill.misa.generator.main_loop import LOOP
from kernmill.model.targets import find_target
from kernmill.util.machine import cores
from tests.helpers.bank_conflicts import KernelCycles, kernel_cycles

ROUNDS = 7
FIGURES = {"vgprs": "VGPRs", "agprs": "AGPRs", "shared": "LDS", "occupancy": "waves on a SIMD"}
FIGURES["instructions_per_mfma"] = "instructions for each MFMA"
CONFLICTS = ("loop reads", "loop writes", "epilogue reads", "epilogue writes", "most ways")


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
        extremes = f"{min(columns[place]):.2f} to {max(columns[place]):.2f}"
        print_row([f"`{title}`", f"{ours:.2f}", extremes, f"{bare:.2f}", f"{ours / bare:.2f}"])


def spread(numbers: Iterable[float], digits: int = 5) -> str:
    ordered = sorted(numbers)
    return " / ".join(f"{ordered[n]:,.{digits}g}" for n in (0, len(ordered) // 2, -1))


def main_kernels(config: Path) -> list[tuple[dict[str, Any], KernelCycles]]:
    """The resources and the LDS cycles of each variant's product."""
    with tempfile.TemporaryDirectory() as folder:
        kernmill(Path(folder), "misa", str(config), "--no-verify")
        listed = json.loads(Path(folder, f"out/{config.stem}.json").read_text())["variants"]
        text = Path(folder, f"out/{config.stem}.s").read_text()
    codes = dict(re.findall(r"(?ms)^(km_\w+):(.*?)s_endpgm", text))
    found = []
    for variant in listed:
        lanes = find_target(variant["target"]).warp_size
        for launch in variant.get("launches", ()):
            if f".L{LOOP}_" in (code := codes[launch["symbol"]]):
                found.append((launch["resources"], kernel_cycles(code, launch["threads"], lanes)))
    return found


def conflict_cells(kernels: Sequence[KernelCycles]) -> Iterator[str]:
    for part in zip(*kernels, strict=True):
        for counts in ([each.reads for each in part], [each.writes for each in part]):
            ratios = [each.cycles / each.conflict_free for each in counts if each.cycles]
            yield spread(ratios, 3) if ratios else "none"
    yield str(max(max(each.worst_read, each.worst_write) for each in kernels))


def print_figures(configs: Sequence[Path]) -> None:
    files = {f"`{config.stem}`": main_kernels(config) for config in configs}
    print_head("Lowest, median and highest", ("file", "variants", *FIGURES.values()))
    for name, kernels in files.items():
        columns = ([used[key] for used, _ in kernels if key in used] for key in FIGURES)
        print_row([name, len(kernels), *(spread(each) if each else "none" for each in columns)])
    print_head("LDS cycles for each conflict-free cycle", ("file", *CONFLICTS))
    for name, kernels in files.items():
        print_row([name, *conflict_cells([cycles for _, cycles in kernels])])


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
