"""`kernmill.build` called again with nothing changed, beside its first call."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

from kernmill import build
from kernmill.commands import scaffold

SOURCE = """
{{ signature }} {
    #pragma GCC unroll {{ unroll }}
    for (int64_t i = 0; i < n; i++)
        out[i] = factor * x[i];
}
"""
MAPPING = {
    "types": {"T": [np.float32, np.float64]},
    "inputs": {"x": "T[n]", "factor": "T"},
    "outputs": {"out": "T[n]"},
    "reference": lambda x, factor: np.multiply(factor, x),
    "implementations": {"loop": {"backend": "c", "source": SOURCE, "tunables": {"unroll": (1, 4)}}},
}
CONFIGS: dict[str, Any] = {
    "a mapping, 4 variants": MAPPING,
    "a project's config, 4 variants": "configs/scale.yaml",
    "the library's matmul for host": "configs/matmul.yaml",
}


def milliseconds(case: str) -> float:
    started = time.perf_counter()
    build(CONFIGS[case], targets="host")
    return 1000 * (time.perf_counter() - started)


def in_a_new_process(case: str, calls: int, folder: Path) -> list[float]:
    command = [sys.executable, os.path.abspath(__file__), "--case", case, "--rounds", str(calls)]
    # A store for each, so that every first call starts from nothing.
    environment = os.environ | {"KERNMILL_CACHE": str(folder / case)}
    output = subprocess.check_output(command, cwd=folder / "project", env=environment)
    return list(json.loads(output))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=11)
    parser.add_argument("--case", choices=CONFIGS, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.case:
        print(json.dumps([milliseconds(options.case) for _ in range(options.rounds)]))
        return
    print(f"milliseconds without imports; median (and worst) of {options.rounds} repeated calls")
    print(f"{'':32}{'first':>8}{'same process':>16}{'new process':>16}")
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        scaffold.init(str(folder / "project"), empty=False)
        scaffold.add(str(folder / "project"), ["matmul"])
        for case in CONFIGS:
            first, *same = in_a_new_process(case, options.rounds + 1, folder)
            new = [in_a_new_process(case, 1, folder)[0] for _ in range(options.rounds)]
            again = (f"{statistics.median(each):.1f} ({max(each):.1f})" for each in (same, new))
            print(f"{case:32}{first:8.0f}", *(f"{text:>15}" for text in again))


if __name__ == "__main__":
    main()
