"""Formulas in bfloat16 on an H100, untuned, beside torch.compile. The tables are Markdown.

torch.compile gets each shape as a constant. Times are the device's, and inputs come from memory.
"""

import argparse
from typing import Any

import torch

import kernmill
import kernmill_runtime
from benchmarks.formula.cases import CASES, ON_A_GPU, Case
from benchmarks.helpers.gpu_timing import check, input_sets, seconds_on_gpu
from benchmarks.helpers.tables import RatioTable

TRITON = {"backend": "triton", "targets": "sm_90"}
PRODUCTS = ((4096, 4096, 4096), (8191, 1024, 3072), (512, 8192, 1024))


def draw(case: Case, m: int, n: int) -> list[Any]:
    tensors = []
    for name, declared in {**case.inputs, **case.updates}.items():
        dtype = torch.bfloat16 if declared.startswith("T") else torch.float32
        tensor = torch.randn((m, n) if "," in declared else n, dtype=dtype, device="cuda")
        tensors.append(tensor.abs() if name == "variance" else tensor)
    return tensors


def results(case: Case, call: Any, arguments: list[Any]) -> list[Any]:
    returned = call(*(copies := [each.clone() for each in arguments]))
    listed = returned if isinstance(returned, tuple) else [returned]
    return [*listed[: len(case.outputs)], *copies[len(case.inputs) :]]


def compare(names: list[str]) -> None:
    table = RatioTable("Formulas", "formula", "shape", "ours, µs", "torch.compile, µs")
    for name in names:
        case = CASES[name]
        kernel = kernmill.build(case.config(["bfloat16"], TRITON), require="device")["kernel"]
        for m, n in ON_A_GPU:
            torch.compiler.reset()
            compiled = torch.compile(case.in_torch, dynamic=False, fullgraph=True)
            sets = input_sets(lambda: draw(case, m, n))  # noqa: B023
            both = (results(case, call, list(sets[0])) for call in (kernel, compiled))
            for got, wanted in zip(*both, strict=True):
                check(got, wanted, 1e-2)
            ours, theirs = seconds_on_gpu([kernel, compiled], sets)
            times = (f"{each * 1e6:,.1f}" for each in (ours, theirs))
            table.add(name, f"{m} x {n}", *times, ratio=theirs / ours)
    table.close()


def compare_products(bundle: str) -> None:
    library = kernmill_runtime.load(bundle)["matmul"]
    inputs, outputs = {"a": "bfloat16[m, k]", "b": "bfloat16[k, n]"}, {"out": "bfloat16[m, n]"}
    config = {"inputs": inputs, "outputs": outputs, "formula": "out = a @ b"}
    kernel = kernmill.build(config | {"implementations": {"main": TRITON}})["kernel"]
    table = RatioTable("`a @ b` beside the library's matmul", "m x k x n")
    for m, k, n in PRODUCTS:
        a, b = (torch.randn(s, dtype=torch.bfloat16, device="cuda") for s in ((m, k), (k, n)))
        check(kernel(a, b), a.float() @ b.float(), 1e-2)
        ours, theirs = seconds_on_gpu([kernel, library], [(a, b)])
        table.add(f"{m} x {k} x {n}", ratio=theirs / ours)
    table.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="parts of the formulas' names, or @")
    parser.add_argument("--bundle", default="generated/bundle", help="the library's")
    options = parser.parse_args()
    wanted = options.names
    torch.set_grad_enabled(False)
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}")
    if names := [name for name in CASES if not wanted or any(each in name for each in wanted)]:
        compare(names)
    if not wanted or "@" in wanted:
        compare_products(options.bundle)


if __name__ == "__main__":
    main()
