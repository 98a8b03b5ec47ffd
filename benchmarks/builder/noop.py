"""A build with nothing to do, and one after a single kernel's edit, beside ninja's no-op."""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

from benchmarks.helpers.many_kernels import VARIANTS_PER_KERNEL, write_ninja_graph, write_project
from benchmarks.helpers.processes import measure, tool


def edit_first_kernel(root: Path) -> None:
    """Gives one variant a tunable value that it never had, so the bundle and report change."""
    config = root / "configs" / "k0.yaml"
    kept = config.read_text().rpartition(", ")[0]
    config.write_text(f"{kept}, {time.time_ns() // 1000 % 10**9}]\n")


def compare(folder: Path, kernels: int, rounds: int) -> None:
    many, one, graph = folder / "many", folder / "one", folder / "ninja"
    doit, ninja = [tool("doit")], [tool("ninja")]
    write_project(many, kernels)
    write_project(one, 1)
    write_ninja_graph(graph, kernels)
    for command, root in ((doit, many), (doit, one), (ninja, graph)):
        measure(command, root)
    samples: dict[str, list[float]] = {"ninja": [], "no-op": [], "others": []}
    for _ in range(rounds):
        samples["ninja"].append(measure(ninja, graph).seconds)
        samples["no-op"].append(measure(doit, many).seconds)
        edit_first_kernel(many)
        edit_first_kernel(one)
        samples["others"].append(measure(doit, many).seconds - measure(doit, one).seconds)
    peer, idle, others = map(statistics.median, samples.values())
    print(f"{kernels} kernels of {VARIANTS_PER_KERNEL} variants, medians of {rounds} rounds")
    print(f"ninja, no-op                          {peer:6.3f} s")
    print(f"kernmill, no-op                       {idle:6.3f} s  {idle / peer:.2f}x ninja")
    print(f"kernmill, other kernels after an edit {others:6.3f} s  {others / peer:.2f}x ninja")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kernels", type=int, default=100)
    parser.add_argument("--rounds", type=int, default=21)
    parser.add_argument("--keep", type=Path, help="work in this folder, to build cold only once")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        compare((options.keep or Path(temporary)).resolve(), options.kernels, options.rounds)


if __name__ == "__main__":
    main()
