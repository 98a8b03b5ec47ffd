"""How far the tuned dispatch of the library's CPU matmul is from the best variant, on other shapes.

It times all variants on random shapes, on one thread, and asks the bundle that `./run` builds which
of them it would have run.
"""

import argparse
import math
import os
import random
import shutil
import statistics
import tempfile
from pathlib import Path

import numpy as np
import yaml

import kernmill_runtime
from benchmarks.helpers.processes import measure, tool
from benchmarks.helpers.tables import print_head, print_row
from kernmill.commands import scaffold
from kernmill.records.record import Record, parse_record, parse_shape

CONFIG = "configs/matmul.yaml"
MIN_SIZE, MAX_SIZE = 16, 1024


def random_shape(rng: random.Random) -> dict[str, int]:
    """Uniform on a log scale. In one shape of five, the sizes need not be multiples of 8."""
    step = 1 if rng.random() < 0.2 else 8
    drawn = (math.exp(rng.uniform(math.log(MIN_SIZE), math.log(MAX_SIZE))) for _ in "mnk")
    return {name: round(size / step) * step for name, size in zip("mnk", drawn, strict=True)}


def read_record(root: Path) -> Record:
    (path,) = root.glob("configs/tuned/matmul/*.jsonl")
    return parse_record(str(path), path.read_bytes())


def time_all_variants(root: Path, shapes: list[dict[str, int]]) -> Record:
    scaffold.init(str(root), empty=True)
    scaffold.add(str(root), ["matmul"])
    shutil.rmtree(root / "configs/tuned")
    config = yaml.safe_load((root / CONFIG).read_text())
    packed = config["implementations"]["packed"] | {"types": {"T": "float32"}, "shapes": shapes}
    del packed["spread"]
    config["implementations"] = {"packed": packed}
    (root / CONFIG).write_text(yaml.safe_dump(config, sort_keys=False))
    measure([tool("kernmill"), "tune"], root)
    return read_record(root)


def compare(record: Record, lib: kernmill_runtime.Library) -> None:
    chosen, fixed = [], {name: list[float]() for name in record.results}
    print_head(record.device.name, ["shape", "dispatched to", "µs", "the best variant, µs"])
    for _, shape in record.winners:
        m, n, k = (int(parse_shape(shape)[name]) for name in "mnk")
        choice = lib.matmul.explain(np.empty((m, k), np.float32), np.empty((k, n), np.float32))
        times = {name: time for name in record.results if (time := record.time(name, shape))}
        chosen.append(times[str(choice.variant)] / min(times.values()))
        print_row([shape, choice.variant, times[str(choice.variant)], min(times.values())])
        for name, time in times.items():
            fixed[name].append(time / min(times.values()))
    print(f"\nOn {len(chosen)} shapes, the time over the best variant's:")
    for label, ratios in {f"as tuned on {choice.tuned_on}": chosen, **fixed}.items():
        mean = statistics.geometric_mean(ratios)
        print(f"  geometric mean {mean:.3f}, worst {max(ratios):.2f}: {label}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--count", type=int, default=60)
    parser.add_argument("--bundle", default="generated/bundle")
    options = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    lib, rng = kernmill_runtime.load(options.bundle), random.Random(options.seed)
    shapes = [random_shape(rng) for _ in range(options.count)]
    with tempfile.TemporaryDirectory() as folder:
        compare(time_all_variants(Path(folder), shapes), lib)


if __name__ == "__main__":
    main()
