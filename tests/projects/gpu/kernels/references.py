import numpy as np


def softmax(x):
    powers = np.exp(x - x.max(1)[:, None])
    return powers / powers.sum(1)[:, None]


def shift(amount, twice, x):
    return x + amount + amount if twice else x + amount


def copy(x):
    return x


def affine(x, scale, bias, activation):
    value = scale * x + (0 if bias is None else bias)
    return np.maximum(value, 0) if activation == "relu" else value


def total(x):
    return x.sum(dtype=np.int64)


def fill(value, n):
    return np.full(n, value)


def product(a, b, bias=None, activation="none"):
    value = a @ b + (0 if bias is None else bias)
    return {"none": value, "relu": np.maximum(value, 0), "half": value / 2}[activation]
