"""Reads a whole config."""

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Callable, Mapping, Sequence

from ..errors import BuildError
from ..model.project import is_misa_file
from ..model.spec import DEFAULT_TIMEOUT, DataRule, Implementation, KernelSpec, Trim, Types
from ..model.targets import find_target
from ..util.quantities import parse_share, parse_size
from . import keys, names
from .data import read_data
from .document import Fields, YamlNode, parse_document
from .implementation import KernelFacts, read_implementation
from .names import Namespace
from .paths import ConfigContext, read_function
from .peers import read_peers
from .signature import read_signature, read_types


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


def _read_tolerance(node: YamlNode) -> Mapping[str, float]:
    given = Fields(node, keys.TOLERANCE)
    if not node.mapping():
        raise node.error("give tolerance an rtol or an atol, or leave it out")
    return {key: given.read(key, lambda n: _read_positive(n, True), 0.0) for key in keys.TOLERANCE}


def _read_trim(node: YamlNode) -> Trim:
    def read(parse: Callable[[str, str], float], value: YamlNode) -> float:
        with value.blamed():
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
    """Variants are timed against each other only within a flavor."""
    for first, second in itertools.combinations(implementations, 2):
        if (uneven := set(first.dynamic) ^ set(second.dynamic)) and _compete(first, second):
            raise node.mapping()[second.name].error(
                f"{first.name} and {second.name} compete for the same calls, so "
                f"{', '.join(sorted(uneven))} must be dynamic in both or in neither"
            )


def _read_implementations(
    node: YamlNode, kernel: KernelFacts, surroundings: ConfigContext
) -> tuple[Implementation, ...]:
    implementations = []
    if not node.mapping():
        raise node.error("implementations is empty")
    for name, each in node.mapping().items():
        with node.noting_errors():
            implementations.append(read_implementation(name, each, kernel, surroundings))
    if not node.document.errors:
        _check_dynamic_agrees(implementations, node)
    return tuple(implementations)


def _read_kernel(name: str, path: str, fields: Fields, surroundings: ConfigContext) -> KernelSpec:
    """With all but what a generated kernel has too."""
    root, namespace = fields.node, Namespace(fields.node.document)
    has_a_formula = "formula" in fields
    fields.require(*["reference"] * (not has_a_formula), "implementations")
    errors_before_the_signature = len(root.document.errors)
    types: tuple[Types, ...] = ({},)
    with namespace.declaring():
        types = _read_kernel_types(fields["types"], namespace)
    signature = read_signature(fields, types, namespace)
    is_sound = len(root.document.errors) == errors_before_the_signature
    kernel = KernelFacts(signature, types, (), namespace, is_sound, has_a_formula=has_a_formula)
    shapes = kernel.read_shapes(fields["shapes"], types)
    spread = fields.read("spread", kernel.read_spread, kernel.spread)
    kernel = dataclasses.replace(kernel, shapes=shapes, spread=spread)
    known = [*namespace.kinds, *names.type_names(types[0])]

    def data(node: YamlNode) -> dict[str, DataRule]:
        arguments = signature, types, namespace, surroundings
        return read_data(node, *arguments) if namespace.is_whole else {}

    spec = KernelSpec(
        name=name,
        path=path,
        signature=signature,
        types=types,
        reference=fields.read("reference", lambda n: read_function(n, surroundings), ("", "")),
        data=fields.read("data", data, {}),
        flops=fields.read("flops", lambda n: namespace.check(n.clause(), known).expression, None),
        tolerance=None,
        timeout=DEFAULT_TIMEOUT,
        on_failure="stop",
        build=fields.read("build", lambda node: node.word("all", "tuned"), "all"),
        trim=fields.read("trim", _read_trim, Trim()),
        implementations=fields.read(
            "implementations", lambda node: _read_implementations(node, kernel, surroundings), ()
        ),
        peers=fields.read("peers", lambda node: read_peers(node, surroundings), ()),
    )
    if has_a_formula and is_sound:
        from .formula import with_formula  # other projects need not wait for its compiler

        with root.noting_errors():
            return with_formula(spec, fields)
    return spec


def _uses_the_generator(fields: Fields) -> bool:
    with contextlib.suppress(BuildError):  # the usual reader will tell what is wrong
        named = (
            each.mapping().get("backend") for each in fields["implementations"].mapping().values()
        )
        return any(each and each.text().lower() == keys.GENERATOR for each in named)
    return False


def read_config(name: str, path: str, content: bytes, surroundings: ConfigContext) -> KernelSpec:
    """Raises one BuildError, with a line for each of the file's errors."""
    if is_misa_file(path):
        from ..misa.config.from_config_file import (
            read_misa,  # other projects need not wait for the generator
        )

        return read_misa(name, path, content, surroundings)
    root = parse_document(path, content)
    fields = Fields(root, keys.KERNEL)
    if _uses_the_generator(fields):
        from ..misa.config.from_yaml import read_generated

        spec = read_generated(name, path, fields, surroundings)
    else:
        spec = _read_kernel(name, path, fields, surroundings)
    spec = dataclasses.replace(
        spec,
        tolerance=fields.read("tolerance", _read_tolerance, None),
        timeout=fields.read("timeout", _read_positive, spec.timeout),
        on_failure=fields.read("on_failure", lambda node: node.word("stop", "skip"), "stop"),
        description=fields.read("description", YamlNode.text, spec.description),
    )
    root.document.raise_errors()
    return spec
