"""What a call costs through each interface, beside its peer. The tables are Markdown.

Each group of rows has its own process. All import and compile at once, and are then timed in turn.
"""

import argparse
import contextlib
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

import kernmill_runtime
from kernmill_runtime import KernmillError
from kernmill_runtime.cpu import cpu
from kernmill_runtime.cuda import gpu
from kernmill_runtime.device import BareTensor, Device
from kernmill_runtime.native import extension

from . import interfaces, patterns
from .rows import Setup
from .workers import Group, start_worker

BOTH = ("CPU", "GPU")
GROUPS: dict[str, tuple[Group, Sequence[str]]] = {
    "numpy": (interfaces.through_numpy, ["CPU"]),
    "torch": (interfaces.through_torch, BOTH),
    "compile": (interfaces.through_torch_compile, BOTH),
    "cupy": (interfaces.through_cupy, ["GPU"]),
    "jax": (interfaces.through_jax, BOTH),
    "wheel": (interfaces.through_a_wheel, BOTH),
    "clib": (interfaces.through_the_c_library, BOTH),
    "tiny-numpy": (patterns.tiny_kernels_with_numpy, ["CPU"]),
    "tiny-torch": (patterns.tiny_kernels_with_torch, BOTH),
    "views": (patterns.views, BOTH),
}
HEADER = "| interface | call | µs | peer | µs | ratio |\n|---|---|--:|---|--:|--:|"


def _bundle_for(device: Device, bundles: Sequence[Path]) -> Path | None:
    """The first whose matmul runs on the device."""
    dtype = "float32" if device.is_host else "float16"
    a = BareTensor(1 << 20, dtype, (64, 64), device)
    for bundle in bundles:
        with contextlib.suppress(KernmillError):
            kernmill_runtime.load(bundle).matmul.explain(a, a)
            return bundle.resolve()
    return None


def _devices(wanted: Sequence[str]) -> dict[str, Device]:
    devices: dict[str, Device] = {"CPU": cpu()} if "CPU" in wanted else {}
    try:
        devices |= {"GPU": gpu(0)} if "GPU" in wanted else {}
    except KernmillError as error:
        print(f"GPU skipped: {error}")
    return devices


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--bundle",
        action="append",
        type=Path,
        help="a built library, by default generated/bundle; may be given once for each device",
    )
    parser.add_argument("--groups", nargs="+", choices=GROUPS, default=list(GROUPS))
    parser.add_argument("--devices", nargs="+", choices=BOTH, default=BOTH)
    options = parser.parse_args()
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")  # its pool would start meanwhile
    devices, failures = _devices(options.devices), 0
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        workers = {}
        for label, device in devices.items():
            bundle = _bundle_for(device, options.bundle or [Path("generated/bundle")])
            for name in (each for each in options.groups if label in GROUPS[each][1]):
                setup = Setup(label, bundle, Path(folder, f"{label}-{name}"))
                process, workers[label, name] = start_worker(GROUPS[name][0], setup)
                stack.callback(process.join)
                stack.callback(workers[label, name].close)
        for worker in workers.values():
            worker.recv()
        for label, device in devices.items():
            path = "the C extension" if extension else "ctypes"
            print(f"\n{device.description}, through {path}\n\n{HEADER}", flush=True)
            notes = []
            for name in (name for own, name in workers if own == label):
                workers[label, name].send("your turn")
                lines, note, has_failed = workers[label, name].recv()
                print("".join(f"| {' | '.join(line)} |\n" for line in lines), end="", flush=True)
                notes += [f"\n{name} {note}"] if note else []
                failures += has_failed
            print("".join(notes))
    if failures:
        raise SystemExit(f"{failures} of the groups failed")


if __name__ == "__main__":
    main()
