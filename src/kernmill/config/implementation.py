"""Reads one entry of `implementations`."""

import difflib
import functools
import itertools
import math
import re
from collections.abc import Mapping, Sequence

from kernmill_runtime.signature import Signature

from ..errors import suggestion
from ..model.combinations import check_space
from ..model.spec import BackendTraits, Clause, Implementation, Types, Value, Workload
from ..model.targets import find_target
from . import keys, names
from .autotune import (
    Tunables,
    asks_for_autotune,
    may_have_decorators,
    module_source,
    read_autotune,
    read_module,
)
from .backend_keys import ConfigContext, KeyScope, declared_keys, read_options
from .document import Fields, YamlNode
from .launches import read_launches, read_workspace, required_geometry
from .let import read_let
from .names import TARGET_NAMES, Namespace
from .paths import read_sources
from .shapes import read_shapes, read_spread
from .signature import KernelScope, check_macro_name, read_types, read_values

MAX_OPTION_COMBINATIONS = 4096
# Replaces a misspelt backend, so that the keys which all backends share are still checked.
_UNKNOWN_BACKEND = BackendTraits(
    "", ("cpu", "nvidia", "amd"), ("host",), geometry=tuple(keys.GEOMETRY), takes_composites=True
)


def read_targets(node: YamlNode, backend: BackendTraits) -> tuple[str, ...]:
    targets = []
    for item in node.items():
        for name in item.text().split(","):
            with item.collecting_errors(), item.locating_errors():
                if not backend.builds(find_target(name.strip())):
                    item.report(f"the backend {backend.name} cannot build for {name}")
            targets.append(name.strip())
    if not targets:
        raise node.error("targets is empty")
    return tuple(targets)


def _narrow_types(node: YamlNode, available: Sequence[Types]) -> tuple[Types, ...]:
    errors_before = len(node.document.errors)
    for group in node.items():
        group.mapping(available[0].keys())
    wanted = read_types(node)
    if len(node.document.errors) > errors_before:
        return tuple(available)
    for part in wanted:
        if not any(part.items() <= types.items() for types in available):
            listed = ", ".join(f"{variable}: {dtype}" for variable, dtype in part.items())
            raise node.error(f"the kernel's types do not include {listed}")
    return tuple(t for t in available if any(part.items() <= t.items() for part in wanted))


def _read_tunables(node: YamlNode, namespace: Namespace) -> Tunables:
    groups = []
    for group in node.items():
        tunables: dict[str, tuple[Value, ...]] = {}
        for name, values in group.mapping().items():
            tunables[name] = ()
            with node.collecting_errors():
                check_macro_name(name, values, "tunable")
                namespace.check_unused(name, values, "a tunable")
                tunables[name] = read_values(values, "tunable")
        groups.append(tunables)
    return tuple(groups) or ({},)


def _read_backend(node: YamlNode, context: ConfigContext) -> BackendTraits:
    named = node.mapping().get("backend")
    if named and not named.is_null:
        name = named.text().lower()
        with node.collecting_errors(), named.locating_errors():
            return context.backend(name).traits
    return _UNKNOWN_BACKEND


def _read_dynamic(node: YamlNode, kernel: KernelScope) -> tuple[str, ...]:
    options, listed = kernel.signature.options, {item.text(): item for item in node.items()}
    for name, item in listed.items():
        if name not in options and kernel.namespace.is_complete:
            item.report(f"dynamic names {name}, which is no option{suggestion(name, options)}")
    return tuple(name for name in listed if name in options)


def _read_specialize(
    node: YamlNode, kernel: KernelScope, let: Mapping[str, Clause], shapes: Sequence[Workload]
) -> dict[str, Clause]:
    """The sizes and scalars come first, since the definitions in `let` may read them."""
    scalars = {scalar.name: scalar for scalar in kernel.signature.scalars}
    known, found = [*kernel.signature.sizes, *scalars], {}
    for name, item in node.joined_items():
        if name in known:
            found[name] = item.clause(name)
        elif not name.isidentifier():
            raise item.error(f"specialize takes names; give `{name}` one in `let`, and list that")
        elif name not in let and kernel.namespace.is_complete:
            what = "size, scalar or name in `let`"
            raise item.error(
                f"specialize names {name}, which is no {what}{suggestion(name, known)}"
            )
    found |= let
    read = {name for clause in found.values() for name in clause.expression.names}
    if found and not shapes and not node.document.errors:
        raise node.error("specialize takes its values from `shapes`, and there are none")
    for name in sorted(read & scalars.keys()):
        if scalars[name].default is None and not all(name in shape for shape in shapes):
            raise node.error(f"specialize needs the value of {name}; give it in every shape")
    return found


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
        node.report("name an implementation with up to 40 ASCII letters, digits, `_` and `-`")


def _read_fields(node: YamlNode, backend: BackendTraits, has_formula: bool) -> Fields:
    """Reports unknown keys, missing keys, and those that do not go with a formula."""
    own = (*backend.geometry, *declared_keys(backend.options))
    unchecked = []
    if not backend.name:  # any key may be the unknown backend's, unless it looks like a typo
        near = functools.partial(difflib.get_close_matches, cutoff=0.8)
        unchecked = [key for key in node.mapping() if not near(key, keys.IMPLEMENTATION)]
    fields = Fields(node, (*keys.IMPLEMENTATION, *own, *unchecked))
    fields.require("backend")
    if "module" in fields and backend.name and not backend.takes_modules:
        fields["module"].report(f"the backend {backend.name} takes a `source`, and no `module`")
    elif "module" in fields and "source" in fields:
        fields["module"].report("`module` takes the place of `source`, so give only one")
    if has_formula and "source" not in fields and "module" not in fields:
        if backend.name and backend.name not in keys.FORMULA_TUNABLES:
            known = " or ".join(keys.FORMULA_TUNABLES)
            node.report(f"a formula becomes {known}, so with {backend.name} it needs a `source`")
        for key in (*keys.IMPLEMENTATION, *own):
            if key in fields and key not in keys.FORMULA_IMPLEMENTATION:
                fields[key].report(f"{key} is for an implementation that has a `source` of its own")
    else:
        fields.require("module" if "module" in fields else "source")
        if "launches" not in fields:
            fields.require(*required_geometry(backend))
    if not backend.default_targets:
        fields.require("targets")
    return fields


def read_implementation(
    name: str, node: YamlNode, kernel: KernelScope, context: ConfigContext
) -> Implementation:
    check_name(name, node)
    errors, namespace = node.document.errors, kernel.namespace
    namespace.tunables, namespace.abbreviations = (), {}  # forget the last implementation's
    backend = _read_backend(node, context)
    fields = _read_fields(node, backend, kernel.has_formula)
    is_generated = kernel.has_formula and "source" not in fields and "module" not in fields
    module = fields.read("module", read_module, None) if backend.takes_modules else None
    sources: tuple[str, ...] = (module_source(module),) if module else ()
    sources = fields.read("source", lambda n: read_sources(n, backend, context), sources)
    is_decorated = backend.takes_modules and bool(
        module or (sources and may_have_decorators(sources[0], context))
    )

    errors_before = len(errors)
    targets = fields.read("targets", lambda n: read_targets(n, backend), backend.default_targets)
    listed: list[str] = fields.read("specialize", lambda n: [each.text() for each in n.items()], [])
    autotuned: Tunables | None = None
    asks = backend.takes_modules and asks_for_autotune(fields)
    lists_tunables = "tunables" in fields and not asks
    with namespace.declaring():
        if is_decorated and not lists_tunables and len(errors) == errors_before:
            describe = functools.partial(context.describe_functions, backend.name)
            taken = [*namespace.kinds, *listed]
            autotuned = read_autotune(fields, describe, sources[0], module, targets, taken)
        if asks and not autotuned and len(errors) == errors_before:
            raise fields["tunables"].error("the function has no autotune configs")
    tunables = autotuned or ({},)
    if lists_tunables:
        tunables = fields.read("tunables", lambda each: _read_tunables(each, namespace), tunables)
    namespace.tunables = list(dict.fromkeys(key for group in tunables for key in group))
    namespace.choices = dict(kernel.signature.options) | {
        key: [value for group in tunables for value in group.get(key, ())]
        for key in namespace.tunables
    }
    dynamic: tuple[str, ...] = fields.read("dynamic", lambda each: _read_dynamic(each, kernel), ())
    constant_names = [
        *(key for key in namespace.tunables if all(key in group for group in tunables)),
        *(keys.FORMULA_TUNABLES.get(backend.name, ()) if is_generated else ()),
        *names.type_names(kernel.types[0]),
        *TARGET_NAMES,
        *(option for option in kernel.signature.options if option not in dynamic),
    ]
    call_names = [*namespace.kinds, *constant_names]
    conditions = fields.clauses("constraints")
    let = read_let(fields["let"], namespace, call_names, tunables, conditions, listed)
    types = fields.read("types", lambda each: _narrow_types(each, kernel.types), kernel.types)
    shapes = fields.read("shapes", lambda n: read_shapes(n, kernel, types), kernel.shapes)
    specialize = fields.read("specialize", lambda n: _read_specialize(n, kernel, let, shapes), let)
    constant_names += specialize
    call_names += let
    known = [*constant_names, *namespace.tunables]
    constraints = tuple(namespace.check_constant(each, known, True) for each in conditions)
    can_expand = namespace.is_complete and targets and len(errors) == errors_before

    workspace = read_workspace(fields["workspace"], kernel, call_names)
    scratch = {each.tensor.name: each.tensor for each in workspace}
    tensors = {tensor.name: tensor for tensor in kernel.signature.tensors} | scratch
    scope = KeyScope(context, namespace, tensors, call_names, constant_names)
    backend_options = read_options(backend.options, fields, scope)
    known = [*call_names, *scratch, *backend_options.defined_names]
    if not backend.name:  # the unknown backend's own keys may define names, as `descriptors` does
        own = (each for key, each in node.mapping().items() if key not in keys.IMPLEMENTATION)
        known += (name for each in own if each.is_mapping for name in each.mapping())
    launches = read_launches(fields, backend, namespace, known)
    implementation = Implementation(
        name=name,
        place=node.place,
        backend=backend,
        backend_options=backend_options,
        sources=sources,
        source=sources[0] if sources else "",
        targets=targets,
        types=types,
        options=_combine_options(kernel.signature, dynamic, node),
        dynamic=dynamic,
        tunables=tunables,
        shapes=shapes,
        spread=fields.read("spread", lambda n: read_spread(n, kernel), kernel.spread),
        constraints=constraints,
        guards=tuple(namespace.check(each, call_names, True) for each in fields.clauses("guard")),
        suits=tuple(namespace.check(each, call_names, True) for each in fields.clauses("suits")),
        abbreviations=namespace.abbreviations,
        specialize=specialize,
        launches=launches,
        workspace=tuple(workspace),
        atomic=fields.read("atomic", YamlNode.boolean, False),
        module=module,
        is_decorated=is_decorated,
        is_autotuned=bool(autotuned),
        is_optional=fields.read("optional", YamlNode.boolean, False),
    )
    if can_expand and not is_generated and not node.document.is_full:
        with node.collecting_errors():
            check_space(implementation, kernel.signature)
    return implementation
