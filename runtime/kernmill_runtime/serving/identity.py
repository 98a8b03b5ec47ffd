"""Tells whether a Triton function is the one that was built.

The fingerprint covers a function's source, its defaults and annotations, and all that its body
reads: other functions, globals and closure variables. It leaves out files, modules and line
numbers. Triton's own library counts by name, so the fingerprint is the same in every version of
Triton, and under the interpreter.
"""

import ast
import builtins
import enum
import functools
import hashlib
import inspect
import os
import re
import sys
import textwrap
from collections.abc import Iterator, Mapping
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

_PLAIN: tuple[Any, ...] = (type(None), bool, int, float, str, bytes)
_ABSENT = object()
_SOURCE = "the source of "
# A parameter of such a name is also an option of the compiler.
_ALSO_OPTIONS = {"num_warps", "num_stages", "num_ctas", "maxnreg"}


class Binding(NamedTuple):
    """Where a value was found: an item of a dict or list, or else an attribute."""

    holder: Any
    name: Any
    value: Any

    def is_intact(self) -> bool:
        try:
            if isinstance(self.holder, dict | list):
                return self.holder[self.name] is self.value
            return getattr(self.holder, self.name) is self.value
        except (AttributeError, LookupError, ValueError):
            return False


class Dependency(NamedTuple):
    reader: Any  # the Triton function whose body has the name
    path: tuple[str, ...]  # a name and its attributes, such as ("tl", "load")
    value: Any


class Identity(NamedTuple):
    fingerprint: str
    parts: dict[str, str]  # a short digest of each source and global, to say which one changed
    dependencies: list[Dependency]
    bindings: list[Binding]  # the fingerprint holds for as long as these are intact

    def has_sources_of(self, parts: Mapping[str, str]) -> bool:
        """Whether at most the values of globals differ from those of another identity."""
        names = (name for name in {*parts, *self.parts} if name.startswith(_SOURCE))
        return all(parts.get(name) == self.parts.get(name) for name in names)


def is_triton_function(value: object) -> bool:
    """Whether `triton.jit` or `triton.constexpr_function` made it, also under the interpreter."""
    kinds = (("jit", "JITCallable"), ("interpreter", "InterpretedFunction"))
    found = (getattr(sys.modules.get(f"triton.runtime.{at}"), name, ()) for at, name in kinds)
    return isinstance(value, tuple(found))


def innermost(kernel: Any) -> Any:
    """The `triton.jit` function below `autotune`, `heuristics` and the like, or None."""
    while kernel is not None and not is_triton_function(kernel):
        kernel = getattr(kernel, "fn", None)
    return kernel


def is_from_torch_compile(function: Any) -> bool:
    return (function.fn.__module__ or "").startswith("torch._inductor")


def decorator_option(function: Any, name: str) -> Any:
    """An argument of `triton.jit`, such as `debug`. The interpreter keeps them elsewhere."""
    return vars(function).get("kwargs", vars(function)).get(name)


def parameters_of(function: Any) -> list[Any]:
    """Triton's KernelParam for each parameter, which the interpreter's functions lack."""
    if hasattr(function, "params"):
        return list(function.params)
    from triton.runtime.jit import KernelParam

    options = ("do_not_specialize", "do_not_specialize_on_alignment")
    lists = [decorator_option(function, option) or () for option in options]
    return [
        KernelParam(number, parameter, *(number in each or name in each for each in lists))
        for number, (name, parameter) in enumerate(
            inspect.signature(function.fn).parameters.items()
        )
    ]


@functools.cache
def _source_in_file(function: FunctionType) -> str:
    text = textwrap.dedent(inspect.getsource(function))
    start = re.search(r"^def\s+\w+\s*\(", text, re.MULTILINE)
    return text[start.start() if start else 0 :]


def source_of(function: Any) -> str:
    """The text that Triton compiles: from `def` on, without indentation or decorators."""
    return str(getattr(function, "src", None) or _source_in_file(function.fn)).rstrip() + "\n"


class _Names(NamedTuple):
    read: tuple[tuple[str, ...], ...]
    assigned: frozenset[str]
    parameters: frozenset[str]


@functools.cache
def _names_in(source: str) -> _Names:
    definition: Any = ast.parse(source).body[0]
    read, assigned, pending = set[tuple[str, ...]](), set[str](), list(definition.body)
    while pending:
        node, attributes = pending.pop(), list[str]()
        while type(node) is ast.Attribute:
            attributes.insert(0, node.attr)
            node = node.value
        if type(node) is not ast.Name:
            pending += ast.iter_child_nodes(node)
            if type(node) is ast.AugAssign and type(node.target) is ast.Name:
                read.add((node.target.id,))
        elif type(node.ctx) is ast.Load:
            read.add((node.id, *attributes))
        else:
            assigned.add(node.id)
    names = (each.arg for each in ast.iter_child_nodes(definition.args) if type(each) is ast.arg)
    return _Names(tuple(sorted(read)), frozenset(assigned), frozenset(names))


def unread_constants(function: Any) -> frozenset[str]:
    """The `tl.constexpr` parameters that the body never reads, which cannot affect a binary."""
    read = {path[0] for path in _names_in(source_of(function)).read} | _ALSO_OPTIONS
    return frozenset(p.name for p in parameters_of(function) if p.is_constexpr) - read


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()


def _is_library(module: object) -> bool:
    """Whether the module of this name is Triton's or Python's. A program's may be named alike."""
    package = module.partition(".")[0] if isinstance(module, str) else ""
    if package not in sys.stdlib_module_names or package not in sys.modules:
        return package == "triton"
    path = getattr(sys.modules[package], "__file__", None)
    return not path or path.endswith(".so") or path.startswith(os.path.dirname(os.__file__))


def _is_added_to_triton(value: Any) -> bool:
    """Whether it is a program's own function, given that it was found in a module of Triton."""
    module = value.fn.__module__ if is_triton_function(value) else "triton"
    return module.partition(".")[0] not in ("triton", "kernmill")


class _Walk:
    def __init__(self) -> None:
        import triton.language as tl

        self.constexpr, self.dtype = tl.constexpr, tl.dtype
        self.parts: dict[str, str] = {}
        self.dependencies: list[Dependency] = []
        self.bindings: dict[tuple[int, object], Binding] = {}
        self._numbers: dict[int, int] = {}  # of the objects met so far, by their ids

    def _bind(self, holder: Any, name: Any, value: Any) -> Any:
        self.bindings[id(holder), name] = Binding(holder, name, value)
        return value

    def _add_part(self, name: str, text: str) -> None:
        self.parts[name] = _digest(self.parts.get(name, "") + text)[:8]

    def describe(self, value: Any) -> str:
        if isinstance(value, self.constexpr):
            return self.describe(self._bind(value, "value", value.value))
        if isinstance(value, enum.Enum):
            return f"{type(value).__name__}.{value.name}={self.describe(value.value)}"
        for kind in _PLAIN:
            if isinstance(value, kind):
                return str(kind.__repr__(value))
        if isinstance(value, self.dtype):
            return f"tl.{value}"
        if isinstance(value, tuple) or type(value).__name__ == "tuple":  # also `tl.tuple`
            named_by = self.describe(type(value)) if hasattr(value, "_fields") else ""
            return f"{named_by}({', '.join(map(self.describe, value))})"
        if isinstance(value, ModuleType) and _is_library(value.__name__):
            return value.__name__
        named = getattr(value, "fn", value) if is_triton_function(value) else value
        if hasattr(named, "__qualname__") and _is_library(getattr(named, "__module__", None)):
            return f"{named.__module__}.{named.__name__}"
        if id(value) in self._numbers:
            return f"#{self._numbers[id(value)]}"
        self._numbers[id(value)] = len(self._numbers)
        return self._describe_object(value)

    def _describe_object(self, value: Any) -> str:
        if isinstance(value, list | dict):
            keys = range(len(value)) if isinstance(value, list) else value
            items = ((key, self._bind(value, key, value[key])) for key in keys)
            if isinstance(value, list) and value:
                self._bind(value, -1, value[-1])  # which an appended item changes
            return self.describe(tuple(items))
        if isinstance(value, ModuleType):
            return self.describe(self._members_of(value))
        if is_triton_function(value):
            return self._describe_function(getattr(value, "__func__", value))
        if isinstance(value, type):
            fields = getattr(value, "_fields", None) or tuple(inspect.get_annotations(value))
            # An aggregate lists its methods.
            members = tuple(getattr(value, "hash_attrs", ())) or self._members_of(value)
            return f"class {value.__name__}{self.describe((fields, members))}"
        if isinstance(value, FunctionType):
            try:
                return _source_in_file(value)
            except OSError:
                return value.__name__
        state = getattr(value, "__dict__", None)
        return self.describe(type(value)) + (repr(value) if state is None else self.describe(state))

    def _members_of(self, holder: Any) -> tuple[tuple[str, Any], ...]:
        """What a function could read from a class or a module that it gets as a whole."""
        kinds = (*_PLAIN, tuple, self.constexpr, self.dtype)
        members = []
        for name in dir(holder):
            static = inspect.getattr_static(holder, name, None)
            member = static.__func__ if isinstance(static, staticmethod) else static
            is_private = name.startswith("_") and not is_triton_function(member)
            if is_triton_function(member) or (isinstance(member, kinds) and not is_private):
                members.append((name, self._bind(holder, name, getattr(holder, name))))
        return tuple(members)

    def _describe_function(self, function: Any) -> str:
        python, source = function.fn, source_of(function)
        if hasattr(function, "_src"):
            self._bind(function, "_src", function._src)
        header: list[object] = [bool(decorator_option(function, "noinline"))]
        for parameter in parameters_of(function):
            annotation = parameter.annotation_type, parameter.is_constexpr, parameter.is_const
            header += [*annotation, (parameter.default,) if parameter.has_default else ()]
        lines = [source + self.describe(tuple(header))]
        self._add_part(f"{_SOURCE}{python.__name__}", lines[0])
        for path, value in self._read_by(function, _names_in(source)):
            self.dependencies.append(Dependency(function, path, value))
            lines.append(f"{'.'.join(path)} = {self.describe(value)}")
            if not isinstance(value, ModuleType) and not is_triton_function(value):
                self._add_part(f"the value of {'.'.join(path)}", lines[-1])
        return _digest("\n".join(lines))

    def _look_up(self, python: FunctionType, name: str) -> Any:
        if name in python.__code__.co_freevars:
            cell = (python.__closure__ or ())[python.__code__.co_freevars.index(name)]
            return self._bind(cell, "cell_contents", cell.cell_contents)
        if name in python.__globals__:
            return self._bind(python.__globals__, name, python.__globals__[name])
        return getattr(builtins, name, _ABSENT)

    def _read_by(self, function: Any, names: _Names) -> Iterator[tuple[tuple[str, ...], Any]]:
        seen = set()
        for path in names.read:
            if path[0] in names.parameters:
                continue
            # A local that only one branch assigns is the global in the others.
            shadowed = function.fn.__globals__.get(path[0])
            if path[0] in names.assigned and not isinstance(shadowed, self.constexpr):
                continue
            value, length = self._look_up(function.fn, path[0]), 1
            while length < len(path) and self._has_inputs_as_attributes(value):
                holder, name = value, path[length]
                value, length = getattr(holder, name, _ABSENT), length + 1
                if inspect.getattr_static(holder, name, None) is value:
                    self._bind(holder, name, value)
            if isinstance(value, ModuleType) and length < len(path):
                holder, name = value, path[-1]
                for owner in path[length:-1]:
                    holder = getattr(holder, owner, None)
                if _is_added_to_triton(added := getattr(holder, name, None)):
                    value, length = self._bind(holder, name, added), len(path)
            if value is not _ABSENT and path[:length] not in seen:
                seen.add(path[:length])
                yield path[:length], value

    def _has_inputs_as_attributes(self, value: Any) -> bool:
        if isinstance(value, ModuleType):
            return not _is_library(value.__name__)
        is_whole = value is _ABSENT or isinstance(value, (*_PLAIN, self.constexpr, self.dtype))
        return not (is_whole or is_triton_function(value) or hasattr(value, "hash_attrs"))


def identify(value: Any) -> Identity:
    """`value` is a function that `triton.jit` made, or a constant that may hold some."""
    walk = _Walk()
    fingerprint = _digest(walk.describe(value))[:32]
    return Identity(fingerprint, walk.parts, walk.dependencies, list(walk.bindings.values()))
