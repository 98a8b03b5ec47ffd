"""The three directions in NumPy, one tap at a time."""

import itertools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .problems import ConvProblem
from .tensors import ROLES, SIZES
from .tunables import LAYOUTS

Array = NDArray[Any]


def _inside(taps: int, outputs: int, length: int, stride: int, padding: int, dilation: int) -> Any:
    """For each tap along an axis: the outputs at which it lies in the image, and where."""
    for tap in range(taps):
        positions = np.arange(outputs) * stride + tap * dilation - padding
        met = np.flatnonzero((positions >= 0) & (positions < length))
        yield tap, met, positions[met]


def _to_nhwc(array: Array, tensor: str, layout: str, groups: int) -> Array:
    if layout in LAYOUTS:
        return array if layout == "nhwc" else array.transpose(0, 2, 3, 1)
    if (tensor, layout) == ("weight", "nchwc_cyxkc"):
        # Each group is [cg / v, r, s, kg, v]. With its filters first, it is as in kcyxc.
        array = np.concatenate([np.moveaxis(group, 3, 0) for group in np.split(array, groups)])
    images, vectors, height, width, vector_c = array.shape
    return array.transpose(0, 2, 3, 1, 4).reshape(images, height, width, vectors * vector_c)


def _from_nhwc(array: Array, layout: str, vector_c: int) -> Array:
    """In NCHWc this takes only images, since no kernel writes weights in that layout."""
    if layout in LAYOUTS:
        return array if layout == "nhwc" else array.transpose(0, 3, 1, 2)
    *pixels, channels = array.shape
    return array.reshape(*pixels, channels // vector_c, vector_c).transpose(0, 3, 1, 2, 4)


def convolve(
    direction: str, layout: str, problem: ConvProblem, first: Array, second: Array
) -> Array:
    """The tensor that this direction writes, from the two that it reads."""
    *read, written = ROLES[direction]
    sizes, groups, p = problem.sizes, problem.groups, problem
    # Sums of int8 products are exact in float64, where NumPy multiplies faster.
    tensors = {written: np.zeros([sizes[name] for name in SIZES[written]])}
    for name, array in zip(read, (first, second), strict=True):
        tensors[name] = _to_nhwc(array, name, layout, groups).astype(float)
    x, weight, y = (tensors[name] for name in ("x", "weight", "y"))
    rows = _inside(p.r, sizes["ho"], p.h, p.stride, p.padding, p.dilation)
    columns = _inside(p.s, sizes["wo"], p.w, p.stride_x, p.padding_x, p.dilation_x)
    for (i, down, row), (j, across, column) in itertools.product(rows, columns):
        in_y, in_x = (slice(None), down[:, None], across), (slice(None), row[:, None], column)
        pixels = len(x) * len(down) * len(across)
        images = x[in_x].reshape(pixels, groups, sizes["cg"]).swapaxes(0, 1)
        results = y[in_y].reshape(pixels, groups, sizes["kg"]).swapaxes(0, 1)
        filters = weight[:, i, j].reshape(groups, sizes["kg"], sizes["cg"])
        if direction == "fwd":
            y[in_y] += (images @ filters.swapaxes(1, 2)).swapaxes(0, 1).reshape(y[in_y].shape)
        elif direction == "bwd":
            x[in_x] += (results @ filters).swapaxes(0, 1).reshape(x[in_x].shape)
        else:
            weight[:, i, j] = (results.swapaxes(1, 2) @ images).reshape(len(weight), -1)
    result = _from_nhwc(tensors[written], layout, first.shape[-1])
    return result.astype(np.int64) if first.dtype.kind == "i" else result


def reference(
    *, h: int, w: int, cg: int, k: int, r: int, s: int, batch: int, stride_x: int, padding_x: int,
    dilation_x: int, **given: Any,
) -> Array:  # fmt: skip
    """As verification calls it. The inputs' names depend on the kernel, but not their order."""
    first, second = (value for value in given.values() if isinstance(value, np.ndarray))
    scalars = {name: given[name] for name in ("stride", "padding", "dilation", "groups")}
    across = {"stride_x": stride_x, "padding_x": padding_x, "dilation_x": dilation_x}
    problem = ConvProblem(batch, h, w, cg, k, r, s, **scalars, **across)
    return convolve(given["direction"], given["layout"], problem, first, second)
