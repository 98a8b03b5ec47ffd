"""y[pixel, filter] is the sum over taps and channels of x[pixel + tap, channel] * weight."""

from .code import Code
from .tensors import ConvTensor, scalars, sizes, with_pixels_last
from .tiling import Tiling
from .views import Contiguity, Gemm


def forward(code: Code, tiling: Tiling) -> Gemm:
    x, weight, y = (ConvTensor(code, tiling, name) for name in ("x", "weight", "y"))
    along_filter = Contiguity(True, "cg" if x.is_channels_last else "cg * r * s")
    filters = weight.view([weight.image()], [weight.flat()], along_filter)
    result = y.view(y.pixels(), [y.channel()], y.run(True))
    gemm = Gemm(filters, filters, result, "batch * ho * wo", "kg", "cg * r * s")
    if tiling.is_pointwise:
        gemm = gemm._replace(a=x.view(x.pixels(), [x.channel()], x.run(True)))
    else:
        windows = x.moving(
            sizes("wo", "ho"), scalars(code, "stride"), scalars(code, "padding", "-")
        )
        pixels, run = [*windows, x.image()], x.run(True, is_dense=False)
        taps = x.moving(sizes("s", "r"), scalars(code, "dilation"))
        if tiling.merges_taps or not x.is_channels_last:
            gemm = gemm._replace(a=x.view(pixels, x.in_order(taps), run))
        else:
            gemm = gemm._replace(
                a=x.view(pixels, [x.channel()], run, taps),
                b=filters._replace(taps=weight.moving(sizes("s", "r"))),
                k="cg",
                taps=[code.argument(*size) for size in sizes("s", "r")],
                all_taps="r * s",
            )
    return gemm if x.is_channels_last else with_pixels_last(gemm)
