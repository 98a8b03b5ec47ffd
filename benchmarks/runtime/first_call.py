"""From `import kernmill_runtime` to the first result, in fresh processes."""

import argparse
import compileall
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import kernmill_runtime
from benchmarks.helpers.tiny_kernels import build_bundle
from kernmill_runtime.manifest import format_entry, format_manifest

ON_THE_CPU = 'import numpy; x = numpy.ones(1024, "float32"); wait = int'
ON_A_GPU = 'import torch; x = torch.ones(1024, device="cuda"); wait = torch.cuda.synchronize'
SCRIPT = """\
import sys, time
{setup}
wait()
start = time.perf_counter()
import kernmill_runtime
imported = time.perf_counter()
out = kernmill_runtime.load(sys.argv[1]).add(x, x)
wait()
print(imported - start, time.perf_counter() - imported)
assert out[-1] == 2
"""


def widened(bundle: Path, count: int, first_tile: int) -> Path:
    """A copy with so many variants. With tiles longer than the call, only the last one fits."""
    copy = Path(shutil.copytree(bundle, bundle.with_name(f"wide-{first_tile}")))
    entry = json.loads((copy / "manifest.json").read_text())["kernels"]["add"]
    first, added = entry["variants"][0], []
    for number in range(count - len(entry["variants"])):
        guards = ["n % tile == 0", *first["guards"]]
        constants = first["constants"] | {"tile": first_tile + number}
        added.append(first | {"id": f"v{number}", "guards": guards, "constants": constants})
    entry["variants"][:0] = added
    (copy / "manifest.json").write_bytes(format_manifest({"add": format_entry("add", entry)}))
    return copy


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpu", metavar="TARGET", help="such as sm_90")
    parser.add_argument("--runs", type=int, default=11)
    options = parser.parse_args()
    compileall.compile_dir(os.path.dirname(kernmill_runtime.__file__), quiet=1)  # as pip does
    script = SCRIPT.format(setup=ON_A_GPU if options.gpu else ON_THE_CPU)
    with tempfile.TemporaryDirectory() as folder:
        bundle = build_bundle(Path(folder, "project"), options.gpu or "host")
        bundles = {
            "one variant": bundle,
            "1,000 variants, the first fits": widened(bundle, 1000, 1),
            "1,000 variants, the last fits": widened(bundle, 1000, 2000),
        }
        for label, path in bundles.items():
            command = [sys.executable, "-c", script, str(path)]
            runs = [subprocess.check_output(command).split() for _ in range(options.runs)]
            importing, calling = (
                statistics.median(map(float, each)) * 1e3 for each in zip(*runs, strict=True)
            )
            print(f"{label:<32} {importing:.1f} ms to import, then {calling:.1f} ms")


if __name__ == "__main__":
    main()
