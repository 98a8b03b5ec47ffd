"""A beam search beside an exhaustive one, on a large space.

Its subject is the plain matmul in blocked/, since the library's works out its blocks by itself.
"""

import argparse
import shutil
import statistics
import tempfile
from pathlib import Path
from typing import Any

import yaml

from benchmarks.helpers.processes import measure, tool
from benchmarks.select.dispatch import CONFIG, read_record
from kernmill.commands import scaffold
from kernmill.records.record import Record
from kernmill_runtime.cpu import cpu

SHAPE = {"m": 384, "n": 384, "k": 768}
SPACE = {
    "mr": [1, 2, 3, 4, 5, 6, 8, 12],
    "nv": [1, 2, 3, 4],
    "mc": [48, 2064],
    "kc": [32, 64, 128, 256, 768],
    "nc": [48, 192, 384],
}
KERNEL = {
    "types": {"T": "float32"},
    "inputs": {"a": "T[m, k]", "b": "T[k, n]"},
    "outputs": {"out": "T[m, n]"},
    "reference": "reference.py:matmul",
    "flops": "2 * m * n * k",
    "shapes": [SHAPE],
    "build": "tuned",
}
CONSTRAINTS = [
    'mr * nv + nv + 1 <= (32 if target.vector_bytes == 64 or "aarch64" in target else 16)',
    "nc % (nv * target.vector_bytes // T.size) == 0",
]
REMATCHES = 5


def tune(root: Path, tunables: Any, *words: str) -> tuple[Record, float]:
    """From an empty store, unless the project has been tuned before."""
    scaffold.init(str(root), empty=True)
    shutil.copytree(Path(__file__).parent / "blocked", root / "kernels", dirs_exist_ok=True)
    packed = {"backend": "c", "source": "packed.c.j2", "constraints": CONSTRAINTS}
    config = KERNEL | {"implementations": {"packed": packed | {"tunables": tunables}}}
    (root / CONFIG).write_text(yaml.safe_dump(config, sort_keys=False))
    seconds = measure([tool("kernmill"), "tune", *words], root).seconds
    return read_record(root), seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, help="a folder to leave the projects in")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder, best, seconds = options.keep or Path(temporary), {}, {}
        print(f"{cpu().model}, {SHAPE}")
        for search in ("beam", "all"):
            record, seconds[search] = tune(folder / search, SPACE, f"search={search}")
            (winner,) = record.winners.values()
            best[search] = record.results[winner.winner]
            cost = f"{len(record.results)} variants in {seconds[search]:.0f} s"
            print(f"{search:>4}: {cost}: {winner.winner}")
        # Noise favoured each winner in its own run, so the two are timed again side by side.
        pair, ratios = [dict(result.tunables) for result in best.values()], []
        for _ in range(REMATCHES):
            rematch = tune(folder / "rematch", pair, "force=true")[0]
            beam, whole = (rematch.time(each.variant, winner.shape) or 0 for each in best.values())
            ratios.append(beam / whole)
    print(f"its winner's time is {statistics.median(ratios):.3f}x the exhaustive one's")
    print(f"it cost {seconds['beam'] / seconds['all']:.2f}x as much")


if __name__ == "__main__":
    main()
