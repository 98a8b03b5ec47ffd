import numpy as np


def softmax(x):
    powers = np.exp(x - x.max(1)[:, None])
    return powers / powers.sum(1)[:, None]


def shift(amount, twice, x):
    return x + amount + amount if twice else x + amount


def copy(x):
    return x
