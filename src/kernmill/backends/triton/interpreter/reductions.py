"""Reductions and scans that combine whole blocks, where Triton's interpreter combines elements."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime.interpreter import ReduceOps, ScanOps, interpreter_semantic

from .memory import Array
from .syntax import BlockConditionError

_UFUNCS = {
    tl.standard._sum_combine: np.add,
    tl.standard._elementwise_max: np.fmax,
    tl.standard._elementwise_min: np.fmin,
}


def _combine(
    operation: Any, blocks: Sequence[Any], left: Sequence[Array], right: Sequence[Array]
) -> list[Array]:
    dtypes = [block.dtype for block in blocks]
    combined = operation.combine_fn(*map(operation.to_tensor, [*left, *right], dtypes * 2))
    results = combined if isinstance(combined, tuple | tl.tuple) else [combined]
    arrays = (interpreter_semantic.to_tensor(each).handle.data for each in results)
    return [np.broadcast_to(each, left[0].shape) for each in arrays]


def _reduce(operation: Any, blocks: Sequence[Any]) -> Any:
    """Combines neighbours in pairs, so a narrow type is rounded about as often as on a GPU."""
    axis, arrays = operation.axis, [block.handle.data for block in blocks]
    shape = arrays[0].shape
    if (ufunc := _UFUNCS.get(operation.combine_fn)) and arrays[0].itemsize >= 4:
        result = ufunc.reduce(arrays[0], axis, keepdims=operation.keep_dims)
        return operation.to_tensor(result, blocks[0].dtype)
    if axis is None:
        axis, arrays, shape = 0, [each.ravel() for each in arrays], (1,) * len(shape)
    else:
        shape = tuple(1 if a == axis % len(shape) else size for a, size in enumerate(shape))
    try:
        while (length := arrays[0].shape[axis]) > 1:
            halves = ([each.take(range(at, length, 2), axis) for each in arrays] for at in (0, 1))
            arrays = _combine(operation, blocks, *halves)
    except BlockConditionError:  # the function branches on its operands
        return operation.generic_reduce(blocks)
    arrays = [each.reshape(shape) if operation.keep_dims else each.squeeze(axis) for each in arrays]
    return [operation.to_tensor(a, block.dtype) for a, block in zip(arrays, blocks, strict=True)]


_scan_by_element = ScanOps.generic_scan


def _scan(operation: Any, blocks: Sequence[Any]) -> Any:
    """Each step combines every element with the one at twice the last step's distance."""
    arrays = [np.moveaxis(block.handle.data, operation.axis, 0).copy() for block in blocks]
    try:
        for step in range((len(arrays[0]) - 1).bit_length()):
            distance = 1 << step
            left, right = [a[:-distance] for a in arrays], [a[distance:] for a in arrays]
            # Blocks have a power of two of elements, so the first ones are included and dropped.
            left = [np.concatenate([a[:distance], b]) for a, b in zip(arrays, left, strict=True)]
            for place, result in zip(right, _combine(operation, blocks, left, arrays), strict=True):
                place[...] = result[distance:]
    except BlockConditionError:
        return _scan_by_element(operation, blocks)
    arrays = [np.moveaxis(each, 0, operation.axis) for each in arrays]
    return [operation.to_tensor(a, block.dtype) for a, block in zip(arrays, blocks, strict=True)]


def install_reductions() -> None:
    ReduceOps.apply_impl = _reduce
    ScanOps.generic_scan = _scan
