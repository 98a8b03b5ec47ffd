"""A kernel's arguments, and how the shapes of a call bind its sizes."""

import contextlib
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from .dtypes import DTYPES, DType, DTypeName
from .errors import ArgumentTypeError, ArgumentValueError, ExpressionError, KernmillError
from .expressions import Expression, Layout, Scope, parse, quote
from .ranks import CallAxes, find_call_axes

Shape = tuple[int, ...]
Options = Mapping[str, Any]
ItemSizes = tuple[tuple[str, Shape], ...]  # each ragged size, with its value in each item
EMPTY_SIZES = "the empty sizes"

# Boolean fields of an argument, by their keys in JSON. A false one is left out there.
_FLAGS = {
    "transposable": "is_transposable",
    "leading_axes": "has_leading_axes",
    "broadcast": "is_broadcast",
    "strided": "is_strided",
    "zeroed": "is_zeroed",
    "list": "is_list",
}


def presence_option(tensor: str) -> str:
    """The option that says whether an optional tensor is given."""
    return f"has_{tensor}"


def layout_option(tensor: str) -> str:
    """The option that says whether a transposable tensor has its last axes swapped in memory."""
    return f"{tensor}_transposed"


class Argument(NamedTuple):
    name: str
    role: str  # "input", "output" or "update"
    type: str  # a type variable, or a dtype's name
    shape: tuple[Expression, ...] | None  # None for a scalar
    default: float | None = None
    is_optional: bool = False
    in_place: tuple[str, ...] = ()  # the inputs whose memory this output may reuse
    is_transposable: bool = False
    optional_axes: tuple[int, ...] = ()  # the positions of the axes that a call may leave out
    is_transposed: bool = False  # only in what `Signature.given` returns
    has_leading_axes: bool = False  # its first axis stands for any number of an array's axes
    is_broadcast: bool = False  # its leading axes are broadcast against those of other tensors
    is_strided: bool = False
    is_zeroed: bool = False
    is_list: bool = False  # its first axis counts separate arrays
    ragged: tuple[str, ...] = ()  # the sizes that may differ among those

    @classmethod
    def from_json(cls, entry: Mapping[str, Any]) -> "Argument":
        shape = tuple(map(parse, entry["shape"])) if "shape" in entry else None
        default = entry.get("default")
        default = float(default) if isinstance(default, str) else default
        if entry["role"] not in ("input", "output", "update"):
            raise ValueError(f"{entry['role']!r} is not an argument's role")
        traits = entry.get("optional", False), tuple(entry.get("in_place", ()))
        axes = tuple(entry.get("optional_axes", (0,) if entry.get("optional_axis") else ()))
        flags = {field: entry.get(key, False) for key, field in _FLAGS.items()}
        declared = entry["name"], entry["role"], entry["type"], shape, default
        ragged = tuple(entry.get("ragged", ()))
        return cls(*declared, *traits, optional_axes=axes, ragged=ragged, **flags)

    def to_json(self) -> dict[str, Any]:
        entry: dict[str, Any] = {"name": self.name, "role": self.role, "type": self.type}
        if self.shape is not None:
            entry["shape"] = [size.text for size in self.shape]
        if self.default is not None:  # JSON has no infinity, so that one goes as text
            entry["default"] = self.default if math.isfinite(self.default) else str(self.default)
        if self.is_optional:
            entry["optional"] = True
        if self.in_place:
            entry["in_place"] = list(self.in_place)
        entry |= {key: True for key, field in _FLAGS.items() if getattr(self, field)}
        if self.ragged:
            entry["ragged"] = list(self.ragged)
        if self.optional_axes == (0,):
            entry["optional_axis"] = True
        elif self.optional_axes:
            entry["optional_axes"] = list(self.optional_axes)
        return entry

    def dtype(self, types: Mapping[str, str]) -> DType:
        return DTYPES[types.get(self.type, self.type)]

    def shape_in(self, scope: Scope) -> Shape:
        return tuple([size.integer(scope) for size in self.shape or ()])

    def size_at(self, axis: int) -> str:
        return (self.shape or ())[axis].text

    @property
    def fixed_rank(self) -> int:
        """How many axes it declares besides the leading ones."""
        return len(self.shape or ()) - self.has_leading_axes

    @property
    def transfers(self) -> int:
        """How often a call moves each element: an update is read and also written."""
        return 2 if self.role == "update" else 1

    @property
    def shows_optional_axis(self) -> bool:
        """Whether the rank of its array tells if a call leaves out an optional axis."""
        return len(self.optional_axes) == 1 and self.role != "output"

    @property
    def declaration(self) -> str:
        if self.shape is None:
            return self.type
        sizes = [size.text for size in self.shape]
        for axis in self.optional_axes:
            sizes[axis] += "?"
        if self.is_list:
            return f"a list of {sizes[0]} {self.type}[{', '.join(sizes[1:])}]"
        if self.has_leading_axes:
            sizes[0] = f"*{sizes[0]}"
        return f"{self.type}[{', '.join(sizes)}]"


def type_names(types: Mapping[str, str]) -> dict[str, Any]:
    """The names through which expressions read the type variables: T, T.size, T.bits."""
    names: dict[str, Any] = {}
    for variable, name in types.items():
        names[variable] = names[f"{variable}.name"] = DTypeName(name)
        names[f"{variable}.size"] = DTYPES[name].size
        names[f"{variable}.bits"] = DTYPES[name].bits
    return names


def _unmet(condition: Expression, scope: Scope) -> ArgumentValueError:
    return ArgumentValueError(f"the kernel requires {quote(condition, scope)}")


class Signature:
    """The arguments in the order inputs, outputs, updates; derived sizes; `requires`; options."""

    def __init__(
        self,
        arguments: Iterable[Argument],
        derived: Mapping[str, Expression],
        requires: Iterable[Expression],
        keywords: Mapping[str, Sequence[Any]] | None = None,
        constants: Scope | None = None,
    ) -> None:
        self.arguments = {argument.name: argument for argument in arguments}
        self.derived = dict(derived)  # in dependency order
        self.requires = tuple(requires)
        self.keywords = dict(keywords or {})  # the options that a caller names, and their values
        self.constants = dict(constants or {})
        self.tensors = [a for a in self.arguments.values() if a.shape is not None]
        self.scalars = [a for a in self.arguments.values() if a.shape is None]
        self.written = [a for a in self.tensors if a.role != "input"]
        self.transposable = [a.name for a in self.tensors if a.is_transposable]
        implied = [presence_option(a.name) for a in self.tensors if a.is_optional]
        implied += map(layout_option, self.transposable)
        self.options = self.keywords | dict.fromkeys(implied, (False, True))
        self.broadcast = [a.name for a in self.tensors if a.is_broadcast]
        self.lists = [a for a in self.tensors if a.is_list]
        self.ragged_sizes = [*{size: None for a in self.lists for size in a.ragged}]
        self.zeroed = [a.name for a in self.tensors if a.is_zeroed]
        # The `*` and `?` sizes, with the value that they have where a call leaves their axes out.
        self.default_sizes = {a.size_at(0): 1 for a in self.tensors if a.has_leading_axes}
        self.default_sizes |= {a.size_at(n): 1 for a in self.tensors for n in a.optional_axes}
        # The size that counts independent problems, and is small in most calls.
        self.batch_axis = next(
            (a.size_at(0) for a in self.tensors if a.is_broadcast or 0 in a.optional_axes), None
        )
        self._narrowed: dict[tuple[Any, ...], Signature] = {}
        axes = [size for tensor in self.tensors for size in tensor.shape or ()]
        taken = {*self.arguments, *self.options, *self.constants}
        named = {size.bare_name for size in axes} - taken | set(self.derived)
        appearances = [name for size in axes for name in size.names] + list(self.derived)
        self.sizes = [name for name in dict.fromkeys(appearances) if name in named]
        self.free_sizes = [name for name in self.sizes if name not in self.derived]

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Signature":
        arguments = map(Argument.from_json, data["arguments"])
        derived = {name: parse(text) for name, text in data["sizes"]}
        options = dict(data["options"])
        if not all(map(set, options.values())):
            raise ValueError("an option has no values")
        return cls(arguments, derived, map(parse, data["requires"]), options)

    def to_json(self) -> dict[str, Any]:
        return {
            "arguments": [argument.to_json() for argument in self.arguments.values()],
            "sizes": [[name, size.text] for name, size in self.derived.items()],
            "requires": [condition.text for condition in self.requires],
            "options": [[name, list(values)] for name, values in self.keywords.items()],
        }

    def given(self, options: Options) -> "Signature":
        """The signature with these options fixed as constants, and absent tensors made empty.

        Options that are not given stay open.
        """
        chosen = {name: options[name] for name in self.options if name in options}
        if not chosen:
            return self
        if (key := tuple(chosen.items())) not in self._narrowed:
            self._narrowed[key] = self._narrow(chosen)
        return self._narrowed[key]

    def _narrow(self, options: Options) -> "Signature":
        constants, kept = {**self.constants, **options}, []
        for argument in self.arguments.values():
            presence, layout = presence_option(argument.name), layout_option(argument.name)
            if argument.is_transposable and layout in options:
                argument = argument._replace(is_transposable=False, is_transposed=options[layout])
            if not argument.is_optional or presence not in options:
                kept.append(argument)
            elif options[presence]:
                kept.append(argument._replace(is_optional=False))
            else:
                constants[argument.name] = Layout((0,) * len(argument.shape or ()))
        bound = {size.bare_name for argument in kept for size in argument.shape or ()}
        constants |= {name: 0 for name in self.free_sizes if name not in bound}
        keywords = {name: values for name, values in self.keywords.items() if name not in options}
        return Signature(kept, self.derived, self.requires, keywords, constants)

    def call_axes(self, shapes: Mapping[str, Shape]) -> CallAxes:
        """The leading and the lacking axes of a call whose arrays have these shapes."""
        return find_call_axes(self.arguments, shapes)

    def array_shape(self, name: str, scope: Scope, is_packed: bool, axes: CallAxes) -> Shape:
        """The shape of the array that holds a tensor in a call, after any broadcasting."""
        shape = DTYPES["int4" if is_packed else "int8"].held_shape(scope[name].shape)
        return axes.array_shape(self.arguments[name], shape)

    def output_shapes(
        self, shapes: Mapping[str, Shape], types: Mapping[str, str], scalars: Scope
    ) -> dict[str, Shape]:
        """The shapes of the arrays that a call returns. Sizes and scalars may be symbolic."""
        packed = [tensor.name for tensor in self.tensors if tensor.dtype(types).is_packed]
        scope = self.bind(shapes, {**type_names(types), **scalars}, packed)
        axes = self.call_axes(shapes)
        outputs = [tensor.name for tensor in self.written if tensor.role == "output"]
        return {name: self.array_shape(name, scope, name in packed, axes) for name in outputs}

    def implied(self, types: Mapping[str, str]) -> list[Expression]:
        """Implied requirements: a size that appears only as the last axis of int4 tensors is
        even."""
        loose = {
            size.text
            for tensor in self.tensors
            for size in (tensor.shape or ())[: -1 if tensor.dtype(types).is_packed else None]
        }
        return [parse(f"{name} % 2 == 0") for name in self.free_sizes if name not in loose]

    def expressions(self) -> list[Expression]:
        axes = [size for tensor in self.tensors for size in tensor.shape or ()]
        return [*axes, *self.derived.values(), *self.requires]

    def bind(
        self,
        shapes: Mapping[str, Shape],
        known: Scope,
        packed: Collection[str] = (),
        axes: CallAxes | None = None,
    ) -> dict[str, Any]:
        """Adds to `known` (types and scalars) every size and each tensor's layout.

        `shapes` are those of arrays, so the last axis of a `packed` one counts pairs.
        `axes` is their `call_axes`, if the caller has that.
        """
        scope = dict(known)
        lengths, pairs = [], []
        axes = axes or self.call_axes(shapes)
        for name, shape in shapes.items():
            tensor = self.arguments[name]
            whole = axes.tensor_shape(tensor, shape)
            lengths += [(name, *axis) for axis in zip(tensor.shape or (), whole, strict=True)]
            if name in packed:
                pairs.append((*lengths.pop()[:2], 2 * shape[-1]))
        # An axis that is left out has length 1, whatever a tensor without the `?` says.
        scope.update(dict.fromkeys(axes.lacking, 1))
        bound_by: dict[str, str] = {}
        for size_name, leading in axes.leading.items():
            scope[size_name] = math.prod(leading)
            bound_by[size_name] = f"the leading axes {leading}"
        for name, size, length in lengths + pairs:
            if size.text in self.free_sizes and size.text not in scope:
                scope[size.text] = length
                bound_by[size.text] = name
        for size_name in self.free_sizes:
            if size_name not in scope:
                owner = next(
                    a.name for a in self.written for s in a.shape or () if s.text == size_name
                )
                raise ArgumentTypeError(f"pass {owner}=, since no input gives {size_name}")
        try:
            self.complete(scope)
        except KernmillError:
            self._check_known_requires(scope)
            raise
        for name, shape in shapes.items():
            tensor = self.arguments[name]
            wanted = self.array_shape(name, scope, name in packed, axes)
            if tensor.is_broadcast:
                leading = axes.own_leading(tensor, shape)
                wanted = (*leading, *wanted[len(wanted) - axes.fixed_rank(tensor) :])
            if shape != wanted:
                declared = (tensor.shape or ())[tensor.has_leading_axes :]
                read = {n for size in declared for n in size.names if n not in axes.lacking}
                origins = [
                    f"{n} from {by}" for n, by in bound_by.items() if n in read and by != name
                ]
                origins += [
                    f"{n} = {quote(self.derived[n], scope)}" for n in self.derived if n in read
                ]
                raise ArgumentValueError(
                    f"{name} has shape {shape}, but {tensor.declaration} is {wanted}"
                    + (" in pairs" if name in packed else "")
                    + (f", with {', '.join(origins)}" if origins else "")
                )
        return scope

    def bind_items(self, scope: Scope, item_sizes: ItemSizes) -> list[Scope]:
        """For each item of the lists, the sizes and layouts that replace those of the call's
        `scope`, which are the largest. Items of equal sizes share one mapping."""
        found: dict[Shape, Scope] = {}
        rows = [*zip(*(lengths for _, lengths in item_sizes), strict=True)]
        for row in (rows := rows or [()] * scope[self.lists[0].name].shape[0]):
            if row not in found:
                own = {**scope, **{size: n for (size, _), n in zip(item_sizes, row, strict=True)}}
                self.complete(own)
                self.check_requires(own)
                item = {name: own[name] for name in (*self.sizes, *(a.name for a in self.lists))}
                found[row] = item | {EMPTY_SIZES: self.zero_sizes(own)}
        return [found[row] for row in rows]

    def _check_known_requires(self, scope: Scope) -> None:
        """If sizes cannot be computed, a violated `requires` explains the cause better."""
        for condition in self.requires:
            with contextlib.suppress(ExpressionError):  # it reads what is not known yet
                if not condition(scope):
                    raise _unmet(condition, scope) from None

    def complete(self, scope: dict[str, Any]) -> None:
        """Adds derived sizes and layouts to a scope that has the free sizes."""
        scope.update(self.constants)
        for name, size in self.derived.items():
            scope[name] = size.integer(scope)
        for tensor in self.tensors:
            shape = tensor.shape_in(scope)
            for length in shape:
                if isinstance(length, int) and length < 0:
                    raise ArgumentValueError(f"{tensor.name} would have the shape {shape}")
            scope[tensor.name] = Layout(shape, is_transposed=tensor.is_transposed)

    def check_requires(self, scope: Scope) -> None:
        for condition in self.requires:
            if not condition(scope):
                raise _unmet(condition, scope)

    def zero_sizes(self, scope: Scope) -> set[str]:
        """The text of each axis that has length zero."""
        return {
            size.text
            for tensor in self.tensors
            if 0 in scope[tensor.name].shape
            for size, length in zip(tensor.shape or (), scope[tensor.name].shape, strict=True)
            if length == 0
        }
