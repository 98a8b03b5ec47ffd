"""The bias and the activations, for the references of matmul and conv2d."""

import math

import numpy as np


def finish(value, bias, activation):
    if bias is not None:
        value = value + bias
    if activation == "relu":
        return np.maximum(value, 0)
    if activation == "gelu":
        scaled = (value / -math.sqrt(2)).ravel().tolist()
        return value / 2 * np.fromiter(map(math.erfc, scaled), float).reshape(value.shape)
    if activation == "gelu_tanh":
        angle = math.sqrt(2 / math.pi) * value * (1 + 0.044715 * value * value)
        return value / (1 + np.exp(-2 * angle))  # 1 + tanh would cancel in the left tail
    return value
