import numpy as np


def affine(x, scale, bias, activation, negate):
    value = x * scale + 3.5 + (0 if bias is None else bias)
    value = np.maximum(value, 0) if activation == "Relu" else value
    return (-value if negate else value) * 4 + 0.25


def filter(x, weights, gain, cycles):
    return np.correlate(x, weights) * gain + 3 + len(weights)


def center(x):
    return (x & 255) - (x & 255).max()
