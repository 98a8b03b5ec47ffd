"""Random views whose rows are contiguous, for the tests of the library's CPU kernels."""

import numpy as np


def _gap_value(dtype):
    return np.nan if dtype.kind == "f" else 99


def scattered(rng, values, is_transposed=False):
    """A view with these values, whose other axes are padded, stepped, reversed and permuted."""
    if values.ndim == 0:
        return values.copy()
    if is_transposed and values.ndim > 1:
        return scattered(rng, values.swapaxes(-1, -2)).swapaxes(-1, -2)
    others = values.ndim - 1
    steps = [*rng.choice([1, 1, 1, 1, -1, 2], others), 1]
    margins = rng.choice([0, 0, 1, 3], values.ndim)
    order = [*(rng.permutation(others) if rng.integers(2) else range(others)), others]
    lengths = np.abs(steps) * values.shape + margins
    memory = np.full(lengths[order], _gap_value(values.dtype), values.dtype)
    view = memory.transpose(np.argsort(order))[tuple(slice(each, None) for each in margins)]
    view = view[tuple(slice(None, None, step) for step in steps)]
    view[...] = values
    return view


def assert_gaps_are_untouched(view):
    """Overwrites the view, which `scattered` made."""
    view[...] = gap = _gap_value(view.dtype)
    if view.base is not None:
        assert np.array_equal(view.base, np.full_like(view.base, gap), equal_nan=True)


def repeated(rng, view):
    """The view with a stride of 0 along one of its axes, which is not the last."""
    first = np.split(view, [1], axis=rng.integers(view.ndim - 1))[0]
    return np.broadcast_to(first, view.shape)
