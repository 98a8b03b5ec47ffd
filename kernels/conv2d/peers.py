import torch

from common.torch_epilogue import activate


def with_torch(
    x, weight, bias, stride, padding, dilation, groups, stride_x, padding_x, dilation_x, activation
):
    """The permutations are views, which torch sees as channels-last."""
    geometry = (stride, stride_x), (padding, padding_x), (dilation, dilation_x)
    out = torch.conv2d(x.permute(0, 3, 1, 2), weight.permute(0, 3, 1, 2), bias, *geometry, groups)
    return activate(out.permute(0, 2, 3, 1), activation)
