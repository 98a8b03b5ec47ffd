"""The activations, for the peers of matmul and conv2d."""

import torch


def activate(value, activation):
    if activation == "none":
        return value
    if activation == "relu":
        return value.relu_()
    return torch.nn.functional.gelu(value, approximate="none" if activation == "gelu" else "tanh")
