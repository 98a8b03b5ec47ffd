"""weight[filter, tap, channel] is the sum over pixels of y[pixel, filter] * x[pixel + tap]."""

from .code import Code
from .tensors import ConvTensor, scalars, sizes
from .tiling import Tiling
from .views import Contiguity, Gemm


def backward_weights(code: Code, tiling: Tiling) -> Gemm:
    x, weight, y = (ConvTensor(code, tiling, name) for name in ("x", "weight", "y"))
    gradients = y.view([y.channel()], y.pixels(), y.run(False))
    if tiling.is_pointwise:
        images = x.view([x.channel()], x.pixels(), x.run(False))
    else:
        # The padding goes with the taps, which are worked out only once.
        taps = x.moving(sizes("s", "r"), scalars(code, "dilation"), scalars(code, "padding", "-"))
        pixels = [*x.moving(sizes("wo", "ho"), scalars(code, "stride")), x.image()]
        images = x.view(x.in_order(taps), pixels, x.run(False, is_dense=False))
    result = weight.view([weight.image()], [weight.flat()], Contiguity(True, "cg * r * s"))
    return Gemm(gradients, images, result, "kg", "cg * r * s", "batch * ho * wo")
