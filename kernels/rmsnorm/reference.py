import numpy as np


def rmsnorm(x, weight, eps):
    out = x / np.sqrt(np.mean(x * x, axis=-1, keepdims=True) + eps)
    return out if weight is None else out * weight
