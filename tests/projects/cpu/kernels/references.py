import numpy as np


def axpy(x, y, alpha):
    return alpha * x + y


def pad(x, width):
    return np.pad(x, width), x.sum()


def count(up, counts):
    return counts + up
