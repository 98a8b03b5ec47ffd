"""The strides of a convolution's three tensors in either layout, as digits of an index."""

from collections.abc import Sequence

from .arithmetic import Divisor
from .code import Code, Scalar
from .tiling import Tiling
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
    return SIZES[tensor] if layout == "nhwc" else (image, channels, height, width)


def element_size(tiling: Tiling, tensor: str) -> int:
    """The bytes of an element in the main kernel. A split-K result is summed in 4 bytes."""
    if tensor != ROLES[tiling.direction][2]:
        return tiling.types.size
    return 4 if tiling.is_split else tiling.types.stored_size


class ConvTensor:
    def __init__(self, code: Code, tiling: Tiling, name: str) -> None:
        self._code, self._tiling, self.name = code, tiling, name
        self._size = element_size(tiling, name)
        self._shape = shape_of(name, tiling.layout)
        self._image, self._height, self._width, self._channels = SIZES[name]
        self.is_channels_last = tiling.layout == "nhwc"

    def _bytes(self, axis: str) -> str:
        return " * ".join([*self._shape[self._shape.index(axis) + 1 :], str(self._size)])

    def _stride(self, axis: str) -> Scalar:
        return self._code.argument(f"{self.name}_{axis}_stride", self._bytes(axis))

    def image(self) -> Digit:
        return Digit(None, self._stride(self._image))

    def channel(self) -> Digit:
        count = _IN_A_GROUP[self.name]
        return Digit(SizeOperand(count, count), self._stride(self._channels))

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
        group = self._code.argument(f"{self.name}_group_stride", f"{count} * {self._bytes(axis)}")
        window = None
        if self.name != "weight" and any(digit.move for digit in (*rows, *across)):
            sizes = {"h": self._height, "w": self._width}
            window = {axis: self._code.argument(size, size) for axis, size in sizes.items()}
        return MatrixView(self.name, group, rows, across, run, taps, window)
