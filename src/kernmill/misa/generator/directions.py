"""Each direction of a convolution as a GEMM over views of its tensors."""

from typing import NamedTuple

from .arithmetic import Divisor, divide_scalar, divisor, magic_number, magic_shift
from .code import Code, Register, Scalar
from .tensors import SIZES, ConvTensor
from .tiling import Tiling
from .views import Contiguity, Gemm, SizeOperand


def _scalars(code: Code, name: str, sign: str = "") -> list[Scalar]:
    """The stride, padding or dilation along the width, and along the height."""
    prefix = "minus_" if sign else ""
    return [code.argument(prefix + each, sign + each) for each in (f"{name}_x", name)]


def _sizes(*names: str) -> list[SizeOperand]:
    return [SizeOperand(name, name) for name in names]


def _with_pixels_last(gemm: Gemm) -> Gemm:
    """NCHW has the weights as a and the images as b, so that gemm_n runs along memory."""
    c = gemm.c
    c = c._replace(rows=c.across, across=c.rows, run=c.run._replace(is_across=not c.run.is_across))
    return gemm._replace(a=gemm.b, b=gemm.a, c=c, m=gemm.n, n=gemm.m)


def forward(code: Code, tiling: Tiling) -> Gemm:
    """y[pixel, filter] is the sum over taps and channels of x[pixel + tap, channel] * weight."""
    x, weight, y = (ConvTensor(code, tiling, name) for name in SIZES)
    filters, channels = weight.filters(), weight.in_elements("cg")
    y_run = Contiguity(True, "kg", tiling.vector_c) if tiling.vector_c > 1 else y.run(True)
    result = y.view(y.pixels(), y.single_channels(), y_run)
    gemm = Gemm(filters, filters, result, "batch * ho * wo", "kg", f"{channels} * r * s")
    if tiling.is_pointwise:
        gemm = gemm._replace(a=x.view(x.pixels(), [x.channel()], x.run(True)))
    else:
        stride, origin = _scalars(code, "stride"), _scalars(code, "padding", "-")
        windows = x.moving(_sizes("wo", "ho"), stride, origin)
        pixels, run = [*windows, x.image()], x.run(True, is_dense=False)
        taps = x.moving(_sizes("s", "r"), _scalars(code, "dilation"))
        if tiling.merges_taps or not x.is_channels_last:
            gemm = gemm._replace(a=x.view(pixels, x.in_order(taps), run))
        else:
            gemm = gemm._replace(
                a=x.view(pixels, [x.channel()], run, taps),
                b=filters._replace(taps=weight.moving(_sizes("s", "r"))),
                k="cg",
                taps=[code.argument(*size) for size in _sizes("s", "r")],
                all_taps="r * s",
            )
    return gemm if x.is_channels_last else _with_pixels_last(gemm)


def backward_weights(code: Code, tiling: Tiling) -> Gemm:
    """weight[filter, tap, channel] is the sum over pixels of y[pixel, filter] * x[pixel + tap]."""
    x, weight, y = (ConvTensor(code, tiling, name) for name in SIZES)
    gradients = y.view([y.channel()], y.pixels(), y.run(False))
    if tiling.is_pointwise:
        images = x.view([x.channel()], x.pixels(), x.run(False))
    else:
        # The padding goes with the taps, which are worked out only once.
        taps = x.moving(
            _sizes("s", "r"), _scalars(code, "dilation"), _scalars(code, "padding", "-")
        )
        pixels = [*x.moving(_sizes("wo", "ho"), _scalars(code, "stride")), x.image()]
        images = x.view(x.in_order(taps), pixels, x.run(False, is_dense=False))
    result = weight.view([weight.image()], [weight.flat()], Contiguity(True, "cg * r * s"))
    return Gemm(gradients, images, result, "kg", "cg * r * s", "batch * ho * wo")


class _Axis:
    """The expressions for the width or the height."""

    def __init__(self, name: str, taps: str, suffix: str) -> None:
        self.name, self.taps = name, taps
        self.stride, self.padding = f"stride{suffix}", f"padding{suffix}"
        self.dilation = f"dilation{suffix}"
        common = f"gcd({self.stride}, {self.dilation})"
        self.period = f"({self.stride} // {common})"  # from one tap of a phase to the next
        self.source_step = f"-({self.dilation} // {common})"  # the same step, in pixels of y
        self.most_taps = f"cdiv({taps}, {self.period})"
        self.pixels = SizeOperand(f"phase_{name}", f"cdiv({name}, {self.stride})")


class _Phase(NamedTuple):
    """A phase along one axis. Its pixel i is first_pixel + i * stride in x. Its tap j is
    first_tap + j * period in the filter, and reads y at first_source + i + j * source_step."""

    first_pixel: Register
    first_tap: Register
    first_source: Register
    taps: Register
    stride: Scalar
    period: Scalar
    source_step: Scalar


_WIDTH, _HEIGHT = _Axis("w", "s", "_x"), _Axis("h", "r", "")


def _enter_phase(code: Code, axis: _Axis, number: Register) -> _Phase:
    """Emits the setup of phase `number`. Below the period, that is also its first tap. The later
    phases have no taps, and get the pixels that lie between those of the others."""
    name, padding = axis.name, axis.padding
    stride = divisor(code, axis.stride, axis.stride)
    period = divisor(code, f"{name}_period", axis.period)
    gap, first_tap = divide_scalar(code, number, period, f"{name}_gap", f"first_{axis.taps}")
    reach = code.scalar("share")
    code("s_mul_i32", reach, first_tap, code.argument(axis.dilation, axis.dilation))
    code("s_add_u32", reach, reach, gap)
    code("s_add_u32", reach, reach, code.argument(f"{name}_lead", f"-{padding} % {axis.stride}"))
    source, first_pixel = divide_scalar(code, reach, stride, f"first_{name}o", f"first_{name}")
    padded = code.argument(f"{name}_strides", f"cdiv({padding}, {axis.stride})")
    code("s_sub_u32", source, padded, source)
    taps = code.scalar(f"{name}_taps")
    fuller = code.argument(f"{name}_fuller", f"({axis.taps} - 1) % {axis.period} + 1")
    code("s_cmp_ge_u32", first_tap, fuller, comment="later phases have one tap fewer")
    code("s_subb_u32", taps, code.argument(f"{name}_most_taps", axis.most_taps), 0)
    code("s_cmp_eq_u32", gap, 0)
    code("s_cselect_b32", taps, taps, 0)
    source_step = code.argument(f"{name}_retreat", axis.source_step)
    return _Phase(first_pixel, first_tap, source, taps, stride.size, period.size, source_step)


def _taps_divisor(code: Code, taps: Scalar) -> Divisor:
    """A phase has the most taps or one fewer, so the host passes both magic numbers."""
    most, magic = _WIDTH.most_taps, code.scalar("w_taps_magic")
    counts = {"most": most, "fewer": f"max({most} - 1, 1)"}
    code("s_cmp_eq_u32", taps, code.argument("w_most_taps", most))
    magics = (
        code.argument(f"{name}_magic", magic_number(n), "uint32") for name, n in counts.items()
    )
    code("s_cselect_b32", magic, *magics)
    return Divisor(taps, magic, magic_shift(code, "w_taps", taps))


def _in_phases(
    code: Code, tiling: Tiling, x: ConvTensor, weight: ConvTensor, y: ConvTensor
) -> Gemm:
    code.comment("This workgroup's phase: its pixels, and the taps that reach them.")
    by_width = divisor(code, _WIDTH.stride, _WIDTH.stride)
    down, across = divide_scalar(code, code.grid[2], by_width, "h_phase", "w_phase")
    phases = _enter_phase(code, _WIDTH, across), _enter_phase(code, _HEIGHT, down)
    first_pixel, first_tap, first_source, taps, stride, period, source_step = zip(
        *phases, strict=True
    )
    counts = _WIDTH.pixels, _HEIGHT.pixels
    sources = [*y.moving(counts, origins=first_source), y.image()]
    written = [*x.moving(counts, stride, first_pixel), x.image()]
    sizes = _taps_divisor(code, taps[0]) if tiling.merges_taps else None, None
    y_taps, weight_taps = y.moving(sizes, source_step), weight.moving(sizes, period, first_tap)
    filters = weight.image()._replace(size=SizeOperand("kg", "kg"))
    y_run = y.run(True, is_dense=False)
    weight_run = Contiguity(False, "cg", int(not x.is_channels_last))
    most_taps, own_k = f"{_WIDTH.most_taps} * {_HEIGHT.most_taps}", code.scalar("own_k")
    code("s_mul_i32", own_k, *taps)
    if not tiling.merges_taps:
        code("s_min_u32", own_k, own_k, 1)
    code("s_mul_i32", own_k, own_k, code.argument("kg", "kg"))
    gemm = Gemm(
        y.view(sources, [y.channel()], y_run, y_taps),
        weight.view([weight.channel()], [filters], weight_run, weight_taps),
        x.view(written, [x.channel()], x.run(True, is_dense=False)),
        f"batch * {counts[1].value} * {counts[0].value}",
        "cg",
        "kg",
        f"{_HEIGHT.stride} * {_WIDTH.stride}",
        own_k,
    )
    if not tiling.merges_taps:
        return gemm._replace(taps=taps, all_taps=most_taps)
    a, b = (v._replace(across=[*v.across, *v.taps], taps=()) for v in (gemm.a, gemm.b))
    return gemm._replace(a=a, b=b, k=f"kg * {most_taps}")


def backward_data(code: Code, tiling: Tiling) -> Gemm:
    """x[pixel, channel] is the sum over taps and filters of y[(pixel - tap) / stride] * weight.

    With a stride, only some taps reach a pixel. So the pixels are grouped into phases by their
    position modulo the stride, and each phase is a dense GEMM over its own taps. A phase with no
    taps writes zeros.
    """
    x, weight, y = (ConvTensor(code, tiling, name) for name in SIZES)
    if tiling.is_pointwise:
        gemm = Gemm(
            y.view(y.pixels(), [y.channel()], y.run(True)),
            weight.view([weight.flat()], [weight.image()], Contiguity(False, "cg")),
            x.view(x.pixels(), [x.channel()], x.run(True)),
            "batch * h * w",
            "cg",
            "kg",
        )
    else:
        gemm = _in_phases(code, tiling, x, weight, y)
    return gemm if x.is_channels_last else _with_pixels_last(gemm)
