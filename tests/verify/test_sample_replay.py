"""Replaying samples, on a GPU whose memory is the host's and whose kernels are written in NumPy."""

import contextlib
import ctypes
import itertools

import ml_dtypes
import numpy as np
import pytest

from kernmill.errors import ProjectError
from kernmill.execute.action import Job
from kernmill.model.memory_use import MemoryUse
from kernmill.samples.index import SampleUse
from kernmill.samples.sample import Buffer, Launch, Pointer, Sample, Scalar
from kernmill.samples.storage import write_memory, write_sample
from kernmill.verify.action import Verification, VerifyKey, VerifyPaths
from kernmill.verify.samples import verifier
from kernmill.verify.samples.action import Baseline, CapturedBinary, SampleSet
from kernmill.verify.samples.closeness import Comparison
from kernmill.verify.samples.launching import LoadedBinary
from kernmill.verify.samples.resident import ResidentSample
from kernmill_runtime.cuda import Gpu
from kernmill_runtime.dtypes import DTYPES

N = 1000
X = np.random.default_rng(0).normal(size=N).astype(np.float32)
GARBAGE = np.random.default_rng(1).normal(size=N).astype(np.float32)
COPIES = MemoryUse(["x"], ["y"], fraction_bits=23)
UPDATES = MemoryUse(["x", "y"], ["y"], fraction_bits=23)
_numbers = itertools.count()


class HostGpu(Gpu):
    def __init__(self):
        self.driver, self.kernels, self.addresses, self._blocks = self, {}, [], []

    def current(self, address=0):
        return contextlib.nullcontext(self)

    def allocate(self, size):
        self._blocks.append(np.zeros(size, np.uint8))
        return self._blocks[-1].ctypes.data

    def get(self, name, size):
        assert name == "cuMemAlloc_v2"
        return self.allocate(size)

    def call(self, name, *arguments):
        if name.startswith("cuMemcpy"):
            ctypes.memmove(*arguments[:3])

    def launcher(self, binary, launch):
        def run(values, stream):
            x, y, n, scratch = values
            assert (launch.grid, n, scratch) == ((4, 1, 1), N, 0)
            self.addresses.append((x, y))
            floats = (ctypes.c_float * (n + 8)).from_address
            with np.errstate(all="ignore"):
                self.kernels[launch.symbol](*(np.frombuffer(floats(at), "f4") for at in (x, y)))

        return run


@pytest.fixture
def gpu(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(verifier, "open_device", lambda job: ("gpu", device))
    return (device := HostGpu())


def binary(gpu, kernel, use):
    gpu.kernels[symbol := f"kernel{next(_numbers)}"] = kernel
    parameters = [["x", "pointer"], ["y", "pointer"], ["n", "int32"]]
    launch = {"symbol": symbol, "parameters": parameters, "block": ["128"], "scratch": [0]}
    return CapturedBinary(symbol, {}, launch, ["sm_90"], use)


def sample(after, before=GARBAGE, x=X, is_whole=True):
    def buffer(old, new):
        digests = [write_memory(".", each.tobytes()) if is_whole else None for each in (old, new)]
        return Buffer(4 * N, 16, *digests, old is not new)

    arguments = {name: Pointer(at, 0, "fp32", (N,), (1,)) for at, name in enumerate("xy")}
    buffers, launches = (buffer(x, x), buffer(before, after)), (Launch({}, (4, 1, 1), {}),)
    path = f"captures/k/{next(_numbers)}.json"
    write_sample(
        ".", path, Sample("m:k", "", None, buffers, arguments | {"n": Scalar(N)}, launches)
    )
    return SampleUse(path, path, 0)


def replay(
    gpu,
    kernel,
    case,
    use=COPIES,
    ran=None,
    ran_use=None,
    is_general=False,
    reference=("", ""),
    **keys,
):
    """Returns the verdict, or the message of the failure."""
    samples = SampleSet(binary(gpu, kernel, use), [case], is_general)
    key = VerifyKey(Verification("", {}, {}, reference, **keys), samples=samples)
    baselines = {case.path: Baseline(binary(gpu, ran, ran_use or use), b"")} if ran else {}
    job = Job(key, VerifyPaths("k.cubin", baselines=baselines), (), "scratch", lambda *_: None)
    product = verifier.run_samples(job)
    return product.failure.message if product.failure else product.value


def doubling(stop=N, factor=2.0):
    def kernel(x, y):
        y[:stop] = factor * x[:stop]

    return kernel


def test_a_right_kernel_passes_and_the_note_says_against_what(gpu):
    verdict = replay(gpu, doubling(factor=2 + 1e-6), sample(2 * X))
    assert (verdict.evidence, verdict.note) == ("device", "compared with the program's own run")
    assert {address % 32 for pair in gpu.addresses for address in pair} == {16}


def test_a_general_variant_also_gets_misaligned_pointers(gpu):
    replay(gpu, doubling(), sample(2 * X), COPIES._replace(aligned=["y"]), is_general=True)
    assert [(x % 16, y % 16) for x, y in gpu.addresses] == [(0, 0), (4, 0)]


def overruns(x, y):
    y[: N + 2] = np.append(2 * x[:N], [1, 1])


def changes_input(x, y):
    y[:N], x[5] = 2 * x[:N], 0


def reads_past_the_end(x, y):
    y[:N] = 2 * x[:N] + 0 * x[N]


def is_nondeterministic(x, y):
    y[:N] = 2 * x[:N] * (1 + 2e-7 * (next(_numbers) % 2))


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (
            doubling(N - 1),
            "1 of 1,000 elements of y differ from the program's own run, in the last",
        ),
        (doubling(N - 8), "they were never written"),
        (overruns, "the kernel wrote 1 element(s) past the end of y"),
        (doubling(factor=2.002), "the worst is off by 0.1%"),
        (changes_input, "the kernel changed its input x"),
        (reads_past_the_end, "computed from memory outside a tensor"),
        (is_nondeterministic, "two runs on the same inputs differ"),
    ],
)
def test_a_wrong_kernel_fails(gpu, kernel, message):
    assert message in replay(gpu, kernel, sample(2 * X))


def test_sums_with_atomics_may_differ_between_runs(gpu):
    verdict = replay(gpu, is_nondeterministic, sample(2 * X), UPDATES._replace(atomic=["y"]))
    assert verdict.evidence == "device"


def test_what_the_program_left_alone_must_stay(gpu):
    padded = sample(np.append(2 * X[:900], GARBAGE[900:]))
    assert replay(gpu, doubling(900), padded, ran=doubling(900)).evidence == "device"
    assert "elements 900 to 999" in replay(gpu, doubling(), padded, ran=doubling(900))


def test_old_bytes_that_happen_to_be_right_hide_no_dropped_tail(gpu):
    stale = sample(2 * X, before=2 * X)
    assert replay(gpu, doubling(factor=2 + 1e-6), stale, ran=doubling()).evidence == "device"
    assert "8 of 1,000 elements of y were never written" in replay(
        gpu, doubling(N - 8), stale, ran=doubling()
    )


def test_zeros_that_the_caller_has_written_need_not_be_written_again(gpu):
    x = np.append(X[:900], np.zeros(100, "f4"))
    case = sample(2 * x, before=np.zeros(N, "f4"), x=x)
    assert replay(gpu, doubling(900), case, ran=doubling()).evidence == "device"


def test_a_small_update_must_be_right_too(gpu):
    def step(rate):
        return lambda x, y: np.add(y[:N], np.float32(rate) * x[:N], out=y[:N])

    case = sample(GARBAGE + np.float32(1e-3) * X)
    assert replay(gpu, step(1e-3), case, UPDATES).evidence == "device"
    assert "differ from" in replay(gpu, step(1.05e-3), case, UPDATES)


def test_results_that_are_only_rounding_errors_may_differ(gpu):
    def cancelling(factor):
        return lambda x, y: np.subtract(x[:N] * factor / factor, X, out=y[:N])

    case = sample(X * np.float32(3) / np.float32(3) - X)
    assert replay(gpu, cancelling(np.float32(7)), case).evidence == "device"


def test_positions_from_an_atomic_counter_may_come_in_any_order(gpu):
    def reverse(x, y):
        y[:N] = x[:N][::-1]

    use = COPIES._replace(depends_on_order=True)
    assert replay(gpu, reverse, sample(X.copy()), use).evidence == "device"
    assert "differ from" in replay(gpu, doubling(), sample(X.copy()), use)


def test_a_sample_over_the_limit_is_compared_with_the_config_that_ran(gpu):
    case = sample(2 * X, is_whole=False)
    assert "on seeded data" in replay(gpu, doubling(), case, ran=doubling()).note
    assert "never written" in replay(gpu, doubling(N - 1), case, ran=doubling())
    assert replay(gpu, doubling(), case).evidence == "compiled"  # it is the config that ran


def test_a_config_may_be_more_precise_than_the_one_that_ran(gpu):
    case, coarse = sample((2 * X).astype("f2").astype("f4")), COPIES._replace(fraction_bits=10)
    assert "differ from" in replay(gpu, doubling(), case, ran=doubling())
    assert replay(gpu, doubling(), case, ran=doubling(), ran_use=coarse).evidence == "device"


def test_a_tolerance_replaces_the_default(gpu):
    case, loose = sample(2 * X), {"rtol": 0.01, "atol": 0}
    assert replay(gpu, doubling(factor=2.01), case, tolerance=loose).evidence == "device"
    assert "differ from" in replay(gpu, doubling(factor=2.1), case, tolerance=loose)
    scratch = {"y": {"rtol": 0, "atol": np.inf}}
    assert (
        replay(gpu, is_nondeterministic, sample(X.copy()), tolerance=scratch).evidence == "device"
    )


def test_a_reference_finds_what_the_program_itself_computed_wrongly(gpu, tmp_path):
    (tmp_path / "reference.py").write_text(
        "def twice(x, n):\n    return 2 * x[:n]\n"
        "def thrice(x):\n    return {'y': 3 * x}\n"
        "def leaks(x):\n    raise ValueError(x)\n"
    )
    case = sample(2 * X)
    verdict = replay(gpu, doubling(), case, reference=("reference.py", "twice"))
    assert verdict.note.endswith("own run, and with the reference reference.py:twice")
    message = replay(gpu, doubling(), case, reference=("reference.py", "thrice"))
    assert "differ from the reference reference.py:thrice" in message
    with pytest.raises(ProjectError, match=r"reference.py:6: ValueError\n.*\)$") as raised:
        replay(gpu, doubling(), case, reference=("reference.py", "leaks"))
    assert not raised.value.log


def test_a_timed_update_starts_from_the_sample_each_time(gpu):
    seen = []

    def accumulate(x, y):
        seen.append(y[:N].copy())
        y[:N] += x[:N]

    resident = ResidentSample(gpu, gpu.allocate, sample(GARBAGE + X))
    run, restore = resident.calls(LoadedBinary(binary(gpu, accumulate, UPDATES), "k.cubin"), 0)
    for call in (restore, run, restore, run):
        call()
    assert np.array_equal(seen, [GARBAGE, GARBAGE])
    assert gpu.addresses[0][0] % 256 == 16


def attention(rng, dtype, tile, length):
    """Rounds the probabilities of each tile, as flash attention does."""
    q, k, v = rng.normal(size=(3, 256, 64)).astype(dtype).astype("f4")
    top, total, out = np.full((256, 1), -np.inf, "f4"), 0, 0
    for start in range(0, length, tile):
        scores = q @ k[start : min(start + tile, length)].T / 8
        new = np.maximum(top, scores.max(1, keepdims=True))
        weights, scale, top = np.exp(scores - new), np.exp(top - new), new
        total = total * scale + weights.sum(1, keepdims=True)
        out = out * scale + weights.astype(dtype).astype("f4") @ v[start : start + len(scores.T)]
    return out / total


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", ["float32", "float16", "bfloat16", "float8_e4m3fn"])
def test_another_tile_size_passes_and_a_small_error_or_a_dropped_tail_does_not(name, seed):
    dtype, stored = DTYPES[name], np.dtype(getattr(ml_dtypes, name, name))
    computed = stored if dtype.size > 1 else np.dtype("f2")

    def result(tile, length=256, factor=1.0):
        out = attention(np.random.default_rng(seed), computed, tile, length)
        return (factor * 10.0**seed * out).astype(stored)

    def passes(got):
        bits = DTYPES[computed.name].fraction_bits
        everywhere = np.ones(got.shape, bool)
        return not Comparison(dtype, got, result(64), everywhere, None, bits, None).mismatch()

    assert passes(result(16)) and passes(result(256))
    assert not passes(result(16, factor=1.05)) and not passes(result(16, length=255))


def test_masked_scores_do_not_widen_the_tolerance_of_the_others():
    scores = np.where(np.tri(64, dtype=bool), np.resize(X, (64, 64)), np.float32(-1e6))
    got = np.where(scores < -1e5, scores, scores * np.float32(1.05))
    everywhere = np.ones(got.shape, bool)
    assert Comparison(DTYPES["float32"], got, scores, everywhere, None, 23, None).mismatch()
