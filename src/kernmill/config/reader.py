"""Reads a whole config."""

from collections.abc import Mapping

from . import names
from .document import Node, parse_document
from .implementation import KernelFacts, Surroundings, read_implementation, read_path
from .names import Namespace, check_names
from .signature import read_shapes, read_signature, read_types
from .spec import KernelSpec, Types

DEFAULT_TIMEOUT = 60.0
KEYS = (
    "types", "inputs", "outputs", "updates", "sizes", "requires", "reference", "shapes", "flops",
    "tolerance", "timeout", "on_failure", "implementations",
)  # fmt: skip


def _read_kernel_types(node: Node, namespace: Namespace) -> tuple[Types, ...]:
    types = read_types(node)
    for combination in types:
        if uneven := combination.keys() ^ types[0].keys():
            raise node.error(f"every mapping in types must give {', '.join(sorted(uneven))}")
    for variable in types[0]:
        namespace.define(variable, node, "a type variable")
    return types


def _read_reference(node: Node, surroundings: Surroundings) -> tuple[str, str]:
    file, colon, function = node.text().rpartition(":")
    if not colon or not function.strip().isidentifier():
        raise node.error(f"write the reference as `file.py:function`, not `{node.text()}`")
    return read_path(file.strip(), node, surroundings), function.strip()


def _read_positive(node: Node, or_zero: bool = False) -> float:
    number = node.number()
    if not 0 <= number < float("inf") or (number == 0 and not or_zero):
        raise node.error(f"{node.label} must be above zero and finite, not {node.text()}")
    return number


def _read_tolerance(node: Node) -> Mapping[str, float]:
    given = node.mapping(("rtol", "atol"))
    return {
        key: _read_positive(given[key], True) if key in given else 0 for key in ("rtol", "atol")
    }


def _read_on_failure(node: Node) -> str:
    if node.text() not in ("stop", "skip"):
        raise node.error(f"on_failure is stop or skip, not {node.text()}")
    return node.text()


def read_config(name: str, path: str, content: bytes, surroundings: Surroundings) -> KernelSpec:
    root = parse_document(path, content)
    fields = {key: node for key, node in root.mapping(KEYS).items() if not node.is_null}
    empty = root.piece("")
    namespace = Namespace()
    types = _read_kernel_types(fields.get("types", empty), namespace)
    signature = read_signature(root, fields, types, namespace)
    shapes = read_shapes(fields.get("shapes", empty), signature, types)
    flops = None
    if "flops" in fields:
        known = [*namespace.kinds, *names.type_names(types[0])]
        flops = check_names(fields["flops"].clause(), known).expression
    if "reference" not in fields:
        raise root.error("the config lacks `reference`, which variants are verified against")
    listed = fields.get("implementations", empty).mapping()
    if not listed:
        raise root.error("the config lacks `implementations`")
    kernel = KernelFacts(signature, types, shapes, namespace)
    return KernelSpec(
        name=name,
        path=path,
        signature=signature,
        types=types,
        reference=_read_reference(fields["reference"], surroundings),
        flops=flops,
        tolerance=_read_tolerance(fields["tolerance"]) if "tolerance" in fields else None,
        timeout=_read_positive(fields["timeout"]) if "timeout" in fields else DEFAULT_TIMEOUT,
        on_failure=_read_on_failure(fields["on_failure"]) if "on_failure" in fields else "stop",
        implementations=tuple(
            read_implementation(key, node, kernel, surroundings) for key, node in listed.items()
        ),
    )
