import numpy as np


def total(x):
    return x.sum(keepdims=True)


def saxpy(alpha, x, y):
    return alpha * x + y


def reverse(x):
    return x[:, ::-1]


def copy(x):
    return x


def doubled(x):
    return 2 * x


def transpose(x):
    return x.T


def fill(value, like):
    return np.full(like.shape, value)


def matmul(a, b):
    return a @ b


def product(a, b, bias=None, activation="none"):
    value = a @ b + (0 if bias is None else bias)
    return {"none": value, "relu": np.maximum(value, 0), "half": value / 2}[activation]


def patches(x, size, stride, padding):
    padded = np.pad(x, [(0, 0), (padding, padding), (padding, padding), (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (size, size), (1, 2))
    return windows[:, ::stride, ::stride].transpose(4, 5, 0, 1, 2, 3)


def centred(x):
    return len(x) * x - x.sum()
