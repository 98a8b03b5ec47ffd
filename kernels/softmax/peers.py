import torch


def with_torch(x):
    return torch.softmax(x, -1)
