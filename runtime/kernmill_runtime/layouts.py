"""The ways in which arrays can be passed to a kernel, and the strides that it then sees."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from .errors import ArgumentValueError
from .expressions import MAX_LEADING_AXES, Layout, Scope, contiguous_strides
from .ranks import CallAxes, Shape
from .signature import Argument, Signature

_MAX_COMBINATIONS = 128


class ArrayLayout(NamedTuple):
    name: str
    shape: Shape
    strides: Shape | None  # in elements; None if no kernel can use the array as it lies
    itemsize: int


class Passing(NamedTuple):
    """One way to pass an array to a kernel."""

    is_transposed: bool = False
    copy_shape: Shape | None = None  # of the contiguous copy, or None if it is passed as it lies
    # In elements, with lacking axes restored and leading ones broadcast. None if contiguous.
    strides: Shape | None = None
    copied_bytes: int = 0
    is_natural: bool = True  # `is_transposed` is what the array's own strides suggest


AS_IT_LIES = Passing()


def _unless_contiguous(shape: Shape, strides: Shape, is_transposed: bool) -> Shape | None:
    """Gives axes of length 1 their contiguous strides. None if all axes then have those."""
    dense = contiguous_strides(shape, 1, is_transposed)
    if strides == dense or 0 in shape:
        return None
    axes = zip(shape, strides, dense, strict=True)
    normal = tuple([usual if length == 1 else step for length, step, usual in axes])
    return None if normal == dense else normal


def _broadcast_strides(own: Shape, strides: Shape, rank: int) -> Shape:
    if len(own) == rank and 1 not in own:
        return tuple(strides)
    kept = [0 if length == 1 else step for length, step in zip(own, strides, strict=True)]
    return (0,) * (rank - len(own)) + tuple(kept)


def ways_to_pass(tensor: Argument, array: ArrayLayout, axes: CallAxes) -> Iterator[Passing]:
    """The last way is a contiguous copy, or an array that is already like one."""
    _, shape, strides, itemsize = array
    expanded = axes.broadcast_shape(tensor, shape)
    own, whole = axes.restored(tensor, shape, 1), axes.restored(tensor, expanded, 1)
    steps = None if strides is None else axes.restored(tensor, strides, 0)
    has_unit_stride = [
        steps is not None and (own[axis] == 1 or steps[axis] == 1 or 0 in own)
        for axis in ((-2, -1) if tensor.is_transposable else ())
    ]
    lies_transposed = has_unit_stride == [True, False]
    for is_transposed in (True, False) if tensor.is_transposable else (False,):
        # The shape of the copy, and the strides of what is passed, from the cheapest way on.
        forms: list[tuple[Shape | None, Shape, Shape | None]] = []
        if steps is not None and (not is_transposed or has_unit_stride[-2]):
            forms.append((None, own, steps))
        forms += (shape, own, None), (expanded, whole, None)
        for copy_shape, lengths, lying in forms:
            given = contiguous_strides(lengths, 1, is_transposed) if lying is None else lying
            seen = _unless_contiguous(
                whole, _broadcast_strides(lengths, given, len(whole)), is_transposed
            )
            if seen is None or tensor.is_strided:
                size = (
                    0 if copy_shape is None else tensor.transfers * itemsize * math.prod(copy_shape)
                )
                is_natural = is_transposed == (lies_transposed and copy_shape is None)
                yield Passing(is_transposed, copy_shape, seen, size, is_natural)
            if seen is None:
                break


def _cheapest_first(ways: Mapping[str, Sequence[Passing]]) -> list[dict[str, Passing]]:
    """The combinations of one way for each tensor, ordered by the bytes that they copy.

    If there are too many to try, some are left out. Those that differ from the cheapest in a
    single tensor always stay, and so does the one that copies everything.
    """

    def cost(combination: Sequence[Passing]) -> tuple[int, int]:
        copied = unnatural = 0
        for each in combination:
            copied, unnatural = copied + each.copied_bytes, unnatural + (not each.is_natural)
        return copied, unnatural

    by_cost = [
        sorted(own, key=lambda each: (each.copied_bytes, not each.is_natural))
        for own in ways.values()
    ]
    combinations = dict.fromkeys(itertools.islice(itertools.product(*by_cost), _MAX_COMBINATIONS))
    cheapest = [own[0] for own in by_cost]
    for place, own in enumerate(by_cost):
        combinations |= {(*cheapest[:place], way, *cheapest[place + 1 :]): None for way in own}
    combinations[tuple(own[-1] for own in ways.values())] = None
    return [dict(zip(ways, each, strict=True)) for each in sorted(combinations, key=cost)]


def layouts_to_try(
    signature: Signature, arrays: Sequence[ArrayLayout], transposed: Sequence[str] | None
) -> list[dict[str, Passing]]:
    """The ways to pass a call's arrays, best first. `transposed` forces that choice."""
    axes = signature.call_axes({array.name: array.shape for array in arrays})
    ways = {
        array.name: [
            way
            for way in ways_to_pass(signature.arguments[array.name], array, axes)
            if transposed is None or way.is_transposed == (array.name in transposed)
        ]
        for array in arrays
    }
    return _cheapest_first(ways)


def _merged_axes(leading: Shape, strides: Sequence[Shape]) -> list[tuple[int, int]]:
    """Merges neighbours where every tensor allows it.

    Returns, innermost first, the length of each merged axis and its innermost original axis.
    """
    merged: list[tuple[int, int]] = []
    for axis in reversed(range(len(leading))):
        if leading[axis] == 1:
            continue
        if merged and all(own[axis] == own[merged[-1][1]] * merged[-1][0] for own in strides):
            merged[-1] = merged[-1][0] * leading[axis], merged[-1][1]
        else:
            merged.append((leading[axis], axis))
    return merged


def strided_layouts(
    signature: Signature, scope: Scope, axes: CallAxes, strides: Mapping[str, Shape]
) -> dict[str, Any]:
    """The layouts that differ from those in `scope` if these tensors have these `Passing.strides`.

    Raises if leading axes cannot be merged far enough.
    """
    layouts = {name: scope[name]._replace(strides=own) for name, own in strides.items()}
    for size, leading in axes.leading.items():
        members = [a.name for a in signature.tensors if a.has_leading_axes and a.size_at(0) == size]
        if not (strided := [strides[name] for name in members if name in strides]):
            continue
        if len(merged := _merged_axes(leading, strided)) > MAX_LEADING_AXES:
            raise ArgumentValueError(
                f"the leading axes {leading} merge into {len(merged)}, "
                f"and a kernel takes at most {MAX_LEADING_AXES}"
            )
        for name in members:
            layout: Layout = scope[name]
            inner = layout.shape[1:]
            own = strides.get(name) or contiguous_strides(
                (*leading, *inner), 1, layout.is_transposed
            )
            first = own[merged[0][1]] if merged else math.prod(inner)
            layouts[name] = layout._replace(
                strides=(first, *own[len(leading) :]),
                leading=tuple((length, own[axis]) for length, axis in merged),
            )
    return layouts
