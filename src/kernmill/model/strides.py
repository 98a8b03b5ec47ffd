"""What a variant's expressions read of strided tensors, and the guards that follow from that."""

import ast
import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from kernmill_runtime.expressions import MAX_LEADING_AXES, parse
from kernmill_runtime.signature import Argument, Signature

_FUNCTIONS = ("stride", "leading_stride", "leading_size")


class LayoutRead(NamedTuple):
    """One call of `stride`, `leading_stride` or `leading_size`."""

    function: str
    tensor: str
    axis: int | None  # None if it is computed

    @property
    def text(self) -> str:
        return f"{self.function}({self.tensor}, {self.axis})"

    @property
    def parameter(self) -> str:
        """The name of the parameter that gets it, such as x_stride0."""
        return f"{self.tensor}_{self.function}{self.axis}"


def _axes(node: ast.expr) -> list[int | None]:
    match node:
        case ast.Constant(value=int() as axis):
            return [axis]
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() as axis)):
            return [-axis]
        case ast.IfExp():
            return _axes(node.body) + _axes(node.orelse)
    return [None]


def _reads_of(node: ast.AST) -> list[LayoutRead]:
    match node:
        case ast.Call(func=ast.Name(id=function), args=[ast.Name(id=tensor), axis]):
            return [LayoutRead(function, tensor, n) for n in _axes(axis) if function in _FUNCTIONS]
    return []


@functools.lru_cache(maxsize=4096)
def _reads_in(text: str) -> list[LayoutRead]:
    return [read for node in ast.walk(parse(text).tree) for read in _reads_of(node)]


def _of_strided(reads: Iterable[LayoutRead], signature: Signature) -> Iterator[LayoutRead]:
    """Those of strided tensors, with axes counted from the front."""
    for read in reads:
        if (tensor := signature.arguments.get(read.tensor)) and tensor.is_strided:
            if read.function == "stride" and read.axis is not None and read.axis < 0:
                read = read._replace(axis=read.axis + len(tensor.shape or ()))
            yield read


def layout_reads(texts: Iterable[str], signature: Signature) -> list[LayoutRead]:
    """What the expressions read of the layouts of strided tensors."""
    return [*_of_strided((read for text in texts for read in _reads_in(text)), signature)]


def as_layout_read(node: ast.expr, signature: Signature) -> LayoutRead | None:
    """The read, if the expression is nothing but one, with or without a cast."""
    match node:
        case ast.Call(args=[inner]) if parse(ast.unparse(node)).cast:
            return as_layout_read(inner, signature)
    reads = [*_of_strided(_reads_of(node), signature)]
    return reads[0] if len(reads) == 1 and reads[0].axis is not None else None


def stride_reads(tensor: Argument) -> list[LayoutRead]:
    return [LayoutRead("stride", tensor.name, axis) for axis in range(len(tensor.shape or ()))]


def leading_reads(tensor: Argument) -> list[LayoutRead]:
    """The size and the stride of each leading axis, in turn."""
    axes = range(MAX_LEADING_AXES if tensor.has_leading_axes else 0)
    return [LayoutRead(f"leading_{of}", tensor.name, n) for n in axes for of in ("size", "stride")]


def offset_range(tensor: Argument, step: str = "abs({})") -> str:
    """An expression for the distance, in elements, between a strided tensor's furthest elements.

    `step` is applied to each stride.
    """
    sizes, leading = (size.text for size in tensor.shape or ()), leading_reads(tensor)
    axes = [(size, read.text) for size, read in zip(sizes, stride_reads(tensor), strict=True)]
    if leading:
        axes[:1] = [(a.text, b.text) for a, b in zip(leading[::2], leading[1::2], strict=True)]
    spelled = ((size if size.isidentifier() else f"({size})", stride) for size, stride in axes)
    return " + ".join(f"({size} - 1) * {step.format(stride)}" for size, stride in spelled) or "0"


def _value_reads(node: ast.AST) -> Iterator[LayoutRead]:
    """The reads that the node's value is computed from, without those that are only tested."""
    yield from _reads_of(node)
    if not isinstance(node, ast.Compare):
        parts = (node.body, node.orelse) if isinstance(node, ast.IfExp) else None
        for part in parts or ast.iter_child_nodes(node):
            yield from _value_reads(part)


@functools.lru_cache(maxsize=4096)
def _value_reads_in(text: str) -> list[LayoutRead]:
    return [*_value_reads(parse(text).tree)]


def offset_ranges(text: str, signature: Signature) -> list[str]:
    """The `offset_range` of each strided tensor from whose strides the value is computed."""
    reads = _of_strided(_value_reads_in(text), signature)
    names = [read.tensor for read in reads if "stride" in read.function]
    return [offset_range(signature.arguments[name]) for name in dict.fromkeys(names)]


def narrow_stride_guards(ranges: Iterable[str], greatest: int) -> list[str]:
    """For a stride that is passed in a type whose largest value is `greatest`. The kernel computes
    offsets in that type, or in `int` if that is wider."""
    return [f"{each} <= {max(greatest, 2**31 - 1)}" for each in ranges if greatest < 2**32]


def _merged_axes(tensor: Argument, launched: list[LayoutRead], guarded: list[LayoutRead]) -> int:
    """How many leading axes the variant can tell apart."""
    first = {LayoutRead("stride", tensor.name, axis) for axis in (0, None)}
    if first.intersection(launched + guarded):
        return 1
    for reads in (launched, guarded):
        if axes := [each.axis for each in reads if each[:2] == ("leading_stride", tensor.name)]:
            return max(MAX_LEADING_AXES if axis is None else axis + 1 for axis in axes)
    return MAX_LEADING_AXES


def implied_guards(
    signature: Signature, launched: Sequence[str], guards: Sequence[str]
) -> list[str]:
    """Refuses leading axes that do not merge into as few as the variant reads, and views whose
    offsets overflow the type that a stride is cast to.

    `launched` has the expressions of the launches, and `guards` the variant's other guards.
    """
    found = []
    reads = layout_reads(launched, signature), layout_reads(guards, signature)
    for tensor in signature.tensors:
        if tensor.has_leading_axes and (count := _merged_axes(tensor, *reads)) < MAX_LEADING_AXES:
            found.append(f"leading_size({tensor.name}, {count}) == 1")
    for text in launched:
        if (dtype := parse(text).cast) and dtype.is_integer:
            found += narrow_stride_guards(offset_ranges(text, signature), dtype.bounds[1])
    return [guard for guard in dict.fromkeys(found) if guard not in guards]


def has_strided(signature: Signature) -> bool:
    return any(tensor.is_strided for tensor in signature.tensors)
