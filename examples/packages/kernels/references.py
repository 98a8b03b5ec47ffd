"""What the kernels of Liger-Kernel and flash-linear-attention must compute."""

import numpy as np

IGNORED = -100  # the label of a token that has no loss


def rms_norm(x, weight, eps):
    rstd = 1 / np.sqrt((x * x).mean(-1) + eps)
    return x * rstd[:, None] * weight, rstd


def rms_norm_backward(grad_y, x, weight, rstd, m, n, parts):
    normed, weighted = x * rstd[:, None], grad_y * weight
    grad_x = rstd[:, None] * (weighted - normed * (weighted * normed).mean(-1, keepdims=True))
    rows = -(-m // parts)
    terms = np.pad(grad_y * normed, [(0, parts * rows - m), (0, 0)])
    return grad_x, terms.reshape(parts, rows, n).sum(1)


def labels(rng, m, n):
    return {"labels": np.where(rng.random(m) < 0.2, IGNORED, rng.integers(n, size=m))}


def cross_entropy(logits, labels, n):
    shifted = logits - logits.max(-1, keepdims=True)
    log_probabilities = shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))
    is_label = np.arange(n) == labels[:, None]
    loss = -np.where(is_label, log_probabilities, 0).sum(-1)
    return loss, np.where(labels[:, None] == IGNORED, 0, np.exp(log_probabilities) - is_label)


def rope(q, k, cos, sin, hd):
    cos, sin = cos[:, None, : hd // 2], sin[:, None, : hd // 2]

    def rotated(x):
        first, second = x[..., : hd // 2], x[..., hd // 2 :]
        return np.concatenate([first * cos - second * sin, second * cos + first * sin], -1)

    return rotated(q), rotated(k)


def swiglu(gate, up):
    return gate / (1 + np.exp(-gate)) * up


def chunk_cumsum(s, T, BT):
    return np.concatenate([s[:, at : at + BT].cumsum(1) for at in range(0, T, BT)], 1)


def l2_norm(x, eps):
    rstd = 1 / np.sqrt((x * x).sum(-1) + eps)
    return x * rstd[:, None], rstd
