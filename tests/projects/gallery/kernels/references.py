import numpy as np


def axpy(alpha, x, y):
    return alpha * x + y


def matmul(a, b):
    return a @ b


def total(x):
    return x.sum()


def softmax(x):
    powers = np.exp(x - x.max(axis=1, keepdims=True))
    return powers / powers.sum(axis=1, keepdims=True)


def rmsnorm(x, eps):
    return x / np.sqrt((x * x).mean(axis=1, keepdims=True) + eps)


def rowmax(x):
    return x.max(axis=1)


def average(x, y):
    return (x.astype(np.int64) + y) // 2


def subtract(x, y):
    return x - y


def gather(table, index):
    return table[index]


def negate(x):
    return -x


def variance(x):
    return x.var(axis=1)


def is_sorted(x):
    return (x[1:] >= x[:-1]).all()


def narrow(x):
    return x


def axpby(x, alpha, beta, y):
    return alpha * x + beta * y


def weighted_sum(x, weights):
    return x @ weights


def row_heads(table, index):
    return table[index, 0]
