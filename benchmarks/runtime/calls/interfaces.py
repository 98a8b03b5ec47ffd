"""The library's matmul through each interface: a repeated shape and a new one, small and large."""

import functools
import importlib
import itertools
import json
import random
import shutil
import sys
import zipfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import kernmill_runtime
from benchmarks.helpers.processes import measure
from kernmill.commands import scaffold
from kernmill.timing.timer import Sampler
from kernmill_runtime.manifest import MANIFEST, format_entry, format_manifest

from . import arrays
from .arrays import Framework
from .c_loops import matmul_sampler
from .rows import Row, Setup, batch_sampler

Shape = tuple[int, int, int]  # m, k and n
Batches = Iterator[Sequence[Any]]

ROUNDS = 9
COMPILING_ROUNDS = 2  # where each new shape is compiled


class Size(NamedTuple):
    name: str
    repeated: Shape
    others: Iterator[Shape]  # each is used by one row only
    calls: int  # in a sample


@functools.cache
def _sizes(device: str) -> list[Size]:
    def size(name: str, repeated: Shape, calls: int, *ranges: Sequence[int]) -> Size:
        shapes: list[Any] = [each for each in itertools.product(*ranges) if each != repeated]
        random.Random(0).shuffle(shapes)
        return Size(name, repeated, iter(shapes), calls)

    if device == "CPU":
        return [
            size("small", (8, 16, 16), 100, range(2, 15), range(4, 29), range(4, 29)),
            size("large", (512, 512, 512), 3, range(448, 576), [512], [512]),
        ]
    return [
        size("small", (1024, 128, 128), 100, range(2, 2048), [128], [128]),
        size("large", (2048, 4096, 4096), 10, range(1792, 2304), [4096], [4096]),
    ]


def _operands(framework: Framework, shape: Shape) -> tuple[Any, Any]:
    return framework.matrix(*shape[:2]), framework.matrix(*shape[1:])


def _batches(framework: Framework, shapes: Sequence[Shape], calls: int) -> Batches:
    for start in range(0, len(shapes), calls):
        yield [_operands(framework, each) for each in shapes[start : start + calls]]


def _check(framework: Framework, function: Any, shape: Shape) -> None:
    """Also makes the first call with this shape."""
    operands = _operands(framework, shape)
    a, b = (framework.to_numpy(each).astype("float32") for each in operands)
    result, wanted = framework.to_numpy(function(*operands))[:8], a[:8] @ b
    assert np.linalg.norm(result - wanted) < 2e-3 * np.linalg.norm(wanted)


def _four_rows(
    setup: Setup,
    interface: str,
    framework: Framework,
    ours: Any,
    sampler: Callable[[Batches], Sampler] | None = None,
    compiles_shapes: bool = False,
) -> list[Row]:
    """`sampler` times batches of operands, if that is not done by calling `ours` on each."""
    sampler = sampler or functools.partial(batch_sampler, ours, wait=framework.wait)
    peer = functools.partial(batch_sampler, framework.matmul, wait=framework.wait)
    rows = []
    for size in _sizes(setup.device):
        for function in (ours, framework.matmul):
            _check(framework, function, size.repeated)
        same = itertools.repeat([_operands(framework, size.repeated)] * size.calls)
        label = f"{size.name}, repeated shape"
        rows.append(Row(interface, label, sampler(same), framework.name, peer(same), 3 * ROUNDS))
        calls, rounds = (1, COMPILING_ROUNDS) if compiles_shapes else (size.calls, ROUNDS)
        shapes = list(itertools.islice(size.others, calls * rounds))
        own, others = (_batches(framework, shapes, calls) for _ in range(2))
        label = f"{size.name}, new shape"
        rows.append(Row(interface, label, sampler(own), framework.name, peer(others), rounds))
    return rows


def _matmul(setup: Setup) -> kernmill_runtime.Kernel:
    return kernmill_runtime.load(setup.library_bundle()).matmul


def through_numpy(setup: Setup) -> list[Row]:
    return _four_rows(setup, "NumPy", arrays.of_numpy(setup), _matmul(setup))


def through_cupy(setup: Setup) -> list[Row]:
    return _four_rows(setup, "CuPy", arrays.of_cupy(setup), _matmul(setup))


def through_torch(setup: Setup) -> list[Row]:
    matmul, framework = _matmul(setup), arrays.of_torch(setup)
    direct = _four_rows(setup, "torch", framework, matmul)
    return direct + _four_rows(setup, "torch_op", framework, matmul.torch_op())


def through_torch_compile(setup: Setup) -> list[Row]:
    lib, framework = kernmill_runtime.load(setup.library_bundle()), arrays.of_torch(setup)
    torch = arrays.needed("torch")
    # No graph here has a loop of its own, and probing the C++ compiler for vectors takes long.
    arrays.needed("torch._inductor.config").cpp.vec_isa_ok = False
    arrays.needed("torch.fx.experimental._config").use_duck_shape = False  # k may differ from n
    compiled = functools.partial(torch.compile, fullgraph=True, dynamic=True)
    framework = framework._replace(name="compiled matmul", matmul=compiled(lambda a, b: a @ b))
    return _four_rows(setup, "torch.compile", framework, compiled(lambda a, b: lib.matmul(a, b)))


def through_jax(setup: Setup) -> list[Row]:
    matmul, framework = _matmul(setup), arrays.of_jax(setup)
    jit = arrays.needed("jax").jit
    rows = _four_rows(setup, "JAX", framework, matmul, compiles_shapes=True)
    framework = framework._replace(name="jitted matmul", matmul=jit(lambda a, b: a @ b))
    ours = jit(lambda a, b: matmul(a, b))
    return rows + _four_rows(setup, "jax.jit", framework, ours, compiles_shapes=True)


def _package(setup: Setup, command: str) -> Path:
    """Runs `kernmill wheel` or `kernmill clib` on the bundle's matmul alone."""
    bundle, root = setup.library_bundle(), setup.folder / "shipped"
    scaffold.init(str(root), empty=True)
    shutil.copytree(bundle / "matmul", root / "bundle/matmul")
    entry = json.loads((bundle / MANIFEST).read_text())["kernels"]["matmul"]
    manifest = format_manifest({"matmul": format_entry("matmul", entry)})
    (root / "bundle" / MANIFEST).write_bytes(manifest)
    measure([sys.executable, "-m", "kernmill", command, "bundle=bundle"], root)
    return root / "generated"


def _usual_framework(setup: Setup) -> Framework:
    return arrays.of_torch(setup) if setup.is_gpu else arrays.of_numpy(setup)


def through_a_wheel(setup: Setup) -> list[Row]:
    (wheel,) = _package(setup, "wheel").glob("dist/*.whl")
    zipfile.ZipFile(wheel).extractall(setup.folder / "site")
    sys.path.insert(0, str(setup.folder / "site"))
    matmul = importlib.import_module("shipped").matmul
    return _four_rows(setup, "wheel", _usual_framework(setup), matmul)


def through_the_c_library(setup: Setup) -> list[Row]:
    framework = _usual_framework(setup)
    once, sampler = matmul_sampler(setup, _package(setup, "clib") / "clib", framework)
    return _four_rows(setup, "C library", framework, once, sampler)
