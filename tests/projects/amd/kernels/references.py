import numpy as np


def saxpy(a, x, y):
    return a * x + y


def total(x):
    return x.sum(dtype=np.int32)


def matmul(a, b):
    return a @ b.T


def softmax(x):
    powers = np.exp(x - x.max(1, keepdims=True))
    return powers / powers.sum(1, keepdims=True)
