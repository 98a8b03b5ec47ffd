"""Reads `module`, and takes the tunables of a config that lists none from its function."""

import os
import re
from collections.abc import Callable, Collection, Sequence

from ..model.project import KERNELS
from ..model.spec import Decorated, FunctionSource, Value
from ..model.targets import find_target
from ..model.variants import as_symbol
from .backend_keys import ConfigContext
from .document import Fields, YamlNode

AUTOTUNE = "autotune"  # as the value of `tunables`
Tunables = tuple[dict[str, tuple[Value, ...]], ...]


def read_module(node: YamlNode) -> str:
    name = node.text().strip()
    if not all(part.isidentifier() for part in name.split(".")):
        raise node.error(f"a module is named as in an import, such as package.module, not `{name}`")
    return name


def module_source(module: str) -> str:
    """Names the source that only imports the module. There is no such file."""
    return f"{KERNELS}/import-{module}.py"


def may_have_decorators(path: str, context: ConfigContext) -> bool:
    """It spares most sources a worker. A template is rendered only once it has tunables."""
    return path.endswith(".py") and bool(re.search(rb"(?i)autotun|heuristic", context.read(path)))


def asks_for_autotune(fields: Fields) -> bool:
    node = fields["tunables"]
    return not (node.is_null or node.is_mapping or node.is_list) and node.text() == AUTOTUNE


def _given(launch: dict[str, YamlNode], function: Decorated) -> Collection[str]:
    """The parameters that a launch's `call` gives."""
    if (call := launch.get("call")) is None:
        return ()
    if call.is_mapping:
        return call.joined_entries()
    return function.parameters[: len(list(call.joined_items()))]


def _is_needed(
    fields: Fields, launch: dict[str, YamlNode], function: Decorated, names: set[str]
) -> bool:
    """Whether the config could not build without the values of these names."""
    grid = " ".join(each.text() for each in launch["grid"].items()) if "grid" in launch else ""
    read = {*re.findall(r"\w+", grid)} - fields["let"].mapping().keys()
    return bool(names & (read | {*function.parameters} - {*function.with_defaults}))


def read_autotune(
    fields: Fields,
    describe: Callable[[FunctionSource, str], Sequence[Decorated]],
    path: str,
    module: str | None,
    targets: Sequence[str],
    taken: Collection[str],
) -> Tunables | None:
    """The configs of all targets, without the names that are `taken` or that `call` gives.

    A `source` that builds without them gets them only if it asks, so that its variants stay.
    """
    launches = [each.mapping() for each in fields["launches"].items() or [fields.node]]
    kernel = as_symbol(os.path.splitext(os.path.basename(fields.node.document.path))[0])
    names = [each["entry"].text().strip() if "entry" in each else "" for each in launches]
    source = FunctionSource(path, module, [(name or kernel, bool(name)) for name in names])
    is_wanted = bool(module) or asks_for_autotune(fields)
    configs: dict[str, dict[str, tuple[Value, ...]]] = {}
    for target in targets:
        with fields.node.locating_errors():
            functions = describe(source, find_target(target).name)
        tuned = [each for each in zip(launches, functions, strict=False) if each[1].configs]
        for launch, function in tuned:
            fixed = {*taken, *_given(launch, function)}
            for config in function.configs:
                free: dict[str, tuple[Value, ...]] = {
                    name: (value,) for name, value in config.items() if name not in fixed
                }
                configs[repr(sorted(free.items()))] = free
                is_wanted = is_wanted or _is_needed(fields, launch, function, {*free})
        if is_wanted and tuned[1:]:
            raise fields.node.error("several launches have autotune configs; list `tunables`")
    return tuple(configs.values()) if is_wanted and configs else None
