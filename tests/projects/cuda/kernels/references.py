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
