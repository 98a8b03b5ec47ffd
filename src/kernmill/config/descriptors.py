"""Reads `descriptors`: the TMA descriptors that a GPU function takes."""

from collections.abc import Collection, Mapping, Sequence

from kernmill_runtime.expressions import parse
from kernmill_runtime.signature import Argument, layout_option

from ..errors import suggestion
from ..model.spec import Clause, DescriptorSpec
from . import keys
from .document import Fields, YamlNode
from .names import Namespace

_MAX_RANK = 5


def _sizes_in_memory(tensor: Argument) -> list[str]:
    sizes = [size.text for size in tensor.shape or ()]
    if tensor.is_transposable:
        (rows, columns), option = sizes[-2:], layout_option(tensor.name)
        sizes[-2:] = (
            f"({columns}) if {option} else ({rows})",
            f"({rows}) if {option} else ({columns})",
        )
    return sizes


def _read_windows(node: YamlNode, namespace: Namespace, known: Sequence[str]) -> tuple[Clause, ...]:
    fields, clauses = Fields(node, keys.WINDOWS), list[Clause]()
    for key in keys.WINDOWS:
        if len(pair := fields[key].clauses()) != 2:
            raise node.error(f"windows needs {key} as [for the height, for the width]")
        clauses += (namespace.check(clause, known) for clause in pair)
    return tuple(clauses)


def _read_descriptor(
    name: str,
    node: YamlNode,
    tensors: Mapping[str, Argument],
    namespace: Namespace,
    known: Sequence[str],
    constants: Sequence[str],
    is_cuda: bool,
) -> DescriptorSpec | None:
    fields = Fields(node, keys.DESCRIPTOR)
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
    own = tuple(Clause(parse(size), node.place) for size in _sizes_in_memory(tensor))
    shape = tuple(namespace.check(size, known) for size in fields["shape"].clauses()) or own
    if not 1 <= len(shape) <= _MAX_RANK:
        raise node.error(f"a descriptor has 1 to {_MAX_RANK} axes, not {len(shape)}; give `shape`")
    check, readable = (namespace.check, known) if is_cuda else (namespace.check_fixed, constants)
    block = tuple(check(size, readable) for size in fields["block"].clauses())
    varying = tuple(size for size in block if not set(size.expression.names) <= set(constants))
    windows: tuple[Clause, ...] = ()
    if "windows" in fields:
        if not is_cuda:
            raise fields["windows"].error("only the backend cuda takes a descriptor with windows")
        if (len(shape), len(block)) != (4, 2):
            raise node.error("with windows, a tensor is NHWC, and a block is [pixels, channels]")
        windows = _read_windows(fields["windows"], namespace, known)
    elif len(block) != len(shape):
        raise fields["block"].error(f"block needs one size for each of {len(shape)} axes")
    swizzle = None
    if "swizzle" in fields:
        spelling = fields["swizzle"].text().lower()
        text = {"none": "0", "32b": "32", "64b": "64", "128b": "128"}.get(spelling)
        swizzle = namespace.check_fixed(fields["swizzle"].clause(text), constants)
    return DescriptorSpec(name, wanted, shape, block, swizzle, node.place, varying, windows)


def read_descriptors(
    node: YamlNode,
    tensors: Mapping[str, Argument],
    namespace: Namespace,
    known: Sequence[str],
    constants: Sequence[str],
    tunables: Collection[str],
    is_cuda: bool,
) -> tuple[DescriptorSpec, ...]:
    """`known` are the names that a call gives, and `constants` those that a variant does. Triton
    compiles a block's sizes in, whereas CUDA's may follow the call."""
    descriptors = []
    with namespace.declaring():
        for name, each in node.mapping().items():
            if name not in tensors:
                namespace.check_free(name, each, "a descriptor")
            if name in tunables:
                raise each.error(f"{name} is already a tunable, so it cannot be a descriptor")
            descriptors.append(
                _read_descriptor(name, each, tensors, namespace, known, constants, is_cuda)
            )
    return tuple(filter(None, descriptors))
