import torch


def with_torch(x, approximate):
    return torch.nn.functional.gelu(x, approximate=approximate)
