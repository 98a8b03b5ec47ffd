"""conv2d beside cuDNN, channels-last and in benchmark mode. No layer is in the config."""

from collections.abc import Sequence
from typing import Any

import torch

from benchmarks.helpers.gpu_timing import check, input_sets, seconds_on_gpu
from benchmarks.helpers.tables import RatioTable
from benchmarks.library.layers import Layer, resnet_50

BATCH = 32


OTHERS = [
    Layer(28, 256, 256, 3, dilation=2),
    Layer(28, 512, 512, 3, groups=4),
    Layer(28, 256, 256, 3, groups=32),
    Layer(56, 144, 144, 3, groups=144),
]


def add_row(lib: Any, table: RatioTable, layer: Layer) -> None:
    size, channels, filters, window, stride, dilation, groups = layer
    geometry = stride, dilation * (window // 2), dilation, groups

    def operands() -> list[Any]:
        shapes = (BATCH, size, size, channels), (filters, window, window, channels // groups)
        tensors = [torch.randn(shape, device="cuda").bfloat16() for shape in shapes]
        return [*tensors, *(each.permute(0, 3, 1, 2) for each in tensors)]

    def ours(x: Any, weight: Any, *_: Any) -> Any:
        return lib.conv2d(x, weight, None, *geometry)

    def peer(_x: Any, _weight: Any, x: Any, weight: Any) -> Any:
        return torch.conv2d(x, weight, None, *geometry)

    sets = input_sets(operands)
    x, weight = (each.double() for each in sets[0][2:])
    with torch.backends.cudnn.flags(enabled=False):
        wanted = torch.conv2d(x[-2:], weight, None, *geometry).permute(0, 2, 3, 1)
    check((result := ours(*sets[0]))[-2:], wanted, 2.5e-3)
    own, theirs = seconds_on_gpu([ours, peer], sets)
    rate = 2 * result.numel() * weight[0].numel() / own / 1e12
    table.add(layer, f"{1e6 * own:.1f}", f"{1e6 * theirs:.1f}", f"{rate:.0f}", ratio=theirs / own)


def tabulate(lib: Any, title: str, layers: Sequence[Layer]) -> None:
    title += f", {BATCH} images in bfloat16"
    table = RatioTable(title, "layer", "ours, µs", "cuDNN, µs", "our TFLOP/s")
    for layer in layers:
        add_row(lib, table, layer)
    table.close()


def compare(lib: Any) -> None:
    tabulate(lib, "conv2d on ResNet-50's layers", resnet_50())
    tabulate(lib, "conv2d with dilation or groups", OTHERS)
