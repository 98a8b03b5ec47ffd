import numpy as np


def affine(x, scale, bias, activation):
    value = scale * x + (0 if bias is None else bias)
    return np.maximum(value, 0) if activation == "relu" else value


def total(x):
    return x.sum(dtype=np.int64)


def doubled(x, y):
    return 2 * x + y


def shift(amount, x):
    return x + amount, amount


def await_flag(patience, flags):
    flags[0] = 2 if patience > 10 else 1
    return flags
