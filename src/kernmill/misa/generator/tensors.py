"""The strides of a convolution's three tensors in each layout, as digits of an index."""

from collections.abc import Sequence

from .arithmetic import Divisor
from .code import Code, Scalar
from .tiling import Tiling
from .tunables import VECTOR_LAYOUTS
from .views import Contiguity, Digit, MatrixView, Move, SizeOperand

# Each tensor's sizes, in the order of NHWC. The weights have filters in place of images.
SIZES = {
    "x": ("batch", "h", "w", "c"),
    "weight": ("k", "r", "s", "cg"),
    "y": ("batch", "ho", "wo", "k"),
}
# What each direction reads, and what it writes.
ROLES = {"fwd": ("x", "weight", "y"), "bwd": ("y", "weight", "x"), "wrw": ("x", "y", "weight")}
_IN_A_GROUP = {"x": "cg", "weight": "cg", "y": "kg"}


def shape_of(tensor: str, layout: str) -> tuple[str, ...]:
    image, height, width, channels = SIZES[tensor]
    if (tensor, layout) == ("weight", "nchwc_cyxkc"):  # one group after another
        return "c_vectors", height, width, "kg", "vector_c"
    if layout in VECTOR_LAYOUTS:
        return image, f"{channels}_vectors", height, width, "vector_c"
    return SIZES[tensor] if layout == "nhwc" else (image, channels, height, width)


def value_bits(tiling: Tiling, tensor: str) -> int:
    """The bits of one value in the main kernel. A split-K result is summed in 32."""
    if tensor != ROLES[tiling.direction][2]:
        return tiling.types.bits
    return 32 if tiling.is_split else tiling.types.stored_bits


class ConvTensor:
    """A tensor in NCHWc is addressed as one in NCHW whose elements are vectors of channels."""

    def __init__(self, code: Code, tiling: Tiling, name: str) -> None:
        self._code, self._tiling, self.name = code, tiling, name
        self._bits = value_bits(tiling, name)
        self._size = self._bits * tiling.vector_c // 8
        self.is_channels_last = tiling.layout == "nhwc"
        self._shape = shape_of(name, "nhwc" if self.is_channels_last else "nchw")
        self._image, self._height, self._width, self._channels = SIZES[name]

    def in_elements(self, size: str) -> str:
        """The expression for one of its sizes, in which channels count as whole vectors."""
        vector_c, is_channels = (
            self._tiling.vector_c,
            size in (self._channels, _IN_A_GROUP[self.name]),
        )
        return f"({size} // {vector_c})" if vector_c > 1 and is_channels else size

    def _bytes(self, axis: str) -> str:
        inner = self._shape[self._shape.index(axis) + 1 :]
        return " * ".join([*map(self.in_elements, inner), str(self._size)])

    def _stride(self, axis: str) -> Scalar:
        return self._code.argument(f"{self.name}_{axis}_stride", self._bytes(axis))

    def image(self) -> Digit:
        return Digit(None, self._stride(self._image))

    def channel(self) -> Digit:
        count = _IN_A_GROUP[self.name]
        return Digit(SizeOperand(count, self.in_elements(count)), self._stride(self._channels))

    def single_channels(self) -> list[Digit]:
        """The digits of an index over the channels, which in NCHWc also moves within a vector."""
        if (vector_c := self._tiling.vector_c) == 1:
            return [self.channel()]
        if self._bits == 4:
            return [Digit(2, 0), Digit(vector_c // 2, 1), self.channel()]
        return [Digit(vector_c, self._bits // 8), self.channel()]

    def filters(self) -> MatrixView:
        """The weights, with a filter in each row."""
        if self._tiling.layout == "nchwc_cyxkc":
            tap = Digit(None, self._code.argument("weight_tap_stride", f"kg * {self._size}"))
            return self.view([self.flat()], [tap], Contiguity(False, "kg"))
        length = "cg" if self.is_channels_last else "cg * r * s"
        run = Contiguity(True, length, most=int(self._tiling.vector_c > 1))
        return self.view([self.image()], [self.flat()], run)

    def flat(self) -> Digit:
        """One digit for a whole filter, in memory order."""
        return Digit(None, self._size)

    def pixels(self) -> list[Digit]:
        """The digits of an index over all pixels of all images."""
        if self.is_channels_last:
            return [Digit(None, self._stride(self._width))]
        return [Digit(SizeOperand("plane", "ho * wo"), self._size), self.image()]

    def moving(
        self,
        sizes: Sequence[SizeOperand | Divisor | None],
        steps: Sequence[Scalar] = (1, 1),
        origins: Sequence[Scalar] = (0, 0),
    ) -> list[Digit]:
        """The two digits that move over the image. Each argument has the width, then the height."""
        axes = zip("wh", (self._width, self._height), sizes, steps, origins, strict=True)
        return [
            Digit(size, self._stride(own), Move(axis, step, origin))
            for axis, own, size, step, origin in axes
        ]

    def in_order(self, taps: Sequence[Digit]) -> list[Digit]:
        """The taps' digits and the channel's, in the order that a filter has in memory."""
        return [self.channel(), *taps] if self.is_channels_last else [*taps, self.channel()]

    def run(self, has_channels_across: bool, is_dense: bool = True) -> Contiguity:
        """The contiguity of a view with channels on one side and pixels on the other. `is_dense`
        says whether its pixels are consecutive in the image."""
        if self.is_channels_last:
            return Contiguity(has_channels_across, _IN_A_GROUP[self.name])
        most = max(self._tiling.nxb, 1) if is_dense else 1
        return Contiguity(not has_channels_across, "ho * wo", most)

    def view(
        self,
        rows: Sequence[Digit],
        across: Sequence[Digit],
        run: Contiguity,
        taps: Sequence[Digit] = (),
    ) -> MatrixView:
        count, axis = _IN_A_GROUP[self.name], self._channels
        if self.name == "weight":  # its groups lie along the filters
            count, axis = "kg", "k"
        stride = f"{self.in_elements(count)} * {self._bytes(axis)}"
        group = self._code.argument(f"{self.name}_group_stride", stride)
        window = None
        if self.name != "weight" and any(digit.move for digit in (*rows, *across)):
            sizes = {"h": self._height, "w": self._width}
            window = {axis: self._code.argument(size, size) for axis, size in sizes.items()}
        return MatrixView(self.name, group, rows, across, run, taps, window)
