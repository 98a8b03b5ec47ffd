"""Formulas on the CPU, untuned, beside NumPy and torch.compile. The tables are Markdown.

NumPy runs the formula's own text, with SciPy's erf. torch.compile gets each shape as a constant.
Every call allocates its results, and torch gets huge pages as NumPy does. Set the threads with
OMP_NUM_THREADS.
"""

import argparse
import os
import statistics
from functools import partial
from typing import Any

os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # torch reads it once

import numpy as np
import scipy.special
import torch

import kernmill
from benchmarks.formula.cases import CASES, ROWS, Case
from benchmarks.helpers.cpu_timing import Call, seconds_on_cpu
from benchmarks.helpers.tables import print_head, print_row
from kernmill_runtime.cpu import cpu

PRODUCTS = ((197, 384, 1152), (512, 512, 512), (1024, 1024, 1024), (16, 4096, 1024))


def in_numpy(case: Case, arrays: dict[str, Any]) -> Call:
    code = compile(case.formula, "the formula", "exec")
    functions = {**vars(np), "erf": scipy.special.erf}

    def call() -> list[Any]:
        exec(code, functions, names := dict(arrays))
        return [names[name] for name in case.outputs]

    return call


def draw(case: Case, m: int, n: int) -> dict[str, Any]:
    rng, declared = np.random.default_rng(0), {**case.inputs, **case.updates}
    arrays = {k: rng.standard_normal((m, n) if "," in v else n, "f") for k, v in declared.items()}
    return {name: np.abs(each) if name == "variance" else each for name, each in arrays.items()}


def agree(case: Case, calls: list[Call], copies: list[list[Any]]) -> None:
    results = []
    for call, arrays in zip(calls, copies, strict=True):
        returned = call()
        listed = returned if isinstance(returned, tuple | list) else [returned]
        results.append([*listed[: len(case.outputs)], *arrays])
    for ours, *others in zip(*results, strict=True):
        slack = 1 if ours.dtype == np.int8 else 1e-3
        assert all(np.allclose(ours, np.asarray(each), 1e-3, slack) for each in others)


def compare(names: list[str]) -> None:
    print_head("Their time over ours", ["formula", "shape", "ours, µs", "NumPy", "torch.compile"])
    ratios: dict[str, list[tuple[float, float]]] = {}
    for name in names:
        case = CASES[name]
        kernel = kernmill.build(case.config(["float32"], {"backend": "c"}))["kernel"]
        for m, n in ROWS:
            torch.compiler.reset()
            own, others = draw(case, m, n), draw(case, m, n)
            tensors = [torch.tensor(each) for each in own.values()]
            compiled = torch.compile(case.in_torch, dynamic=False, fullgraph=True)
            calls: list[Call] = [
                partial(kernel, *own.values()),
                in_numpy(case, others),
                partial(compiled, *tensors),
            ]
            agree(case, calls, [[*own.values()], [*others.values()], tensors])
            ours, *theirs = seconds_on_cpu(calls, 7)
            ratios.setdefault(name, []).append((theirs[0] / ours, theirs[1] / ours))
            print_row(
                [name, f"{m} x {n}", f"{ours * 1e6:,.0f}", *(f"{t / ours:.2f}" for t in theirs)]
            )
    ratios["**all**"] = [pair for pairs in ratios.values() for pair in pairs]
    print_head("Geometric means", ["formula", "NumPy", "torch.compile", "lowest of the latter"])
    for name, pairs in ratios.items():
        means = [statistics.geometric_mean(column) for column in zip(*pairs, strict=True)]
        print_row([name, *(f"{each:.2f}" for each in (*means, min(pair[1] for pair in pairs)))])


def compare_products() -> None:
    library = kernmill.build("configs/matmul.yaml", targets="host")["matmul"]
    inputs = {"a": "float32[m, k]", "b": {"type": "float32[k, n]", "transposable": True}}
    config = {"inputs": inputs, "outputs": {"out": "float32[m, n]"}, "formula": "out = a @ b"}
    kernel = kernmill.build(config | {"implementations": {"main": {"backend": "c"}}})["kernel"]
    print_head(
        "`a @ b`, as a share of the speed of the library's matmul", ["m x k x n", "b", "b.T"]
    )
    for m, k, n in PRODUCTS:
        a, b = (np.random.default_rng(0).standard_normal(shape, "f") for shape in ((m, k), (k, n)))
        shares = []
        for right in (b, np.asfortranarray(b)):
            assert np.allclose(kernel(a, right), a @ b, 1e-3, 1e-2)
            ours, theirs = seconds_on_cpu([partial(f, a, right) for f in (kernel, library)], 7)
            shares.append(f"{theirs / ours:.2f}")
        print_row([f"{m} x {k} x {n}", *shares])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="parts of the formulas' names, or @")
    wanted = parser.parse_args().names
    torch.set_grad_enabled(False)
    print(f"{cpu().model}, {torch.get_num_threads()} threads")
    print(f"NumPy {np.__version__}, torch {torch.__version__}")
    if names := [name for name in CASES if not wanted or any(each in name for each in wanted)]:
        compare(names)
    if not wanted or "@" in wanted:
        compare_products()


if __name__ == "__main__":
    main()
