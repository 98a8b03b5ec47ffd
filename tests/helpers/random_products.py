"""Random calls of the library's matmul and conv2d. Their data are small whole numbers, so every
order of summation gives the same result. Run as a script, since threads are chosen at the start."""

import itertools
import math
import sys

import numpy as np

import kernmill_runtime
from random_views import assert_gaps_are_untouched, repeated, scattered

# Past each limit of a block or a chunk, and deep enough to be cut along the depth.
EDGES = [
    (2017, 70, 3), (13, 4200, 9), (100, 4200, 2), (1, 4200, 19), (97, 300, 1100), (7, 9, 9000),
    (40, 3, 8300), (1, 70, 9000), (20, 2100, 300), (3, 4, 0), (0, 4, 3), (9, 1, 5000),
    (1, 1, 37), (1, 70, 9), (70, 1, 9), (15, 4200, 520), (41, 270, 300), (300, 50, 140),
]  # fmt: skip


def _draw(rng, shape, dtype):
    low, high = (-128, 128) if dtype == "int8" else (-8, 9)
    # At any offset from an alignment, since some paths look at that.
    offset = rng.integers(16)
    return rng.integers(low, high, offset + np.prod(shape)).astype(dtype)[offset:].reshape(shape)


def _operand(rng, batch, rows, columns, dtype, is_transposed):
    if is_transposed:
        return _draw(rng, (*batch, columns, rows), dtype).swapaxes(-1, -2)
    return _draw(rng, (*batch, rows, columns), dtype)


def _finish(total, bias, activation):
    total = total if bias is None else total + bias
    return np.maximum(total, 0) if activation == "relu" else total


def check_matmul(matmul, dtype):
    rng, layouts = np.random.default_rng(0), list(itertools.product([False, True], repeat=2))
    sizes = np.exp(rng.uniform(0, np.log(300), (240, 3))).astype(int)
    calls = [*itertools.product(EDGES, layouts), *zip(sizes, itertools.cycle(layouts))]
    for (m, n, k), (a_transposed, b_transposed) in calls:
        batch = [(), (), (3,)][rng.integers(3)]
        a = _operand(rng, batch, m, k, dtype, a_transposed)
        b = _operand(rng, batch, k, n, dtype, b_transposed)
        bias = _draw(rng, (n,), dtype.replace("int8", "int32")) if rng.random() < 0.5 else None
        activation = str(rng.choice(["none", "relu"]))
        wanted = _finish(a.astype(float) @ b.astype(float), bias, activation)
        call = batch, m, n, k, a_transposed, b_transposed, bias is None, activation
        assert np.array_equal(matmul(a, b, bias, activation=activation), wanted), call


def _check_on_views(matmul, counted, rng, dtype, a_shape, b_shape):
    a, b = (_operand_view(rng, shape, dtype) for shape in (a_shape, b_shape))
    try:
        total = np.asarray(a.astype(float) @ b.astype(float))
    except ValueError:
        with np.testing.assert_raises_regex(ValueError, "matmul"):
            matmul(a, b)
        return
    out_dtype = dtype.replace("int8", "int32")
    bias = _draw(rng, b.shape[-1:], out_dtype) if b.ndim > 1 and rng.random() < 0.3 else None
    activation = str(rng.choice(["none", "relu"]))
    wanted = _finish(total, bias, activation)
    call = a.shape, a.strides, b.shape, b.strides, bias is None, activation
    for kernel in (matmul, counted):
        assert np.array_equal(kernel(a, b, bias, activation=activation), wanted), call
        out = scattered(rng, np.full(total.shape, 77, out_dtype))
        kernel(a, b, bias, activation=activation, out=out)
        assert np.array_equal(out, wanted), (*call, out.strides)
        assert_gaps_are_untouched(out)
    assert counted.counters().copied == 0, call


def _operand_view(rng, shape, dtype):
    values = _draw(rng, (math.prod(shape),), dtype).reshape(shape)
    if len(shape) == 1 and rng.integers(2):
        return scattered(rng, values[:, None])[:, 0]  # a column of a matrix
    if len(shape) > 1 and rng.random() < 0.1:
        return repeated(rng, scattered(rng, values))
    return values if rng.random() < 0.2 else scattered(rng, values, rng.random() < 0.4)


def check_matmul_on_views(matmul, counted, dtype):
    """All that np.matmul takes or refuses. `counted` is the same kernel with counters."""
    rng = np.random.default_rng(1)
    for m, n, k in EDGES * 3:
        a_batch, b_batch = [((), ()), ((), ()), ((2,), ()), ((), (2,))][rng.integers(4)]
        _check_on_views(matmul, counted, rng, dtype, (*a_batch, m, k), (*b_batch, k, n))
    for _ in range(400):
        batch = rng.choice([0, 1, 2, 3, 7], rng.integers(4), p=[0.02, 0.18, 0.3, 0.3, 0.2])
        m, n, k = np.exp(rng.uniform(0, np.log(300 / (1 + len(batch))), 3)).astype(int)
        shapes = []
        for matrix in ((m, k), (k, n)):
            own = np.where(rng.random(len(batch)) < 0.3, 1, batch)[rng.choice([0, 0, 1, 3]) :]
            shape = [k] if rng.random() < 0.15 else [*own, *matrix]
            if rng.random() < 0.05:
                shape[rng.integers(len(shape))] += 1
            shapes.append(() if rng.random() < 0.01 else tuple(map(int, shape)))
        _check_on_views(matmul, counted, rng, dtype, *shapes)


def _convolve(x, weight, strides, paddings, dilations, groups):
    padded = np.pad(x, [(0, 0), *((p, p) for p in paddings), (0, 0)])
    spans = [d * (taps - 1) + 1 for d, taps in zip(dilations, weight.shape[1:3], strict=True)]
    if spans[0] > padded.shape[1] or spans[1] > padded.shape[2]:
        return None
    windows = np.lib.stride_tricks.sliding_window_view(padded, spans, axis=(1, 2))
    windows = windows[:, :: strides[0], :: strides[1], :, :: dilations[0], :: dilations[1]]
    grouped = windows.reshape(*windows.shape[:3], groups, -1, *windows.shape[4:])
    filters = weight.reshape(groups, -1, *weight.shape[1:])
    total = np.einsum("bhwgcrs,gkrsc->bhwgk", grouped, filters, optimize=True)
    return total.reshape(*total.shape[:3], -1)


def check_conv2d(conv2d):
    rng, checked = np.random.default_rng(0), 0

    def pick(*values):
        return int(rng.choice(values))

    while checked < 250:
        groups = pick(1, 1, 1, 2, 3, 37, 150)
        channels = pick(1, 3, 8, 17, 64, 200) if groups < 5 else pick(1, 1, 2, 3, 4, 8)
        filters = pick(1, 5, 16, 70, 130) if groups < 5 else pick(channels, channels, 1, 2, 5)
        size = pick(1, 2), pick(1, 4, 9), pick(1, 5, 14, 23)
        x = _draw(rng, (*size, groups * channels), "float32")
        taps = pick(1, 1, 2, 3), pick(1, 1, 3, 7)
        weight = _draw(rng, (groups * filters, *taps, channels), "float32")
        choices = {"stride": (1, 1, 2, 3), "padding": (0, 0, 1, 3), "dilation": (1, 1, 2)}
        pairs = {name: (pick(*values), pick(*values)) for name, values in choices.items()}
        if (total := _convolve(x, weight, *pairs.values(), groups)) is None:
            continue
        scalars = {name: down for name, (down, _) in pairs.items()}
        scalars |= {f"{name}_w": pair[1] for name, pair in pairs.items() if pair[0] != pair[1]}
        bias = _draw(rng, (len(weight),), "float32") if rng.random() < 0.5 else None
        activation = str(rng.choice(["none", "relu"]))
        got = conv2d(x, weight, bias, groups=groups, activation=activation, **scalars)
        call = x.shape, weight.shape, groups, scalars
        assert np.array_equal(got, _finish(total, bias, activation)), call
        checked += 1


if __name__ == "__main__":
    lib, counted = (kernmill_runtime.load(sys.argv[1], counters=on) for on in (False, True))
    if "conv2d" in list(lib):
        check_conv2d(lib.conv2d)
    for layout, dtype in itertools.product(sys.argv[2].split(","), sys.argv[3:]):
        if layout == "views":
            check_matmul_on_views(lib.matmul, counted.matmul, dtype)
        else:
            check_matmul(lib.matmul, dtype)
