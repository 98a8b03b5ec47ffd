"""How far the tuned dispatch of the library's matmul is from the best variant, on other shapes.

`prepare DIR` writes a project with the same variants and random shapes. Tune it, here or by a kit.
`judge DIR` then sets the library's choices against those timings.
"""

import argparse
import math
import random
import shutil
import statistics
from pathlib import Path

import yaml

from kernmill import scaffold
from kernmill.backends.interface import find_backend
from kernmill.config.paths import Surroundings
from kernmill.config.reader import read_config
from kernmill.tune.candidates import describe
from kernmill.tune.lineup import Lineup, scopes_of
from kernmill.tune.records import Record, flavor_text, parse_record
from kernmill.variants import expand
from kernmill_runtime.tables import walk

LIBRARY = Path(__file__).parents[1]
CONFIG = "configs/matmul.yaml"
RANGES = {"packed": (16, 1024), "tiled": (128, 4096)}


def random_shape(rng: random.Random, low: int, high: int) -> dict[str, int]:
    """Even on a log scale. One shape in five has odd sizes, which turn hinted variants away."""
    step = 1 if rng.random() < 0.2 else 8
    drawn = (math.exp(rng.uniform(math.log(low), math.log(high))) for _ in "mnk")
    return {name: round(size / step) * step for name, size in zip("mnk", drawn, strict=True)}


def prepare(root: Path, seed: int, count: int) -> None:
    scaffold.init(str(root), empty=True)
    shutil.copytree(LIBRARY / "kernels", root / "kernels", dirs_exist_ok=True)
    config, rng = yaml.safe_load((LIBRARY / CONFIG).read_text()), random.Random(seed)
    for name, implementation in config["implementations"].items():
        implementation["shapes"] = [random_shape(rng, *RANGES[name]) for _ in range(count)]
        del implementation["spread"]
    config["implementations"]["tiled"]["types"] = {"T": "bfloat16"}
    (root / CONFIG).write_text(yaml.safe_dump(config, sort_keys=False))


def read_records(root: Path) -> list[Record]:
    paths = sorted(root.glob("configs/tuned/matmul/*.jsonl"))
    return [parse_record(str(path), path.read_bytes()) for path in paths]


def judge(truth: Record) -> None:
    surroundings = Surroundings(lambda path: True, lambda name: find_backend(name).traits)
    spec = read_config("matmul", CONFIG, (LIBRARY / CONFIG).read_bytes(), surroundings)
    targets = [truth.device.architecture]
    candidates = describe(expand(spec, targets, is_for_elsewhere=True), {})
    tables = Lineup(spec, candidates, read_records(LIBRARY)).tables()
    trees = {
        flavor_text(t["types"], {}): t["tree"] for t in tables if t["device"] == truth.device.name
    }
    tuned, untuned = [], []
    for flavor, shape in truth.winners:
        field = [candidate for candidate in candidates if candidate.flavor == flavor]
        times = {c.id: time for c in field if (time := truth.time(c.id, shape))}
        leaf = walk(trees[flavor], scopes_of(spec.signature, field[0], [shape])[shape])[0]
        chosen = next(name for name in leaf if name in times)
        tuned.append(times[chosen] / min(times.values()))
        untuned.append(next(iter(times.values())) / min(times.values()))
    print(f"{truth.device.name}, {len(tuned)} shapes; time over the best variant's:")
    for label, ratios in (("tuned dispatch", tuned), ("first in the config", untuned)):
        mean = statistics.geometric_mean(ratios)
        print(f"  {label:<20} geometric mean {mean:.3f}, worst {max(ratios):.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["prepare", "judge"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--count", type=int, default=40)
    options = parser.parse_args()
    if options.action == "prepare":
        prepare(options.folder, options.seed, options.count)
    else:
        for record in read_records(options.folder):
            judge(record)


if __name__ == "__main__":
    main()
