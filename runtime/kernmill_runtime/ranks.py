"""Maps arrays of any rank to tensors of a fixed one: leading axes (`*m`) and optional ones (`m?`).

Lengths may be the symbolic sizes of a tracer, so they are never hashed or converted.
"""

import itertools
import math
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, NamedTuple

from .errors import ArgumentValueError

if TYPE_CHECKING:
    from .signature import Argument

Shape = tuple[int, ...]


class CallAxes(NamedTuple):
    """How the arrays of one call differ from the declarations."""

    lacking: Collection[str] = ()  # the `?` sizes whose axes are left out
    leading: Mapping[str, Shape] = {}  # the axes that each `*` size stands for, after broadcasting

    def missing(self, tensor: "Argument") -> list[int]:
        """The positions in the tensor's declaration of the axes that its array lacks."""
        if not self.lacking:
            return []
        return [axis for axis in tensor.optional_axes if tensor.size_at(axis) in self.lacking]

    def fixed_rank(self, tensor: "Argument") -> int:
        """How many axes its array has besides the leading ones."""
        return tensor.fixed_rank - len(self.missing(tensor)) if self.lacking else tensor.fixed_rank

    def own_leading(self, tensor: "Argument", shape: Shape) -> Shape:
        return shape[: len(shape) - self.fixed_rank(tensor)]

    def restored(self, tensor: "Argument", values: Shape, filler: int) -> Shape:
        """An array's shape or strides, with `filler` for each optional axis that it lacks."""
        if not self.lacking:
            return tuple(values)
        whole = list(values)
        for axis in reversed(self.missing(tensor)):
            whole.insert(len(whole) - (len(tensor.shape or ()) - 1 - axis), filler)
        return tuple(whole)

    def broadcast_shape(self, tensor: "Argument", shape: Shape) -> Shape:
        """An array's shape, with the leading axes of the call in place of its own."""
        if not tensor.has_leading_axes:
            return shape
        return (*self.leading[tensor.size_at(0)], *shape[len(shape) - self.fixed_rank(tensor) :])

    def tensor_shape(self, tensor: "Argument", shape: Shape) -> Shape:
        """The shape that a kernel sees of an array."""
        whole = self.restored(tensor, shape, 1)
        if not tensor.has_leading_axes:
            return whole
        length = math.prod(self.leading[tensor.size_at(0)])
        return (length, *whole[len(whole) - tensor.fixed_rank :])

    def array_shape(self, tensor: "Argument", shape: Shape) -> Shape:
        """The inverse of `tensor_shape`."""
        kept = tuple(shape)
        if missing := self.missing(tensor):
            kept = tuple([length for axis, length in enumerate(shape) if axis not in missing])
        if not tensor.has_leading_axes:
            return kept
        return (*self.leading.get(tensor.size_at(0), kept[:1]), *kept[1:])


def _lacking_sizes(
    tensors: Mapping[str, "Argument"], shapes: Mapping[str, Shape]
) -> dict[str, str]:
    """Each optional size that the call leaves out, and the first tensor that shows it."""
    lacking: dict[str, str] = {}
    for name, shape in shapes.items():
        tensor = tensors[name]
        if tensor.shows_optional_axis and len(shape) == tensor.fixed_rank - 1:
            lacking.setdefault(tensor.size_at(tensor.optional_axes[0]), name)
    return lacking


def _wrong_rank(
    name: str,
    tensors: Mapping[str, "Argument"],
    shapes: Mapping[str, Shape],
    lacking: Mapping[str, str],
) -> ArgumentValueError:
    tensor, shape = tensors[name], shapes[name]
    rank = CallAxes(lacking).fixed_rank(tensor)
    for size in map(tensor.size_at, tensor.optional_axes):
        having = [
            other
            for other in shapes
            if size in map(tensors[other].size_at, tensors[other].optional_axes) and other != name
        ]
        if size in lacking and len(shape) == rank + 1:
            has, lacks = name, lacking[size]
        elif size not in lacking and len(shape) == rank - 1 and having:
            has, lacks = having[0], name
        else:
            continue
        return ArgumentValueError(
            f"{has} of shape {shapes[has]} has the axis {size}, "
            f"but {lacks} of shape {shapes[lacks]} lacks it; give it to all or to none"
        )
    return ArgumentValueError(f"{name} must be {tensor.declaration}, but has shape {shape}")


def _broadcast(first: Shape, second: Shape) -> Shape | None:
    """NumPy's rule. None if the shapes do not agree."""
    lengths = []
    for one, other in itertools.zip_longest(reversed(first), reversed(second)):
        # A tracer cannot tell whether a size that depends on data is 1, so that is asked last.
        if one is None or (type(one) is int and one == 1 and other is not None):
            lengths.append(other)
        elif other is None or (type(other) is int and other == 1) or one == other or other == 1:
            lengths.append(one)
        elif one == 1:
            lengths.append(other)
        else:
            return None
    return tuple(reversed(lengths))


def _leading_shape(
    tensors: Mapping[str, "Argument"], shapes: Mapping[str, Shape], own: Mapping[str, Shape]
) -> Shape:
    """`own` has the leading axes of each passed tensor that starts with one `*` size."""

    def conflict(name: str, others: list[str], verb: str, wanted: Shape) -> ArgumentValueError:
        listed = " and ".join(f"{other} of shape {shapes[other]}" for other in others)
        return ArgumentValueError(
            f"{name} of shape {shapes[name]} has the leading axes {own[name]}, "
            f"which {verb} {wanted}, those of {listed}"
        )

    deciding = [name for name in own if tensors[name].role != "output"] or list(own)
    exact = [name for name in deciding if not tensors[name].is_broadcast]
    sources = exact[:1] or deciding[:1]
    leading = own[sources[0]]
    for name in deciding:
        if tensors[name].is_broadcast and name not in sources:
            if (joint := _broadcast(leading, own[name])) is None:
                raise conflict(name, sources, "cannot be broadcast against", leading)
            leading, sources = joint, [*sources, name]
    for name in own:
        if not tensors[name].is_broadcast and own[name] != leading:
            others = [other for other in sources if other != name]
            raise conflict(name, others, "must be", leading)
    return leading


def find_call_axes(tensors: Mapping[str, "Argument"], shapes: Mapping[str, Shape]) -> CallAxes:
    """`shapes` are those of the passed arrays. Raises if a rank or a leading axis is wrong."""
    lacking = _lacking_sizes(tensors, shapes)
    axes = CallAxes(lacking)
    by_size: dict[str, dict[str, Shape]] = {}
    for name, shape in shapes.items():
        tensor = tensors[name]
        extra = len(shape) - axes.fixed_rank(tensor)
        if extra < 0 or (extra and not tensor.has_leading_axes):
            raise _wrong_rank(name, tensors, shapes, lacking)
        if tensor.has_leading_axes:
            by_size.setdefault(tensor.size_at(0), {})[name] = shape[:extra]
    leading = {size: _leading_shape(tensors, shapes, own) for size, own in by_size.items()}
    return CallAxes(lacking, leading)
