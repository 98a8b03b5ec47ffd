"""The Python sources of a wheel: its `__init__`, and the type stubs of its kernels."""

import keyword
from collections.abc import Iterator, Mapping

from kernmill_runtime.dtypes import DTYPES
from kernmill_runtime.signature import Argument, Signature

from ..contents import Entry
from ..metadata import Metadata

RUNTIME, BUNDLE, LIBRARIES = "_runtime", "_bundle", "_libraries"

_INIT = """\
{doc!r}

# Written by kernmill.

import os as _os

from . import {runtime} as runtime
from .{runtime} import KernmillError

__version__ = {version!r}
__all__ = {names!r}

_path = _os.path.join(_os.path.dirname(__file__), "{bundle}")
library = runtime.load(_path)
{serve}

def __getattr__(name):
    if name not in library:
        raise AttributeError(f"{{__name__}} has no kernel {{name}}; it has {{', '.join(library)}}")
    return globals().setdefault(name, library[name])


def __dir__():
    return [*{{*globals(), *__all__}}]
"""
_SERVE = """

def serve(on_miss="jit"):
    \"""Launches this process's Triton kernels from this package, until `stop()`.\"""
    return runtime.serve(_path, on_miss)
"""
_SERVE_STUB = f"""\
from .{RUNTIME}.serving.server import Served as _Served

def serve(on_miss: _Literal["jit", "error"] = ...) -> _Served: ...\
"""
_STUB = f"""\
# Written by kernmill.

from typing import Any as _Any, Literal as _Literal, TypeVar as _TypeVar

from . import {RUNTIME} as _runtime
from .{RUNTIME} import KernmillError as KernmillError

_Array = _TypeVar("_Array")  # outputs are of the first array's kind

__version__: str
runtime = _runtime
library: _runtime.Library
"""
# The package's own names, and those that its stubs use.
_OWN = ("library", "runtime", "KernmillError", "bool", "float", "int", "str", "tuple")


def _scalar_type(argument: Argument, kernel: Entry) -> str:
    names = {each["types"].get(argument.type, argument.type) for each in kernel["variants"]}
    kinds = {DTYPES[name].kind for name in names}
    return "float" if "float" in kinds else "bool" if kinds == {"bool"} else "int"


def _stub(name: str, kernel: Entry) -> Iterator[str]:
    signature = Signature.from_json(kernel)
    given = [each for each in signature.arguments.values() if each.role != "output"]
    outputs = [each for each in signature.written if each.role == "output"]
    first = next((a for a in given if a.shape is not None and not a.is_optional), None)
    array = "_Array" if first and outputs else "_Any"
    parameters, has_default = ["_self"], False
    for argument in given:
        # Python lets no required parameter follow a default, as a kernel's update may.
        has_default |= argument.is_optional or argument.default is not None
        kind = _scalar_type(argument, kernel) if argument.shape is None else "_Any"
        default = " = ..." if has_default else ""
        parameters.append(f"{argument.name}: {array if argument is first else kind}{default}")
    named = [f"{each.name}: _Any = ..." for each in outputs]
    for option, values in signature.keywords.items():
        literal = f"_Literal[{', '.join(map(repr, values))}]"
        named.append(f"{option}: {'float' if float in map(type, values) else literal} = ...")
    if named:
        parameters += ["*", *named]
    results = ", ".join(array for _ in outputs)
    result = f"tuple[{results}]" if len(outputs) > 1 else results or "None"
    declared = (f"{each.name}: {each.declaration}" for each in signature.arguments.values())
    yield f"\nclass _kernel_{name}(_runtime.Kernel):"
    yield f"    {' '.join(filter(None, [kernel.get('description'), '; '.join(declared)]))!r}\n"
    yield "    def __call__(  # type: ignore[override, unused-ignore]"
    yield from (f"        {each}," for each in parameters)
    yield f"    ) -> {result}: ...\n"
    yield f"{name}: _kernel_{name}"


def sources(kernels: Mapping[str, Entry], about: Metadata) -> dict[str, bytes]:
    """A kernel whose name cannot be an attribute is reached as `library["its-name"]`."""
    plain = (name for name in kernels if name.isidentifier() and not keyword.iskeyword(name))
    plain = (name for name in plain if "captured" not in kernels[name])  # `serve` launches those
    names = [name for name in sorted(plain) if name not in _OWN and name[0] != "_"]
    doc = about.summary or f"The kernels {', '.join(sorted(kernels))}."
    folders = {"runtime": RUNTIME, "bundle": BUNDLE}
    serve, serve_stub = ("", "") if "serve" in names else (_SERVE, _SERVE_STUB)  # a kernel keeps it
    init = _INIT.format(doc=doc, version=about.version, names=names, serve=serve, **folders)
    stubs = [_STUB, serve_stub, *(line for name in names for line in _stub(name, kernels[name]))]
    stub = "\n".join(stubs) + "\n"
    return {"__init__.py": init.encode(), "__init__.pyi": stub.encode(), "py.typed": b""}
