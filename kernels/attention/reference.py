import numpy as np


def attention(q, k, v, scale, causal):
    (batch, _, lq, d), (_, kv_heads, lk, _) = q.shape, k.shape
    grouped = q.reshape(batch, kv_heads, -1, lq, d) * (d**-0.5 if scale == np.inf else scale)
    scores = grouped @ k[:, :, None].swapaxes(-1, -2)
    if causal:
        np.copyto(scores, -np.inf, where=np.arange(lk) > np.arange(lq)[:, None])
    scores -= scores.max(-1, keepdims=True)
    weights = np.exp(scores, out=scores)
    return (weights @ v[:, :, None] / weights.sum(-1, keepdims=True)).reshape(q.shape)
