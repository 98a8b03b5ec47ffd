import itertools

import numpy as np

from common.epilogue import finish


def conv2d(
    x,
    weight,
    bias,
    stride,
    padding,
    dilation,
    groups,
    stride_x,
    padding_x,
    dilation_x,
    ho,
    wo,
    activation,
    **_,
):
    k, r, s, cg = weight.shape
    padded = np.pad(x, ((0, 0), (padding, padding), (padding_x, padding_x), (0, 0)))
    total = np.zeros((groups, len(x) * ho * wo, k // groups))
    for i, j in itertools.product(range(r), range(s)):
        met = padded[:, i * dilation :: stride, j * dilation_x :: stride_x][:, :ho, :wo]
        filters = weight[:, i, j].reshape(groups, k // groups, cg)
        total += met.reshape(-1, groups, cg).swapaxes(0, 1) @ filters.swapaxes(1, 2)
    return finish(total.swapaxes(0, 1).reshape(len(x), ho, wo, k), bias, activation)
