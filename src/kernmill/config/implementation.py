"""Reads one entry of `implementations`."""

import difflib
import math
import os
import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from kernmill_runtime.signature import Signature

from ..project import KERNELS
from ..targets import find_target
from . import names
from .document import Node
from .names import TARGET_NAMES, Namespace, check_names
from .signature import read_shapes, read_types
from .spec import BackendTraits, Clause, Implementation, Types, Value, Workload

_COMMON_KEYS = (
    "backend", "source", "targets", "types", "shapes", "tunables", "constraints", "guard",
    "entry", "call",
)  # fmt: skip
_TEMPLATE_NAMES = ("name", "signature")
# A tunable's value may become the body of a macro, and must end where its line does.
_BREAKS_A_LINE = re.compile(r"[\x00-\x1f\x7f]|/\*|//|\\$")


@dataclass(frozen=True)
class Surroundings:
    """What reading a config needs from outside it."""

    exists: Callable[[str], bool]
    backend: Callable[[str], BackendTraits]


@dataclass(frozen=True)
class KernelFacts:
    """What an implementation inherits."""

    signature: Signature
    types: tuple[Types, ...]
    shapes: tuple[Workload, ...]
    namespace: Namespace


def read_path(text: str, node: Node, surroundings: Surroundings) -> str:
    path = os.path.normpath(os.path.join(KERNELS, text.replace("\\", "/")))
    if "\0" in path or not surroundings.exists(path):
        hint = f"; paths start in {KERNELS}/" if text.startswith(f"{KERNELS}/") else ""
        raise node.error(f"{path} does not exist{hint}")
    return path


def _read_source(node: Node, surroundings: Surroundings) -> str:
    files = node.items()
    if len(files) != 1:
        raise node.error("this version of kernmill builds an implementation from one source file")
    return read_path(files[0].text(), files[0], surroundings)


def _read_targets(node: Node, backend: BackendTraits) -> tuple[str, ...]:
    targets = []
    for item in node.items():
        for name in item.text().split(","):
            with item.blamed():
                target = find_target(name.strip())
            if target.kind not in backend.target_kinds:
                raise item.error(f"the backend {backend.name} cannot build for {name}")
            targets.append(name.strip())
    if not targets:
        raise node.error("targets is empty")
    return tuple(targets)


def _narrow_types(node: Node, offered: Sequence[Types]) -> tuple[Types, ...]:
    for group in node.items():
        group.mapping(offered[0].keys())
    wanted = read_types(node)
    for part in wanted:
        if not any(part.items() <= types.items() for types in offered):
            listed = ", ".join(f"{variable}: {dtype}" for variable, dtype in part.items())
            raise node.error(f"the kernel's types do not include {listed}")
    return tuple(t for t in offered if any(part.items() <= t.items() for part in wanted))


def _read_values(node: Node) -> tuple[Value, ...]:
    values = {}
    for item in node.items():
        value = item.value()
        if isinstance(value, str) and _BREAKS_A_LINE.search(value):
            raise item.error(f"a value of {node.label} must be one line, with no C comment in it")
        if isinstance(value, float) and not math.isfinite(value):
            raise item.error(f"a value of {node.label} must be finite")
        values[repr(value)] = value
    if not values:
        raise node.error(f"the tunable {node.label} has no values")
    return tuple(values.values())


def _read_tunables(node: Node, namespace: Namespace) -> tuple[dict[str, tuple[Value, ...]], ...]:
    groups = []
    for group in node.items():
        tunables = {}
        for name, values in group.mapping().items():
            if name in _TEMPLATE_NAMES:
                raise values.error(
                    f"templates already get {name}, so no tunable can have that name"
                )
            tunables[namespace.check_free(name, values, "a tunable")] = _read_values(values)
        groups.append(tunables)
    return tuple(groups) or ({},)


def _read_flags(node: Node) -> tuple[str, ...]:
    """One string is split as a shell would; the items of a list are left whole."""
    try:
        words = [item.text() for item in node.items()]
        return tuple(words if node.is_list else shlex.split(" ".join(words)))
    except ValueError as error:
        raise node.error(f"cannot split flags: {error}") from None


def _read_fields(
    node: Node, surroundings: Surroundings
) -> tuple[BackendTraits, Mapping[str, Node]]:
    fields = node.mapping()
    if "backend" not in fields:
        for misspelt in difflib.get_close_matches("backend", fields, n=1):
            raise fields[misspelt].error(f"unknown key {misspelt}; did you mean backend?")
        raise node.error(f"the implementation {node.label} lacks `backend`")
    name = fields["backend"].text().lower()
    with fields["backend"].blamed():
        backend = surroundings.backend(name)
    node.mapping((*_COMMON_KEYS, *backend.keys))
    needs_targets = () if backend.default_targets else ("targets",)
    for key in ("source", *backend.required_keys, *needs_targets):
        if key not in fields or not fields[key].items():
            raise node.error(f"the implementation {node.label} lacks `{key}`")
    return backend, {key: value for key, value in fields.items() if not value.is_null}


def read_implementation(
    name: str, node: Node, kernel: KernelFacts, surroundings: Surroundings
) -> Implementation:
    if not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,39}", name):
        raise node.error("name an implementation with up to 40 ASCII letters, digits, `_` and `-`")
    backend, fields = _read_fields(node, surroundings)
    empty = node.piece("")
    tunables = _read_tunables(fields.get("tunables", empty), kernel.namespace)
    everywhere = [key for key in tunables[0] if all(key in group for group in tunables)]
    constants = [*everywhere, *names.type_names(kernel.types[0]), *TARGET_NAMES]
    anywhere = [*constants, *(key for group in tunables for key in group)]

    def clauses(key: str, known: Sequence[str]) -> tuple[Clause, ...]:
        found = fields.get(key, empty).clauses()
        return tuple(check_names(clause, known, dtypes_too=True) for clause in found)

    of_a_call = [*kernel.namespace.kinds, *constants]
    grid = clauses("grid", of_a_call)
    if len(grid) > 3:
        raise fields["grid"].error(f"a grid has at most 3 axes, not {len(grid)}")
    types = _narrow_types(fields["types"], kernel.types) if "types" in fields else kernel.types
    entry, shapes, targets = fields.get("entry"), fields.get("shapes"), fields.get("targets")
    folders = fields.get("include", empty).items()
    return Implementation(
        name=name,
        place=node.place,
        backend=backend,
        source=_read_source(fields["source"], surroundings),
        targets=_read_targets(targets, backend) if targets else backend.default_targets,
        types=types,
        shapes=read_shapes(shapes, kernel.signature, types) if shapes else kernel.shapes,
        tunables=tunables,
        constraints=clauses("constraints", anywhere),
        guards=clauses("guard", of_a_call),
        entry=names.identifier(entry.text(), entry, "an entry") if entry else None,
        call=clauses("call", of_a_call) if "call" in fields else None,
        grid=grid,
        flags=_read_flags(fields.get("flags", empty)),
        include=tuple(read_path(folder.text(), folder, surroundings) for folder in folders),
        openmp="openmp" in fields and fields["openmp"].boolean(),
    )
