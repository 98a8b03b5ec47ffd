import numpy as np


def product(a, b, bias=None, activation="none"):
    value = a @ b + (0 if bias is None else bias)
    return {"none": value, "relu": np.maximum(value, 0), "half": value / 2}[activation]


def peer(a, b, bias, activation, batch, b_transposed):
    assert a.ndim == b.ndim == (2 if batch == 1 else 3)
    assert b.flags.c_contiguous != b_transposed
    return product(a, b, bias, activation)
