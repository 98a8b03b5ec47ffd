import math

import numpy as np


def gelu(x, approximate):
    if approximate == "tanh":
        return x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    scaled = (x / -math.sqrt(2)).ravel().tolist()
    return x / 2 * np.fromiter(map(math.erfc, scaled), float, x.size).reshape(x.shape)
