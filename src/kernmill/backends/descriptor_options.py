"""The config key `descriptors`: the TMA descriptors that a CUDA or Triton function takes."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from kernmill_runtime.expressions import parse
from kernmill_runtime.signature import Argument, layout_option

from ..config.backend_keys import KeyScope, config_key
from ..config.document import Fields, YamlNode
from ..config.keys import EXPRESSIONS, TEXT, VALUE, Key, by_name, table
from ..errors import suggestion
from ..model.spec import BackendOptions, Clause, Implementation
from ..model.strides import stride_reads

_MAX_RANK = 5
_WINDOWS = {
    "size": Key("The rows and columns that a window spans.", EXPRESSIONS),
    "stride": Key("The rows and columns from one window to the next.", EXPRESSIONS),
    "padding": Key("The rows and columns of zeros on each side of an image.", EXPRESSIONS),
}
_DESCRIPTOR = {
    "tensor": Key("The argument or workspace that it describes.", TEXT),
    "block": Key("The sizes of what one copy moves, the outermost first.", EXPRESSIONS),
    "swizzle": Key("0, 32, 64 or 128 bytes. Triton chooses its own.", VALUE),
    "shape": Key("Sizes to view the tensor with, in place of its own.", EXPRESSIONS),
    "strides": Key("With `shape`, the stride of each of its axes, in elements.", EXPRESSIONS),
    "windows": Key("Makes it an im2col descriptor of NHWC images.", table(_WINDOWS, *_WINDOWS)),
}


class DescriptorSpec(NamedTuple):
    name: str
    tensor: str
    shape: tuple[Clause, ...]
    block: tuple[Clause, ...]
    swizzle: Clause | None  # known at compile time
    place: str
    varying: tuple[Clause, ...]  # the block's sizes that depend on the call
    windows: tuple[Clause, ...]  # size, stride and padding, each for the height and the width
    strides: tuple[Clause, ...]  # in elements; none if it is contiguous
    has_own_shape: bool


def _in_memory_order(tensor: Argument, by_axis: Iterable[str], place: str) -> tuple[Clause, ...]:
    texts = list(by_axis)
    if tensor.is_transposable:
        (rows, columns), option = texts[-2:], layout_option(tensor.name)
        texts[-2:] = (
            f"({columns}) if {option} else ({rows})",
            f"({rows}) if {option} else ({columns})",
        )
    return tuple(Clause(parse(text), place) for text in texts)


def _read_strides(
    node: YamlNode, fields: Fields, tensor: Argument, scope: KeyScope
) -> tuple[Clause, ...]:
    given = fields["strides"].clauses()
    if not (shape := fields["shape"].clauses()):
        if given:
            raise fields["strides"].error("`strides` needs `shape`")
        own = (read.text for read in stride_reads(tensor))
        return _in_memory_order(tensor, own, node.place) if tensor.is_strided else ()
    if tensor.is_strided and not given:
        raise node.error(f"{tensor.name} is strided, so a descriptor with `shape` needs `strides`")
    if given and len(given) != len(shape):
        raise fields["strides"].error(f"strides needs one for each of {len(shape)} axes")
    return tuple(scope.namespace.check(stride, scope.call_names) for stride in given)


def _read_windows(node: YamlNode, scope: KeyScope) -> tuple[Clause, ...]:
    fields, clauses = Fields(node, _WINDOWS), list[Clause]()
    for key in _WINDOWS:
        if len(pair := fields[key].clauses()) != 2:
            raise node.error(f"`windows` needs `{key}` as a pair: [height, width]")
        clauses += (scope.namespace.check(clause, scope.call_names) for clause in pair)
    return tuple(clauses)


def _read_descriptor(
    name: str, node: YamlNode, scope: KeyScope, is_cuda: bool
) -> DescriptorSpec | None:
    namespace, tensors = scope.namespace, scope.tensors
    known, constants = scope.call_names, scope.constant_names
    fields = Fields(node, _DESCRIPTOR)
    fields.require("tensor", "block")
    if "tensor" not in fields or "block" not in fields:
        return None
    tensor = tensors.get(wanted := fields["tensor"].text())
    if tensor is None:
        raise fields["tensor"].error(f"there is no tensor {wanted}{suggestion(wanted, tensors)}")
    if name in tensors and name != wanted:
        raise node.error(f"{name} is another tensor, so it cannot be a descriptor of {wanted}")
    if tensor.is_optional:
        raise fields["tensor"].error(f"{wanted} is optional, so it cannot have a descriptor")
    own = _in_memory_order(tensor, (size.text for size in tensor.shape or ()), node.place)
    shape = tuple(namespace.check(size, known) for size in fields["shape"].clauses()) or own
    if not 1 <= len(shape) <= _MAX_RANK:
        raise node.error(f"a descriptor has 1 to {_MAX_RANK} axes, not {len(shape)}; give `shape`")
    check, readable = (namespace.check, known) if is_cuda else (namespace.check_constant, constants)
    block = tuple(check(size, readable) for size in fields["block"].clauses())
    varying = tuple(size for size in block if not set(size.expression.names) <= set(constants))
    windows: tuple[Clause, ...] = ()
    if "windows" in fields:
        if not is_cuda:
            raise fields["windows"].error("only the backend cuda takes a descriptor with windows")
        if (len(shape), len(block)) != (4, 2):
            raise node.error("with windows, a tensor is NHWC, and a block is [pixels, channels]")
        windows = _read_windows(fields["windows"], scope)
    elif len(block) != len(shape):
        raise fields["block"].error(f"block needs one size for each of {len(shape)} axes")
    swizzle = None
    if "swizzle" in fields:
        spelling = fields["swizzle"].text().lower()
        text = {"none": "0", "32b": "32", "64b": "64", "128b": "128"}.get(spelling)
        swizzle = namespace.check_constant(fields["swizzle"].clause(text), constants)
    strides = _read_strides(node, fields, tensor, scope)
    details = varying, windows, strides, shape is not own
    return DescriptorSpec(name, wanted, shape, block, swizzle, node.place, *details)


def _read_descriptors(node: YamlNode, scope: KeyScope, is_cuda: bool) -> tuple[DescriptorSpec, ...]:
    descriptors = []
    with scope.namespace.declaring():
        for name, each in node.mapping().items():
            if name not in scope.tensors:
                scope.namespace.check_unused(name, each, "a descriptor")
            descriptors.append(_read_descriptor(name, each, scope, is_cuda))
    return tuple(filter(None, descriptors))


def descriptors_key(is_cuda: bool) -> tuple[DescriptorSpec, ...]:
    """Only CUDA takes im2col windows, and block sizes that depend on the call."""
    return config_key(
        "TMA descriptors, by the name of the parameter that takes each.",
        by_name(table(_DESCRIPTOR, "tensor", "block")),
        functools.partial(_read_descriptors, is_cuda=is_cuda),
        default=(),
    )


@dataclass(frozen=True)
class DescriptorOptions(BackendOptions):
    descriptors: tuple[DescriptorSpec, ...] = descriptors_key(is_cuda=False)

    @property
    def defined_names(self) -> tuple[str, ...]:
        return tuple(each.name for each in self.descriptors)

    @property
    def call_clauses(self) -> tuple[Clause, ...]:
        groups = ((*d.shape, *d.strides, *d.varying, *d.windows) for d in self.descriptors)
        return tuple(clause for group in groups for clause in group)

    def restrictions(self, implementation: str) -> list[str]:
        return [f"the descriptors of {implementation}"] if self.descriptors else []


def declared_descriptors(implementation: Implementation) -> tuple[DescriptorSpec, ...]:
    """Empty for a backend that takes no descriptors."""
    options = implementation.backend_options
    return options.descriptors if isinstance(options, DescriptorOptions) else ()
