"""Drives every path of the C extension from several threads, and checks that nothing is kept.

Usage: stress.py BUNDLE ROUNDS, with a bundle of projects/calls and projects/views.
"""

import concurrent.futures
import contextlib
import gc
import random
import sys
import tracemalloc

import ml_dtypes
import numpy as np

import kernmill_runtime
from kernmill_runtime.native import extension

X, OUT, BIAS = np.ones((2, 3), "f4"), np.ones((2, 3), "f4"), np.ones(3, "f4")
NARROW, COUNTS = np.ones(3, ml_dtypes.bfloat16), np.ones(4000, "i4")
SCALE, WORD = float("1.5"), "".join(["re", "lu"])
ODDITIES = [None, "x", 2**70, -1, 1e300, np.float32(2), np.uint64(9), X, X.T, BIAS, OUT, [], ...]
WATCHED = (
    X,
    OUT,
    BIAS,
    NARROW,
    COUNTS,
    SCALE,
    WORD,
    X.dtype,
    np.empty,
    np.ndarray,
    *ODDITIES[2:5:2],
)
CALLS_IN_A_TURN = 20_000


def call_with_views(lib, rng, memory):
    """New shapes of several ranks: interleaved, broadcast, reversed and transposed."""
    m, k, n = (rng.randrange(1, 9) for _ in range(3))
    held = memory[rng.choice([0, slice(2), slice(None, None, -2)]), : rng.randrange(1, 6), :m]
    a, b = held[..., :k], memory[0, 0, :n, 8 : 8 + k].T
    out = rng.choice([None, held[..., 16 : 16 + 2 * n : 2]])
    assert lib.product(a, b, out=out).flat[0] == k
    assert lib.product(a, b[:, 0]).shape == a.shape[:-1]
    rows = memory[1, rng.randrange(6), :m]
    if rng.random() < 0.5:
        assert lib.rows(rows[:, :n], rows[0, 8 : 8 + n], rows[:, 24 : 24 + n])[0, 0] == 2


def turn(lib, seed):
    rng = random.Random(seed)
    out, memory = OUT.copy(), np.ones((3, 6, 40, 32), "f4")
    for _ in range(CALLS_IN_A_TURN // 7):
        assert lib.affine(X, SCALE, BIAS, out=out, activation=WORD)[0, 0] == 2.5
        assert lib.affine(x=X)[0, 0] == 1
        assert len(lib.shift(rng.random(), NARROW)) == 2
        length = rng.randrange(1, 4000 if rng.random() < 0.15 else 20)
        assert lib.total(COUNTS[:length]) == length
        call_with_views(lib, rng, memory)
        if rng.random() < 0.9:
            lib.await_flag(rng.randrange(2), np.zeros(2, "i4"))
            continue
        names = rng.sample(["x", "scale", "bias", "activation", "other"], rng.randrange(3))
        with contextlib.suppress(kernmill_runtime.KernmillError):
            positional = [X, *rng.choices(ODDITIES, k=rng.randrange(4))]
            lib.affine(*positional, **{name: rng.choice(ODDITIES) for name in names})


def one_round(bundle, number):
    """Its kernels end with it, and so must all that they held."""
    lib = kernmill_runtime.load(bundle)
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        list(pool.map(turn, [lib] * 2, (2 * number, 2 * number + 1)))
    lib.doubled(BIAS, BIAS)


def measure():
    gc.collect()
    sys._clear_type_cache()  # each of its 4,096 slots holds None until it is first used
    return [sys.getrefcount(each) for each in WATCHED], sys.getrefcount(None)


def main(bundle, rounds):
    one_round(bundle, 0)
    counts, nones = measure()
    for number in range(1, rounds - 1):
        one_round(bundle, number)
    tracemalloc.start()
    one_round(bundle, 0)
    later, later_nones = measure()
    kept = tracemalloc.get_traced_memory()[0]
    assert later == counts, (counts, later)
    assert abs(later_nones - nones) < 500, (nones, later_nones)
    assert kept < 50_000, kept
    print(f"{extension.__file__}: {2 * rounds * CALLS_IN_A_TURN:,} calls; {kept:,} bytes kept")
    print(f"None has {later_nones - nones} more references")


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
