import numpy as np


def layernorm(x, weight, bias, eps):
    out = (x - x.mean(axis=-1, keepdims=True)) / np.sqrt(x.var(axis=-1, keepdims=True) + eps)
    return out * (1 if weight is None else weight) + (0 if bias is None else bias)
