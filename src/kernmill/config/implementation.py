"""Reads one entry of `implementations`."""

import itertools
import math
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from kernmill_runtime.signature import Signature

from ..errors import suggestion
from ..model.combinations import check_space
from ..model.spec import BackendTraits, Clause, Implementation, Types, Value, Workload
from ..model.targets import find_target
from . import keys, names
from .descriptors import read_descriptors
from .document import MAX_ERRORS, Fields, YamlNode
from .launches import read_launches, read_workspace
from .let import read_let
from .names import TARGET_NAMES, Namespace
from .paths import ConfigContext, read_libraries, read_paths, read_sources
from .shapes import read_shapes
from .signature import read_types
from .spread import read_spread
from .values import check_macro_name, read_values

MAX_OPTION_COMBINATIONS = 4096
# Stands for a backend that is misspelt, so that the other keys are still checked.
_ANY_BACKEND = BackendTraits("", ("cpu", "nvidia", "amd"), ("host",), tuple(keys.OF_SOME_BACKENDS))


@dataclass(frozen=True)
class KernelFacts:
    """What an implementation inherits."""

    signature: Signature
    types: tuple[Types, ...]
    shapes: tuple[Workload, ...]
    namespace: Namespace
    is_sound: bool  # types and signature had no errors
    spread: tuple[Workload, ...] = ()
    has_a_formula: bool = False

    def read_spread(self, node: YamlNode) -> tuple[Workload, ...]:
        return read_spread(node, self.signature, self.is_sound) if self.namespace.is_whole else ()

    def read_shapes(self, node: YamlNode, types: Sequence[Types]) -> tuple[Workload, ...]:
        if not self.namespace.is_whole:  # nothing says which names a shape must have
            return ()
        return read_shapes(node, self.signature, types, self.is_sound)


def read_targets(node: YamlNode, backend: BackendTraits) -> tuple[str, ...]:
    targets = []
    for item in node.items():
        for name in item.text().split(","):
            with item.noting_errors(), item.blamed():
                if not backend.builds(find_target(name.strip())):
                    item.note(f"the backend {backend.name} cannot build for {name}")
            targets.append(name.strip())
    if not targets:
        raise node.error("targets is empty")
    return tuple(targets)


def _narrow_types(node: YamlNode, offered: Sequence[Types]) -> tuple[Types, ...]:
    noted = len(node.document.errors)
    for group in node.items():
        group.mapping(offered[0].keys())
    wanted = read_types(node)
    if len(node.document.errors) > noted:
        return tuple(offered)
    for part in wanted:
        if not any(part.items() <= types.items() for types in offered):
            listed = ", ".join(f"{variable}: {dtype}" for variable, dtype in part.items())
            raise node.error(f"the kernel's types do not include {listed}")
    return tuple(t for t in offered if any(part.items() <= t.items() for part in wanted))


def _read_tunables(
    node: YamlNode, namespace: Namespace
) -> tuple[dict[str, tuple[Value, ...]], ...]:
    groups = []
    for group in node.items():
        tunables: dict[str, tuple[Value, ...]] = {}
        for name, values in group.mapping().items():
            tunables[name] = ()
            with node.noting_errors():
                check_macro_name(name, values, "tunable")
                namespace.check_free(name, values, "a tunable")
                tunables[name] = read_values(values, "tunable")
        groups.append(tunables)
    return tuple(groups) or ({},)


def _read_flags(node: YamlNode) -> tuple[str, ...]:
    """One string is split as a shell would; the items of a list are left whole."""
    try:
        words = [item.text() for item in node.items()]
        return tuple(words if node.is_list else shlex.split(" ".join(words)))
    except ValueError as error:
        raise node.error(f"cannot split flags: {error}") from None


def _read_openmp(node: YamlNode) -> bool | Literal["auto"]:
    if node.text() == "auto":
        return "auto"
    if not node.piece(node.text()).is_switch:
        raise node.error(f"openmp must be true, false or auto, not {node.text()}")
    return node.boolean()


def _read_backend(node: YamlNode, surroundings: ConfigContext) -> BackendTraits:
    named = node.mapping().get("backend")
    if named and not named.is_null:
        name = named.text().lower()
        with node.noting_errors(), named.blamed():
            return surroundings.backend(name)
    return _ANY_BACKEND


def _read_dynamic(node: YamlNode, kernel: KernelFacts) -> tuple[str, ...]:
    options, listed = kernel.signature.options, {item.text(): item for item in node.items()}
    for name, item in listed.items():
        if name not in options and kernel.namespace.is_whole:
            item.note(f"dynamic names {name}, which is no option{suggestion(name, options)}")
    return tuple(name for name in listed if name in options)


def _combine_options(
    signature: Signature, dynamic: Sequence[str], node: YamlNode
) -> tuple[dict[str, Value], ...]:
    if math.prod(map(len, signature.options.values())) > MAX_OPTION_COMBINATIONS:
        raise node.error(f"options may have at most {MAX_OPTION_COMBINATIONS:,} combinations")
    compiled = {name: values for name, values in signature.options.items() if name not in dynamic}
    chosen = itertools.product(*compiled.values())
    return tuple(dict(zip(compiled, values, strict=True)) for values in chosen)


def check_name(name: str, node: YamlNode) -> None:
    if not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,39}", name):
        node.note("name an implementation with up to 40 ASCII letters, digits, `_` and `-`")


def _check_generated(fields: Fields, backend: BackendTraits) -> None:
    if backend.name and backend.name not in keys.FORMULA_TUNABLES:
        known = " or ".join(keys.FORMULA_TUNABLES)
        fields.node.note(f"a formula becomes {known}, so with {backend.name} it needs a `source`")
    for key in (*keys.IMPLEMENTATION, *backend.keys):
        if key in fields and key not in keys.OF_A_FORMULA:
            fields[key].note(f"{key} is for an implementation that has a `source` of its own")


def _read_implementation(
    name: str, node: YamlNode, kernel: KernelFacts, surroundings: ConfigContext
) -> Implementation:
    check_name(name, node)
    errors, namespace = node.document.errors, kernel.namespace
    backend = _read_backend(node, surroundings)
    fields = Fields(node, (*keys.IMPLEMENTATION, *backend.keys))
    needs_targets = () if backend.default_targets else ("targets",)
    of_launches = keys.GEOMETRY if "launches" in fields else ()
    required = ["source", *(key for key in backend.required_keys if key not in of_launches)]
    if is_generated := kernel.has_a_formula and "source" not in fields:
        _check_generated(fields, backend)
    fields.require("backend", *(() if is_generated else required), *needs_targets)

    def clauses(key: str) -> tuple[Clause, ...]:
        return fields.read(key, YamlNode.clauses, ())

    errors_before_the_space = len(errors)
    tunables: tuple[dict[str, tuple[Value, ...]], ...] = fields.read(
        "tunables", lambda each: _read_tunables(each, namespace), ({},)
    )
    everywhere = [key for key in tunables[0] if all(key in group for group in tunables)]
    everywhere += keys.FORMULA_TUNABLES.get(backend.name, ()) if is_generated else ()
    constants = [*everywhere, *names.type_names(kernel.types[0]), *TARGET_NAMES]
    dynamic: tuple[str, ...] = fields.read("dynamic", lambda each: _read_dynamic(each, kernel), ())
    constants += (option for option in kernel.signature.options if option not in dynamic)
    of_a_variant = [*constants, *(key for group in tunables for key in group)]
    of_a_call = [*namespace.kinds, *constants]
    tuned = {key for group in tunables for key in group}
    conditions = clauses("constraints")
    read_let(fields["let"], namespace, of_a_call, tunables, conditions)
    constraints = tuple(namespace.check_fixed(each, of_a_variant, True) for each in conditions)
    types = fields.read("types", lambda each: _narrow_types(each, kernel.types), kernel.types)
    targets = fields.read("targets", lambda n: read_targets(n, backend), backend.default_targets)
    has_a_space = namespace.is_whole and targets and len(errors) == errors_before_the_space
    workspace = read_workspace(fields["workspace"], kernel.types, namespace, of_a_call, tuned)
    of_a_launch = [*of_a_call, *(each.tensor.name for each in workspace)]
    scratch = (each.tensor for each in workspace)
    tensors = {tensor.name: tensor for tensor in (*kernel.signature.tensors, *scratch)}
    descriptors = read_descriptors(
        fields["descriptors"],
        tensors,
        namespace,
        of_a_call,
        constants,
        tuned,
        backend.name == "cuda",
    )
    of_a_launch += (each.name for each in descriptors)
    first, *later = read_launches(fields, backend, namespace, of_a_launch)
    sources: tuple[str, ...] = fields.read(
        "source", lambda each: read_sources(each, backend, surroundings), ()
    )
    implementation = Implementation(
        name=name,
        place=node.place,
        backend=backend,
        sources=sources,
        source=sources[0] if sources else "",
        targets=targets,
        types=types,
        shapes=fields.read("shapes", lambda each: kernel.read_shapes(each, types), kernel.shapes),
        spread=fields.read("spread", kernel.read_spread, kernel.spread),
        tunables=tunables,
        constraints=constraints,
        guards=tuple(namespace.check(each, of_a_call, True) for each in clauses("guard")),
        suits=tuple(namespace.check(each, of_a_call, True) for each in clauses("suits")),
        abbreviations=namespace.abbreviations,
        **first._asdict(),
        descriptors=descriptors,
        compiler=fields.read("compiler", lambda n: n.word("auto", "nvrtc", "nvcc"), "auto"),
        starts_early=fields.read("starts_early", YamlNode.boolean, None),
        later_launches=tuple(later),
        workspace=workspace,
        options=_combine_options(kernel.signature, dynamic, node),
        dynamic=dynamic,
        flags=fields.read("flags", _read_flags, ()),
        include=fields.read("include", lambda each: read_paths(each, surroundings), ()),
        libraries=fields.read("libraries", lambda each: read_libraries(each, surroundings), ()),
        plugins=fields.read("plugins", lambda each: read_paths(each, surroundings), ()),
        openmp=fields.read("openmp", _read_openmp, False),
        is_optional=fields.read("optional", YamlNode.boolean, False),
        atomic=fields.read("atomic", YamlNode.boolean, False),
    )
    if has_a_space and not is_generated and len(errors) < MAX_ERRORS:
        with node.noting_errors():
            check_space(implementation)
    return implementation


def read_implementation(
    name: str, node: YamlNode, kernel: KernelFacts, surroundings: ConfigContext
) -> Implementation:
    try:
        return _read_implementation(name, node, kernel, surroundings)
    finally:
        kernel.namespace.abbreviations = {}
