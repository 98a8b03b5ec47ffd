"""How builds grow with the shapes in a tuning record, and `expand` with the variants.

The records are made up: each variant has a best size, and its times have noise. Times are the
processor's, of the build and all that it starts. The tables are Markdown.
"""

import argparse
import dataclasses
import math
import random
import resource
import tempfile
from pathlib import Path

from benchmarks.helpers.processes import measure, tool
from benchmarks.helpers.tables import print_head, print_row
from kernmill.commands import scaffold
from kernmill.records.record import Winner, parse_record, shape_text

CONFIG = """\
inputs: {{x: "float32[m, n]"}}
outputs: {{out: "float32[m, n]"}}
reference: copy/reference.py:reference
shapes: {{m: 8, n: 16}}
implementations:
  loop: {{backend: c, source: copy/loop.c.j2, tunables: {tunables}, guard: n % step == 0}}
"""
SOURCE = "{{ signature }} { for (int64_t i = 0; i < m * n; i++) out[i] = x[i]; }\n"


def write_project(root: Path, tunables: dict[str, list[int]]) -> None:
    scaffold.init(str(root), empty=True)
    (root / "kernels/copy").mkdir(parents=True)
    (root / "kernels/copy/loop.c.j2").write_text(SOURCE)
    (root / "kernels/copy/reference.py").write_text("def reference(x):\n    return x\n")
    (root / "configs/copy.yaml").write_text(CONFIG.format(tunables=tunables))


def grown(path: Path, original: bytes, count: int, are_drawn: bool) -> bytes:
    """The record, with so many shapes in place of its own."""
    record, rng = parse_record(str(path), original), random.Random(0)
    (example,) = record.winners.values()
    results = {name: dataclasses.replace(each, us={}) for name, each in record.results.items()}
    times: dict[str, dict[str, float | None]] = {name: {} for name in results}
    record.winners = {}
    while len(record.winners) < count:
        m, n = (round(2 ** rng.uniform(3, 13)) for _ in "mn")
        shape = shape_text({"m": m, "n": n})
        for name, result in results.items():
            step, tile = result.tunables["step"], result.tunables["tile"]
            slowdown = (1 + abs(math.log(m / tile)) / 10 + 0.1 / step) * rng.uniform(1, 1.05)
            times[name][shape] = None if n % step else m * n / 1000 * slowdown
        best = min(results, key=lambda name: times[name][shape] or math.inf)
        winner = Winner(example.flavor, shape, best, 0.01, example.space, drawn=are_drawn)
        record.winners[example.flavor, shape] = winner
    record.results = {
        name: dataclasses.replace(each, us=times[name]) for name, each in results.items()
    }
    return record.to_bytes()


def cost(task: str, root: Path) -> list[str]:
    def used() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    before = used()
    peak = measure([tool("kernmill"), task], root, watch_memory=True)[1]
    return [f"{used() - before:.1f}", f"{peak:,.0f}"]


def records(folder: Path, counts: list[int]) -> None:
    write_project(root := folder / "records", {"step": [1, 4], "tile": [16, 128, 1024, 8192]})
    measure([tool("kernmill"), "tune"], root)
    (path,) = root.glob("configs/tuned/copy/*.jsonl")
    original = path.read_bytes()
    print_head("A build after the record changed", ["shapes", "they are", "seconds", "MB"])
    for count in counts:
        for kind in ("named", "drawn"):
            path.write_bytes(grown(path, original, count, kind == "drawn"))
            print_row([f"{count:,}", kind, *cost("bundle", root)])


def variants(folder: Path, counts: list[int]) -> None:
    print_head("`kernmill expand`", ["variants", "seconds", "MB"])
    for count in counts:
        tunables = {
            "step": [*range(1, 11)],
            "tile": [*range(100)],
            "depth": [*range(count // 1000)],
        }
        write_project(root := folder / f"variants{count}", tunables)
        print_row([f"{count:,}", *cost("expand", root)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", type=int, nargs="*", default=[1000, 4000, 10_000])
    parser.add_argument("--variants", type=int, nargs="*", default=[10_000, 100_000])
    parser.add_argument("--folder", type=Path, help="keeps the projects there")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        if options.shapes:
            records(options.folder or Path(temporary), options.shapes)
        variants(options.folder or Path(temporary), options.variants)


if __name__ == "__main__":
    main()
