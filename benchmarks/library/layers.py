"""The convolutions that the benchmarks of conv2d share."""

from typing import NamedTuple


class Layer(NamedTuple):
    size: int
    channels: int
    filters: int
    window: int
    stride: int = 1
    dilation: int = 1
    groups: int = 1

    def __str__(self) -> str:
        text = f"{self.size}², {self.channels} to {self.filters}, {self.window} x {self.window}"
        others = zip(self._fields[4:], self[4:], strict=True)
        return text + "".join(f", {name} {value}" for name, value in others if value > 1)


def resnet_50() -> list[Layer]:
    """Its 23 different convolutions, with the stride in the 3 x 3 as torchvision has it."""
    layers, size, channels = [Layer(224, 3, 64, 7, 2)], 56, 64
    for width, stride in ((64, 1), (128, 2), (256, 2), (512, 2)):
        layers += [Layer(size, channels, width, 1), Layer(size, width, width, 3, stride)]
        layers.append(Layer(size, channels, 4 * width, 1, stride))
        size, channels = size // stride, 4 * width
        layers += [Layer(size, width, channels, 1), Layer(size, channels, width, 1)]
        layers.append(Layer(size, width, width, 3))
    return list(dict.fromkeys(layers))
