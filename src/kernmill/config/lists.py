"""Reads and checks the key `list` of an argument."""

from collections.abc import Mapping, Sequence

from kernmill_runtime.signature import Argument, Signature

from ..errors import suggestion
from ..model.spec import Types
from .document import YamlNode


def with_list_key(argument: Argument, node: YamlNode, types: Sequence[Types]) -> Argument:
    """`node` is true, or names the sizes that may differ among the items."""
    name, sizes = argument.name, [size.text for size in argument.shape or ()]
    is_flag = not node.is_list and node.is_boolean and node.text() not in sizes
    if is_flag and not node.boolean():
        return argument
    if len(sizes) < 2:
        raise node.error("the first axis of a list counts its items, which need one too: T[g, n]")
    plain = Argument(*argument[:4], is_zeroed=argument.is_zeroed)
    if argument != plain or any(argument.dtype(each).is_packed for each in types):
        raise node.error(
            f"{name} is a list, so it cannot be int4, optional, strided, transposable, broadcast "
            "or in place, or have an axis with `*` or `?`"
        )
    ragged = tuple(dict.fromkeys(() if is_flag else (item.text() for item in node.items())))
    for size in (size for size in ragged if size not in sizes[1:] or size == sizes[0]):
        raise node.error(f"{size} is no size of the items of {name}{suggestion(size, sizes[1:])}")
    return argument._replace(is_list=True, ragged=ragged)


def check_lists(signature: Signature, nodes: Mapping[str, YamlNode]) -> None:
    if not signature.lists:
        return
    first, varying = signature.lists[0], set(signature.ragged_sizes)
    for name, size in signature.derived.items():
        varying.update([name] if varying.intersection(size.names) else ())
    if all(each.role == "output" for each in signature.lists):
        nodes[first.name].report("a list among the outputs needs one among the inputs or updates")
    for tensor in signature.tensors:
        node, name = nodes[tensor.name], tensor.name
        if tensor.is_list and tensor.size_at(0) != first.size_at(0):
            node.report(
                f"all lists have as many items, so {name} must start with {first.size_at(0)}"
            )
        for each in (each for each in signature.lists if each.name in tensor.in_place):
            node.report(f"{each.name} is a list, so {name} cannot be in place of it")
        for size in tensor.shape or ():
            if size.text in tensor.ragged and size.text not in signature.free_sizes:
                node.report(f"{size.text} is computed, so it cannot differ among the items")
            elif size.text not in tensor.ragged and (read := varying.intersection(size.names)):
                can_list = tensor.is_list and size.text in signature.ragged_sizes
                advice = "name it under `list`" if can_list else f"no axis of {name} can read it"
                node.report(f"{min(read)} differs among the items of a list, so {advice}")
