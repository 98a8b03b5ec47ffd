import triton
import triton.language as tl

from common.activations import activate


@triton.jit
def conv2d(
    x, weight, bias, out, batch, h, w, c, k, r, s, cg, ho, wo, groups,
    stride, stride_x, padding, padding_x, dilation, dilation_x, has_bias, activation,
    BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr,
):  # fmt: skip
    """Each program sums BM pixels for BN filters of one group, in float32. A step of BK may span
    several taps, so few channels waste little."""
    filters_in_group = k // groups
    across = tl.cdiv(filters_in_group, BN)
    group = tl.program_id(0) // across % groups
    in_group = tl.program_id(0) % across * BN + tl.arange(0, BN)
    filters = group * filters_in_group + in_group
    pixels = tl.program_id(0) // (across * groups) * BM + tl.arange(0, BM)
    has_filter = (in_group < filters_in_group)[None, :]
    has_pixel = (pixels < batch * ho * wo)[:, None]
    top = pixels // wo % ho * stride - padding
    left = pixels % wo * stride_x - padding_x
    corners = ((pixels // (ho * wo) * h + top) * w + left) * c + group * cg

    depth = r * s * cg
    total = tl.zeros((BM, BN), tl.float32)
    for done in range(0, depth, BK):
        depths = done + tl.arange(0, BK)
        down = depths // cg // s * dilation
        right = depths // cg % s * dilation_x
        rows, columns = top[:, None] + down[None, :], left[:, None] + right[None, :]
        # As unsigned numbers, negative ones are too large as well.
        is_inside = (rows.to(tl.uint32) < h) & (columns.to(tl.uint32) < w)
        has_depth = depths < depth
        offsets = corners[:, None] + ((down * w + right) * c + depths % cg)[None, :]
        windows = tl.load(x + offsets, has_pixel & is_inside & has_depth[None, :], 0.0)
        taps = weight + filters[None, :] * depth + depths[:, None]
        total = tl.dot(windows, tl.load(taps, has_depth[:, None] & has_filter, 0.0), total)
    if has_bias:
        total += tl.load(bias + filters[None, :], has_filter).to(tl.float32)
    result = activate(total, activation).to(out.dtype.element_ty)
    tl.store(out + pixels[:, None] * k + filters[None, :], result, has_pixel & has_filter)
