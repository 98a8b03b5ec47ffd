import concurrent.futures
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

import kernmill_runtime
from calling import write_manifest
from kernmill_runtime import BundleError, KernmillError
from kernmill_runtime.expressions import parse
from kernmill_runtime.signature import Argument, Signature
from support import CHECKOUT

X = np.arange(8, dtype=np.float32)


@pytest.fixture(scope="module")
def bundle(shared_project):
    shared_project.copy_in(CHECKOUT / "tests/projects/cpu")
    shared_project.run()
    return shared_project / "generated/bundle"


@pytest.fixture
def lib(bundle, call_path):
    return kernmill_runtime.load(bundle)


@pytest.fixture
def copy(bundle, tmp_path):
    return shutil.copytree(bundle, tmp_path / "copy")


def aligned(offset):
    memory = np.ones(64, np.float32)
    start = -memory.ctypes.data % 64 // 4 + offset
    return memory[start : start + 8]


def test_ways_to_call(lib):
    out = np.empty_like(X)
    np.testing.assert_array_equal(lib.axpy(X, X), 2 * X)
    np.testing.assert_array_equal(lib["axpy"](y=X, alpha=np.float64(3), x=X, out=None), 4 * X)
    assert lib.axpy(X, X, 2, out=out) is out
    np.testing.assert_array_equal(out, 3 * X)
    assert lib.axpy(X.astype(float), X.astype(float), 0.1)[1] == 1.1
    assert sorted(lib) == dir(lib) == ["axpy", "count", "pad"]


def test_several_outputs_and_derived_sizes(lib):
    padded, total = lib.pad(np.array([1, 2, 3], np.int16), 2)
    assert (padded.tolist(), total.shape, total.dtype, total) == (
        [0, 0, 1, 2, 3, 0, 0],
        (),
        "i8",
        6,
    )
    assert lib.pad(np.array([1], np.int16), 0)[0].tolist() == [1]


def test_updates_change_in_place_also_through_a_view(lib):
    counts = np.zeros(6, np.uint8)
    assert lib.count(True, counts[::2]) is None
    assert counts.tolist() == [1, 0, 1, 0, 1, 0]


def test_any_layout_gives_numpys_result(lib):
    rng = np.random.default_rng(0)
    base = rng.integers(-99, 99, 400).astype(np.float32)
    unaligned = np.frombuffer(b"\0" + base.tobytes(), np.float32, offset=1)
    for _ in range(200):
        size, start = rng.integers(1, 40, 2)
        views = [base[start::step][:size] for step in (1, 3)] + [base[::-1][:size]]
        views += [unaligned[:size], np.broadcast_to(base[start], size)]
        x, y = (views[index] for index in rng.integers(0, len(views), 2))
        out = np.zeros(2 * size, np.float32)[:: rng.integers(1, 3)][:size]
        np.testing.assert_array_equal(lib.axpy(x, y, 2, out=out), 2 * x + y)


def test_guards_pick_the_variant_at_every_call(lib):
    for _ in range(2):
        assert lib.axpy.explain(aligned(0), X).variant.startswith("fast")
        assert lib.axpy(aligned(0), X)[1] == lib.axpy(aligned(1), X)[1] == 2
    explanation = lib.axpy.explain(aligned(1), X)
    assert explanation.variant.startswith("any")
    assert "`aligned(x, alignment)` (alignment=64)" in str(explanation)
    assert "`n % 4 == 0` (n=7)" in str(lib.axpy.explain(aligned(0)[:7], X[:7]))


def test_a_call_that_meets_no_guard_names_them(lib):
    with pytest.raises(ValueError, match=r"loop-\S+: needs `n < 5000` \(n=5000\)"):
        lib.count(True, np.zeros(5000, np.uint8))


def test_empty_arrays(lib):
    assert lib.axpy(X[:0], X[:0]).shape == (0,)
    assert lib.axpy.explain(X[:0], X[:0]).variant is None
    with pytest.raises(ValueError, match="n is 0"):
        lib.pad(np.zeros(0, np.int16), 1)


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda lib: lib.axpy(X), TypeError, "axpy: y is missing"),
        (lambda lib: lib.axpy(X, X, 1, X), TypeError, "outputs go by name"),
        (lambda lib: lib.axpy(X, X, x=X), TypeError, "x is given twice"),
        (lambda lib: lib.axpy(X, X, beta=1), TypeError, "no argument beta"),
        (lambda lib: lib.axpy(X, None), TypeError, "y must be a NumPy, torch or CuPy array"),
        (lambda lib: lib.axpy(X, X, "2"), TypeError, "alpha must be a number"),
        (lambda lib: lib.axpy(X, X, 1e39), ValueError, "alpha is 1e.39, which does not fit"),
        (lambda lib: lib.axpy(X, X.astype(float)), TypeError, "y is float64.*must be float32"),
        (lambda lib: lib.axpy(X.astype(">f4"), X), TypeError, "x is >f4"),
        (lambda lib: lib.axpy(X, X[:7]), ValueError, r"y has shape \(7,\).*n from x"),
        (lambda lib: lib.axpy(X[None], X), ValueError, r"x must be T\[n\]"),
        (lambda lib: lib.axpy(X, X, out=np.empty(9, "f")), ValueError, "out has shape"),
        (lambda lib: lib.axpy(X, X, out=np.broadcast_to(X + 1, 8)), ValueError, "out is read-only"),
        (lambda lib: lib.axpy(X, X + 1, out=X), ValueError, "out is written, but overlaps x"),
        (lambda lib: lib.pad(X.astype("i2"), 1.5), TypeError, "width must be an integer"),
        (lambda lib: lib.pad(X.astype("i2"), 128), ValueError, "does not fit int8"),
        (lambda lib: lib.pad(X.astype("i2"), -1), ValueError, "requires `width >= 0`"),
        (lambda lib: lib.absent, AttributeError, "no kernel absent; it has axpy"),
        (lambda lib: lib["absent"], KeyError, "no kernel absent"),
    ],
)
def test_bad_calls_are_refused(lib, call, kind, message):
    lib.axpy(X, X)  # a cached plan must not let anything through
    with pytest.raises(kind, match=message) as caught:
        call(lib)
    assert isinstance(caught.value, KernmillError)


def test_calls_from_many_threads(lib):
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda alpha: lib.axpy(X, X, alpha)[1], range(2000)))
    assert results == list(range(1, 2001))


def test_a_bundle_needs_no_builder_and_no_compiler(copy):
    script = (
        "import sys, numpy, kernmill_runtime\n"
        f"print(kernmill_runtime.load({str(copy)!r}).axpy(numpy.ones(1), numpy.ones(1)))\n"
        "print({'doit', 'jinja2', 'yaml', 'triton', 'kernmill', 'torch'} & set(sys.modules))"
    )
    environment = {"PATH": "", "PYTHONPATH": ":".join(sys.path)}
    output = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert output == "[2.]\nset()\n"


def test_a_damaged_binary_is_never_loaded(copy):
    (binary,) = copy.glob("count/*.so")
    binary.write_bytes(binary.read_bytes()[:-1] + b"!")
    lib = kernmill_runtime.load(copy)
    with pytest.raises(BundleError, match="is damaged"):
        lib.count(True, np.zeros(1, np.uint8))
    binary.unlink()
    with pytest.raises(BundleError, match="is missing"):
        lib.count(True, np.zeros(1, np.uint8))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text.replace('"path": "', '"path": "../copy/'), "outside the bundle"),
        (lambda text: text.replace('"guards"', '"gourds"'), "entry for axpy is damaged"),
        (lambda text: text.replace('"symbol"', '"cymbal"'), "entry for axpy is damaged"),
        (lambda text: text.replace('["x", "pointer"]', '["z", "pointer"]'), "axpy is damaged"),
        (lambda text: text.replace('["x", "pointer"]', '["x", "int32"]'), "axpy is damaged"),
        (lambda text: text.replace('"input"', '"inlet"'), "axpy is damaged"),
        (lambda text: text.replace('"options": []', '"options": [["o", []]]'), "axpy is damaged"),
        (lambda text: text.replace("kernmill_entry", "other"), "does not fit its binary"),
        (lambda text: text.replace('"path": "', '"path": "/'), "outside the bundle"),
    ],
)
def test_a_wrong_manifest_whose_digests_match(copy, change, message):
    manifest = copy / "manifest.json"
    write_manifest(manifest, json.loads(change(manifest.read_text())))
    with pytest.raises(BundleError, match=message):
        kernmill_runtime.load(copy).axpy(X, X)


def test_a_path_beside_the_bundle_gets_advice(bundle):
    for path in (bundle.parent, bundle / "manifest.json"):
        with pytest.raises(BundleError, match="load takes the folder that a build writes"):
            kernmill_runtime.load(path)


def test_a_size_that_only_an_output_gives_is_asked_for():
    signature = Signature([Argument("out", "output", "float32", (parse("n"),))], {}, ())
    parse.cache_clear()  # as a bundle with many expressions does to the oldest
    with pytest.raises(TypeError, match="pass out=, since no input gives n"):
        signature.bind({}, {})


def test_require_passes_over_weaker_evidence(copy):
    manifest = json.loads((copy / "manifest.json").read_text())
    for kernel in ("axpy", "count"):
        manifest["kernels"][kernel]["variants"][0]["binary"]["evidence"] = "compiled"
    write_manifest(copy / "manifest.json", manifest)
    lib = kernmill_runtime.load(copy, require="device")
    assert lib.axpy.explain(aligned(0), X).variant.startswith("any")
    with pytest.raises(BundleError, match="no variant with the evidence `device`"):
        lib["count"]
