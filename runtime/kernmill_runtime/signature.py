"""A kernel's arguments, and how the shapes of a call bind its sizes."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from .dtypes import DTYPES, DType, DTypeName
from .errors import ArgumentTypeError, ArgumentValueError
from .expressions import Expression, Layout, Scope, parse, quote

Shape = tuple[int, ...]


class Argument(NamedTuple):
    name: str
    role: str  # "input", "output" or "update"
    type: str  # a type variable, or a dtype's name
    shape: tuple[Expression, ...] | None  # None for a scalar
    default: float | None = None

    @classmethod
    def from_json(cls, entry: Mapping[str, Any]) -> "Argument":
        shape = tuple(map(parse, entry["shape"])) if "shape" in entry else None
        default = entry.get("default")
        default = float(default) if isinstance(default, str) else default
        return cls(entry["name"], entry["role"], entry["type"], shape, default)

    def to_json(self) -> dict[str, Any]:
        entry: dict[str, Any] = {"name": self.name, "role": self.role, "type": self.type}
        if self.shape is not None:
            entry["shape"] = [size.text for size in self.shape]
        if self.default is not None:  # JSON has no infinity, so that one goes as text
            entry["default"] = self.default if math.isfinite(self.default) else str(self.default)
        return entry

    def dtype(self, types: Mapping[str, str]) -> DType:
        return DTYPES[types.get(self.type, self.type)]

    def shape_in(self, scope: Scope) -> Shape:
        return tuple(size.integer(scope) for size in self.shape or ())

    @property
    def declaration(self) -> str:
        if self.shape is None:
            return self.type
        return f"{self.type}[{', '.join(size.text for size in self.shape)}]"


def type_names(types: Mapping[str, str]) -> dict[str, Any]:
    """What expressions know of the type variables."""
    names: dict[str, Any] = {}
    for variable, name in types.items():
        names[variable] = names[f"{variable}.name"] = DTypeName(name)
        names[f"{variable}.size"] = DTYPES[name].size
    return names


class Signature:
    """The arguments in the order inputs, outputs, updates; derived sizes; and `requires`."""

    def __init__(
        self,
        arguments: Iterable[Argument],
        derived: Mapping[str, Expression],
        requires: Iterable[Expression],
    ) -> None:
        self.arguments = {argument.name: argument for argument in arguments}
        self.derived = dict(derived)  # each after those that it reads
        self.requires = tuple(requires)
        self.tensors = [a for a in self.arguments.values() if a.shape is not None]
        self.scalars = [a for a in self.arguments.values() if a.shape is None]
        self.written = [a for a in self.tensors if a.role != "input"]
        axes = [size for tensor in self.tensors for size in tensor.shape or ()]
        named = {size.bare_name for size in axes} - set(self.arguments) | set(self.derived)
        appearances = [name for size in axes for name in size.names] + list(self.derived)
        self.sizes = [name for name in dict.fromkeys(appearances) if name in named]
        self.free_sizes = [name for name in self.sizes if name not in self.derived]

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Signature":
        arguments = map(Argument.from_json, data["arguments"])
        derived = {name: parse(text) for name, text in data["sizes"]}
        return cls(arguments, derived, map(parse, data["requires"]))

    def to_json(self) -> dict[str, Any]:
        return {
            "arguments": [argument.to_json() for argument in self.arguments.values()],
            "sizes": [[name, size.text] for name, size in self.derived.items()],
            "requires": [condition.text for condition in self.requires],
        }

    def expressions(self) -> list[Expression]:
        axes = [size for tensor in self.tensors for size in tensor.shape or ()]
        return [*axes, *self.derived.values(), *self.requires]

    def bind(self, shapes: Mapping[str, Shape], known: Scope) -> dict[str, Any]:
        """Adds to `known` (types and scalars) every size and each tensor's layout."""
        scope = dict(known)
        bound_by: dict[str, str] = {}
        for name, shape in shapes.items():
            tensor = self.arguments[name]
            sizes = tensor.shape or ()
            if len(shape) != len(sizes):
                raise ArgumentValueError(
                    f"{name} must be {tensor.declaration}, but has shape {shape}"
                )
            for size, length in zip(sizes, shape, strict=True):
                if size.text in self.free_sizes and size.text not in scope:
                    scope[size.text] = length
                    bound_by[size.text] = name
        for size_name in self.free_sizes:
            if size_name not in scope:
                owner = next(a for a in self.written if parse(size_name) in (a.shape or ()))
                raise ArgumentTypeError(f"pass {owner.name}=, since no input gives {size_name}")
        self.complete(scope)
        for name, shape in shapes.items():
            if shape != scope[name].shape:
                tensor = self.arguments[name]
                read = {n for size in tensor.shape or () for n in size.names}
                origins = [
                    f"{n} from {by}" for n, by in bound_by.items() if n in read and by != name
                ]
                raise ArgumentValueError(
                    f"{name} has shape {shape}, but {tensor.declaration} is {scope[name].shape}"
                    + (f", with {', '.join(origins)}" if origins else "")
                )
        return scope

    def complete(self, scope: dict[str, Any]) -> None:
        """Adds derived sizes and layouts to a scope that has the free sizes."""
        for name, size in self.derived.items():
            scope[name] = size.integer(scope)
        for tensor in self.tensors:
            shape = tensor.shape_in(scope)
            if min(shape, default=0) < 0:
                raise ArgumentValueError(f"{tensor.name} would have the shape {shape}")
            scope[tensor.name] = Layout(shape)

    def check_requires(self, scope: Scope) -> None:
        for condition in self.requires:
            if not condition(scope):
                raise ArgumentValueError(f"the kernel requires {quote(condition, scope)}")

    def zero_sizes(self, scope: Scope) -> set[str]:
        """The text of each axis that has length zero."""
        return {
            size.text
            for tensor in self.tensors
            for size, length in zip(tensor.shape or (), scope[tensor.name].shape, strict=True)
            if length == 0
        }
