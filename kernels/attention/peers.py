import math

import torch


def with_torch(q, k, v, scale, causal):
    return torch.nn.functional.scaled_dot_product_attention(
        q, k, v, is_causal=causal, scale=None if scale == math.inf else scale, enable_gqa=True
    )
