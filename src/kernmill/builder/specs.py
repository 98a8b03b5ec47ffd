"""From a config file to a complete KernelSpec: picks its reader, and compiles any formula."""

import sys
from collections.abc import Callable
from types import ModuleType

from ..cache.entry_points import CONFIG_READERS, load_entry_point
from ..config.backend_keys import ConfigContext, FileReader
from ..config.discovery import reader_name
from ..config.reader import read_config
from ..model.spec import KernelSpec


def load_spec(
    name: str,
    path: str,
    content: bytes,
    context: ConfigContext,
    track_code: Callable[[ModuleType], None] = lambda module: None,
) -> KernelSpec:
    """Raises one BuildError, with a line for each of the file's errors.

    `track_code` is given the module of an installed reader, since the spec depends on its code.
    """
    if suffix := reader_name(path):
        reader: FileReader = load_entry_point(CONFIG_READERS, suffix, "config reader")
        track_code(sys.modules[reader.__module__])
        return reader(name, path, content, context)
    spec, fields, has_formula = read_config(name, path, content, context)
    if has_formula:
        from ..formula.from_config import compile_formula  # slow to import

        with fields.node.collecting_errors():
            spec = compile_formula(spec, fields)
    fields.node.document.raise_errors()
    if any(launch.keywords for each in spec.implementations for launch in each.launches):
        from ..backends.keyword_calls import with_calls_in_order  # it imports the C backend

        return with_calls_in_order(spec, context.read)
    return spec
