"""Reads a whole YAML config."""

import contextlib
import dataclasses
import functools
import itertools
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..errors import BuildError
from ..model.captured import CapturedOptions
from ..model.project import TORCH
from ..model.spec import Bounds, Implementation, KernelSpec, Peer, Tolerance, Trim, Types
from ..model.targets import find_target
from ..util.quantities import parse_share, parse_size
from . import keys, names
from .backend_keys import BackendInfo, ConfigContext
from .data import read_data
from .document import Document, Fields, YamlNode
from .implementation import read_implementation
from .loading import load_tree
from .names import Namespace
from .paths import read_function
from .shapes import read_shapes, read_spread
from .signature import KernelScope, read_signature, read_types

_FRAMEWORKS = ("numpy", "torch", "cupy")


def _read_peer(framework: str, node: YamlNode, context: ConfigContext) -> Peer:
    if ":" in node.text():
        return Peer(framework, *read_function(node, context))
    if not re.fullmatch(r"[A-Za-z_]\w*(\.[A-Za-z_]\w*)+", node.text(), re.ASCII):
        raise node.error(f"write a peer as `{framework}.function` or `file.py:function`")
    return Peer(framework, None, node.text())


def _read_peers(node: YamlNode, context: ConfigContext) -> tuple[Peer, ...]:
    return tuple(
        peer
        for framework, listed in node.mapping(_FRAMEWORKS).items()
        for peer in listed.read_items(functools.partial(_read_peer, framework, context=context))
    )


class ParsedConfig(NamedTuple):
    """The caller may compile the formula, and must then call `raise_errors` on the document."""

    spec: KernelSpec  # incomplete if the document has errors
    fields: Fields
    has_formula: bool  # and a valid signature to compile it with


def _read_kernel_types(node: YamlNode, namespace: Namespace) -> tuple[Types, ...]:
    types = read_types(node)
    for combination in types:
        if uneven := combination.keys() ^ types[0].keys():
            raise node.error(f"every mapping in types must give {', '.join(sorted(uneven))}")
    for variable in types[0]:
        namespace.define(variable, node, "a type variable")
    return types


def _read_positive(node: YamlNode, or_zero: bool = False) -> float:
    number = node.number()
    if isinstance(number, bool) or not 0 <= number < float("inf") or (number == 0 and not or_zero):
        raise node.error(f"{node.label} must be above zero and finite, not {node.text()}")
    return number


def _read_bounds(node: YamlNode, may_be_scratch: bool = False) -> Bounds:
    """A scratch buffer has an infinite atol, and is not compared at all."""
    given = Fields(node, keys.TOLERANCE)
    if may_be_scratch and given.read("atol", YamlNode.number, 0.0) == float("inf"):
        return {"rtol": 0.0, "atol": float("inf")}
    if not node.mapping():
        raise node.error(f"give {node.label} an rtol or an atol, or leave it out")
    return {key: given.read(key, lambda n: _read_positive(n, True), 0.0) for key in keys.TOLERANCE}


def _read_tolerance(node: YamlNode, spec: KernelSpec, is_valid: bool) -> Tolerance:
    """`is_valid` says whether the outputs could be read."""
    outputs = [tensor.name for tensor in spec.signature.written]
    given = node.mapping()
    if spec.captured:  # its config does not say which pointers are written; `x.1` is a tuple's item
        texts = (CapturedOptions.of(each).arguments.items() for each in spec.implementations)
        pointers = {name for each in texts for name, text in each if "*" in text or "<" in text}
        outputs = [*sorted(pointers), *(n for n in given if n.partition(".")[0] in pointers)]
    if not any(value.is_mapping for value in given.values()):
        if named := [name for name in given if name in outputs and name not in keys.TOLERANCE]:
            raise given[named[0]].error(f"write `{named[0]}: {{rtol: NUMBER, atol: NUMBER}}`")
        return _read_bounds(node)
    for name, value in given.items():
        if name in keys.TOLERANCE and not value.is_mapping:
            raise value.error(f"{name} stands beside outputs; move it into each that needs it")
    by_output = {}
    for name, value in node.mapping(outputs if is_valid else None).items():
        with node.collecting_errors():
            by_output[name] = _read_bounds(value, bool(spec.captured))
    return by_output


def _read_reference(node: YamlNode, context: ConfigContext) -> tuple[str, ...]:
    if not node.is_mapping:
        return read_function(node, context)
    given = Fields(node, keys.REFERENCE)
    given.require("function")
    function = given.read("function", lambda each: read_function(each, context), ("", ""))
    arrays = given.read("arrays", lambda each: each.choice("numpy", TORCH), "numpy")
    return (*function, TORCH) if arrays == TORCH else function


def _read_trim(node: YamlNode) -> Trim:
    def read(parse: Callable[[str, str], float], value: YamlNode) -> float:
        with value.locating_errors():
            return parse(value.text(), f"{value.label}: ")

    given = Fields(node, keys.TRIM)
    return Trim(
        given.read("loss", functools.partial(read, parse_share), None),
        given.read("size", functools.partial(read, parse_size), None),
    )


def _compete(first: Implementation, second: Implementation) -> bool:
    kinds = [{find_target(name).kind for name in each.targets} for each in (first, second)]
    return bool(kinds[0] & kinds[1]) and any(types in second.types for types in first.types)


def _check_dynamic_agrees(implementations: Sequence[Implementation], node: YamlNode) -> None:
    """Variants are timed against each other only if they have the same options compiled in."""
    for first, second in itertools.combinations(implementations, 2):
        if (uneven := set(first.dynamic) ^ set(second.dynamic)) and _compete(first, second):
            raise node.mapping()[second.name].error(
                f"{first.name} and {second.name} compete for the same calls, so "
                f"{', '.join(sorted(uneven))} must be dynamic in both or in neither"
            )


def _read_implementations(
    node: YamlNode, kernel: KernelScope, context: ConfigContext
) -> tuple[Implementation, ...]:
    implementations = []
    if not node.mapping():
        raise node.error("implementations is empty")
    for name, each in node.mapping().items():
        with node.collecting_errors():
            implementations.append(read_implementation(name, each, kernel, context))
    if not node.document.errors:
        _check_dynamic_agrees(implementations, node)
    return tuple(implementations)


def _read_kernel(name: str, path: str, fields: Fields, context: ConfigContext) -> ParsedConfig:
    """Reads all top-level keys but those that a config with a KernelReader has too."""
    root, namespace = fields.node, Namespace(fields.node.document)
    has_formula = "formula" in fields
    if not has_formula:
        fields.require("reference")
    fields.require("implementations")
    errors_before = len(root.document.errors)
    types: tuple[Types, ...] = ({},)
    with namespace.declaring():
        types = _read_kernel_types(fields["types"], namespace)
    signature = read_signature(fields, types, namespace)
    is_valid = len(root.document.errors) == errors_before
    kernel = KernelScope(signature, types, namespace, is_valid, has_formula)
    kernel = kernel._replace(
        shapes=read_shapes(fields["shapes"], kernel, types),
        spread=fields.read("spread", lambda node: read_spread(node, kernel), ()),
    )
    known = [*namespace.kinds, *names.type_names(types[0])]
    spec = KernelSpec(
        name=name,
        path=path,
        signature=signature,
        types=types,
        reference=fields.read("reference", lambda n: _read_reference(n, context), ("", "")),
        data=fields.read("data", lambda node: read_data(node, kernel, context), {}),
        flops=fields.read("flops", lambda n: namespace.check(n.clause(), known).expression, None),
        build=fields.read("build", lambda node: node.choice("all", "tuned"), "all"),
        trim=fields.read("trim", _read_trim, Trim()),
        implementations=fields.read(
            "implementations", lambda node: _read_implementations(node, kernel, context), ()
        ),
        peers=fields.read("peers", lambda node: _read_peers(node, context), ()),
    )
    return ParsedConfig(spec, fields, has_formula and is_valid)


def _backend_with_reader(fields: Fields, context: ConfigContext) -> BackendInfo | None:
    """The first of the config's backends that has a KernelReader."""
    try:
        implementations = fields["implementations"].mapping()
    except BuildError:  # the reader reports this in its turn, with the file's other errors
        return None
    for node in implementations.values():
        with contextlib.suppress(BuildError, KeyError):  # and these too
            backend = context.backend(node.mapping()["backend"].text().lower())
            if backend.kernel_reader:
                return backend
    return None


def read_config(name: str, path: str, content: bytes, context: ConfigContext) -> ParsedConfig:
    """Raises BuildError if the file is not YAML. Other errors are collected in the document."""
    root, anchor_lines = load_tree(path, content)
    document = Document(path, anchor_lines, content)
    node = YamlNode(document, root, "the config")
    is_captured = node.is_mapping and keys.SPECIALIZATIONS in node.mapping()
    fields = Fields(node, keys.CAPTURED if is_captured else keys.KERNEL)
    backend = _backend_with_reader(fields, context)
    if is_captured:
        from .captured_spec import read_captured_spec  # other configs need none of its imports

        reference: tuple[str, ...] = ("", "")
        reference = fields.read("reference", lambda n: _read_reference(n, context), reference)
        spec, has_formula = read_captured_spec(name, path, fields, context, reference), False
    elif backend and backend.kernel_reader:
        for key in keys.KERNEL:
            if key in fields and key not in keys.WITH_KERNEL_READER:
                fields[key].report(f"with backend: {backend.traits.name}, a config has no {key}")
        spec, has_formula = backend.kernel_reader.read(name, path, fields, context), False
    else:
        spec, _, has_formula = _read_kernel(name, path, fields, context)
    is_valid = not document.errors
    spec = dataclasses.replace(
        spec,
        tolerance=fields.read(
            "tolerance", lambda node: _read_tolerance(node, spec, is_valid), spec.tolerance
        ),
        timeout=fields.read("timeout", _read_positive, spec.timeout),
        on_failure=fields.read("on_failure", lambda node: node.choice("stop", "skip"), "stop"),
        description=fields.read("description", YamlNode.text, spec.description),
    )
    return ParsedConfig(spec, fields, has_formula)
