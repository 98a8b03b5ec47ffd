"""Which calls the extension serves without Python, and where their programs come from."""

import base64
import json
import re
import shutil
import sys

import numpy as np
import pytest

import kernmill_runtime
from kernmill_runtime import ArgumentValueError, BundleError, programs
from kernmill_runtime.entry_text import Span, format_text, parse_lazily
from kernmill_runtime.manifest import format_manifest
from kernmill_runtime.native import extension
from needs import needs_x86
from support import CHECKOUT, run_python

pytestmark = pytest.mark.skipif(not extension, reason="the C extension is not built")


def count_python_calls(kernel):
    """Returns a list, which grows with each call that Python decides."""
    seen, check = [], kernel._check
    kernel._check = lambda *given: seen.append(None) or check(*given)
    return seen


def test_no_shape_needs_python(calls_bundle):
    total = kernmill_runtime.load(calls_bundle).total
    in_python, ones = count_python_calls(total), np.ones(5000, "int32")
    assert all(total(ones[:n]) == n for n in range(1, 5000))
    assert not in_python


@pytest.mark.slow
def test_empty_torch_tensors_need_no_python(calls_bundle, torch):
    affine = kernmill_runtime.load(calls_bundle).affine
    in_python = count_python_calls(affine)
    for shape in [(0, 4), (3, 0), (0, 0)]:
        assert affine(torch.ones(shape)).shape == shape
    assert not in_python
    freed = torch.ones(3, 4)
    freed.untyped_storage().resize_(0)
    with pytest.raises(TypeError, match="x has no memory"):
        affine(freed)


def test_a_first_call_neither_compiles_nor_parses_a_guard(calls_bundle):
    script = """
        import sys, numpy, kernmill_runtime
        from kernmill_runtime.expressions import parse
        total = kernmill_runtime.load(sys.argv[1]).total
        parsed = parse.cache_info().misses
        assert total(numpy.ones(300, "int32")) == 300
        print(parse.cache_info().misses - parsed, "kernmill_runtime.compiler" in sys.modules)
    """
    assert run_python(script, calls_bundle).stdout == "0 False\n"


@pytest.mark.slow
def test_views_need_no_python_unless_they_overlap(project):
    project.copy_in(CHECKOUT / "tests/projects/views")
    project.run()
    lib = project.load()
    in_python = count_python_calls(lib.rows), count_python_calls(lib.product)
    for tokens in range(1, 20):
        memory = np.arange(2 * tokens * 32, dtype="f4").reshape(2, tokens, 4, 8)
        wanted = memory.copy()
        x, y, out, total = np.moveaxis(memory, 2, 0)
        lib.rows(x, y, total, out=out)
        lib.rows(x, y[0, 0], total, out=x)
        wanted[:, :, 2] = wanted[:, :, 0] + wanted[:, :, 1]
        wanted[:, :, 3] += 2 * wanted[:, :, 0]
        wanted[:, :, 0] += wanted[0, 0, 1]
        assert np.array_equal(memory, wanted)
        held = np.full((2, tokens + 1, 2 * tokens), -7, "f4")
        product = lib.product(x % 5, (y % 3).swapaxes(1, 2), out=held[:, :0:-1, ::2])
        assert np.array_equal(product, x % 5 @ (y % 3).swapaxes(1, 2))
        assert (held == -7).sum() == held.size - product.size
    assert in_python == ([], [])
    row = memory.reshape(-1, 32)
    with pytest.raises(ArgumentValueError, match="overlaps"):
        lib.rows(row[:, :8], row[:, 8:16], row[:, 14:22])


@needs_x86
@pytest.mark.skipif(sys.platform != "linux", reason="its binaries are for Linux")
def test_a_released_bundle_is_compiled_at_its_first_call():
    axpy = kernmill_runtime.load(CHECKOUT / "tests/released/bundle-3-merged").axpy
    in_python = count_python_calls(axpy)
    for x in map(np.arange, [1.0, 4.0, 77.0]):
        assert np.array_equal(axpy(x, x, 2), 3 * x)
    assert not in_python


def test_a_program_of_another_version_is_compiled_again(calls_bundle, tmp_path):
    path = shutil.copytree(calls_bundle, tmp_path / "bundle") / "manifest.json"
    entry = json.loads(path.read_text())["kernels"]["total"]
    other = (programs.VERSION + 1).to_bytes(4, "little") + b"\xff" * 400
    entry["programs"] = dict.fromkeys(entry["programs"], base64.b64encode(other).decode())
    path.write_bytes(format_manifest({"total": b'"total": ' + format_text(entry)}))
    total = kernmill_runtime.load(path.parent).total
    in_python = count_python_calls(total)
    assert total(np.ones(9, "int32")) == 9
    assert not in_python


def test_a_damaged_program_is_refused(calls_bundle, tmp_path):
    path = shutil.copytree(calls_bundle, tmp_path / "bundle") / "manifest.json"
    (program,) = json.loads(text := path.read_text())["kernels"]["total"]["programs"].values()
    path.write_text(text.replace(program, f"{program[:40]}////{program[44:]}"))
    with pytest.raises(BundleError, match="does not match its SHA-256"):
        kernmill_runtime.load(path.parent)["total"]


def test_variants_that_are_parsed_on_demand_equal_the_others(calls_bundle):
    for entry in json.loads((calls_bundle / "manifest.json").read_text())["kernels"].values():
        entry["variants"][0]["guards"] += ['"a\tb,\n" != "}"']
        text = format_text(entry)
        parsed = parse_lazily(Span(b"\n%s\t" % text, 1, 1 + len(text)))
        assert json.loads(text) == entry
        assert parsed == entry | {"programs": {k: v.encode() for k, v in entry["programs"].items()}}


def test_python_and_c_agree_on_the_operations():
    from kernmill_runtime.compiler.graph import Op

    header = (CHECKOUT / "runtime/kernmill_runtime/engine/operations.h").read_text()
    listed = re.findall(r"KM_(\w+)", header.partition("enum km_op {")[2].partition("}")[0])
    assert listed == [each.name for each in Op]
