"""Reads `types`, the arguments, `options`, `sizes` and `requires`."""

import ast
import graphlib
import itertools
import math
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from kernmill_runtime.dispatch import convert_scalar
from kernmill_runtime.expressions import Expression
from kernmill_runtime.signature import Argument, Signature, layout_option, presence_option

from ..errors import suggestion
from ..model.spec import Clause, Types, Value, Workload
from . import keys, names
from .document import Fields, YamlNode
from .names import Namespace, read_dtype

_TEMPLATE_NAMES = ("name", "signature")
# A value may become the body of a macro, and must end where its line does.
_BREAKS_A_LINE = re.compile(r"[\x00-\x1f\x7f]|/\*|//|\\$")
MAX_TYPE_COMBINATIONS = 4096
_ROLES = {"inputs": "input", "outputs": "output", "updates": "update"}
_DECLARATION = re.compile(r"([\w.]+)\s*(?:\[(.*)\])?\s*(\?)?\s*(?:=\s*(\S+))?", re.DOTALL)
_OPTIONAL_AXIS = re.compile(r"^\s*([A-Za-z_]\w*)\s*\?(?=\s*(,|$))")


class KernelScope(NamedTuple):
    """What the keys that are read after the signature may refer to, and inherit."""

    signature: Signature
    types: tuple[Types, ...]
    namespace: Namespace
    is_valid: bool  # types and signature had no errors, so shapes can be checked against them
    has_formula: bool
    shapes: tuple[Workload, ...] = ()
    spread: tuple[Workload, ...] = ()


def check_macro_name(name: str, node: YamlNode, what: str) -> None:
    if name in _TEMPLATE_NAMES:
        raise node.error(f"templates already get {name}, so rename this {what}")


def _check_is_one_value(text: str, node: YamlNode, what: str) -> None:
    """Refuses a list without brackets: as one string, `false, true` would silently be true.

    `A | B` is allowed for a tunable, since it may be a C expression.
    """
    listed = text
    if what == "option":
        listed = "false, true" if text == "bool" else re.sub(r" *\| *", ", ", text)
    if re.fullmatch(r"[\w.+-]+( *, *[\w.+-]+)+", listed):
        raise node.error(f"write several values as a list: [{listed}]")


def read_values(node: YamlNode, what: str) -> tuple[Value, ...]:
    """The values of an option or a tunable."""
    values = {}
    # Read `[on, off]` as booleans, because as strings both would be true.
    are_booleans = all(item.is_boolean for item in node.items())
    for item in node.items():
        value = item.boolean() if are_booleans else item.value()
        if isinstance(value, str) and not node.is_list:
            _check_is_one_value(value, item, what)
        if isinstance(value, str) and _BREAKS_A_LINE.search(value):
            raise item.error(f"a value of {node.label} must be one line, with no C comment in it")
        if isinstance(value, float) and not math.isfinite(value):
            raise item.error(f"a value of {node.label} must be finite")
        values[repr(value)] = value
    if not values:
        raise node.error(f"the {what} {node.label} has no values")
    return tuple(values.values())


def read_types(node: YamlNode) -> tuple[Types, ...]:
    """Every combination, in the config's order."""
    combinations: dict[frozenset[tuple[str, str]], Types] = {}
    for group in node.items():
        choices = {}
        for variable, listed in group.mapping().items():
            choices[variable] = [read_dtype(item.text(), item) for item in listed.items()]
            if not choices[variable]:
                raise listed.error(f"the type variable {variable} has no dtypes")
        if len(combinations) + math.prod(map(len, choices.values())) > MAX_TYPE_COMBINATIONS:
            raise group.error(f"types may have at most {MAX_TYPE_COMBINATIONS:,} combinations")
        for dtypes in itertools.product(*choices.values()):
            types = dict(zip(choices, dtypes, strict=True))
            combinations.setdefault(frozenset(types.items()), types)
    return tuple(combinations.values()) or ({},)


def _read_axes(text: str, node: YamlNode) -> tuple[Expression, ...]:
    if "?" in text:
        raise node.error("only a first axis that is a bare name can be optional: T[batch?, m]")
    whole = node.clause(f"[{text}]").expression
    if not isinstance(whole.tree, ast.List):
        raise node.error(f"`{whole.text}` is not a list of sizes")
    return tuple(node.clause(ast.unparse(axis)).expression for axis in whole.tree.elts)


def read_declaration(
    name: str, role: str, node: YamlNode, types: Sequence[Types]
) -> tuple[Argument, YamlNode | None]:
    """From text such as `T[m, n]`, `T[n]?` or `T = 1`: the argument, and its default."""
    match = None if node.is_null else _DECLARATION.fullmatch(node.text())
    if match is None:
        optional = "; an optional input ends in `?`" if role == "input" else ""
        forms = "`float32[m, n]`, `float32` or `float32 = 1.0`"
        raise node.error(f"declare {name} as {forms}{optional}")
    axes, marks = _OPTIONAL_AXIS.subn(r"\1", match[2] or "")
    shape = None if match[2] is None else _read_axes(axes, node)
    if shape is None and role != "input":
        shape = ()  # a scalar that is written lives in memory
    is_none = (match[4] or "").lower() in ("none", "null")
    dtype = read_dtype(match[1], node, types[0])
    argument = Argument(name, role, dtype, shape, is_optional=bool(match[3]) or is_none)
    argument = argument._replace(has_optional_axis=bool(marks))
    if not (shape or ())[marks:] and any(argument.dtype(each).is_packed for each in types):
        raise node.error(f"{name} needs an axis, since int4 is held in pairs along the last")
    return argument, node.with_text(match[4]) if match[4] and not is_none else None


def _check_transposable(argument: Argument, types: Sequence[Types], node: YamlNode) -> None:
    name = argument.name
    if argument.role != "input":
        raise node.error(f"only an input can be transposable, and {name} is written")
    if len(argument.shape or ()) - argument.has_optional_axis < 2:
        raise node.error(f"to be transposable, {name} needs two axes that every call has")
    if any(argument.dtype(each).is_packed for each in types):
        raise node.error(f"{name} cannot be transposable, since int4 is held in pairs")


def _read_argument(name: str, role: str, node: YamlNode, types: Sequence[Types]) -> Argument:
    fields = node.mapping(keys.ARGUMENT) if node.is_mapping else {"type": node}
    argument, default = read_declaration(name, role, fields.get("type", node.with_text("")), types)
    if "optional" in fields:
        argument = argument._replace(is_optional=fields["optional"].boolean())
    if argument.is_optional and (role != "input" or argument.shape is None):
        raise node.error(f"only an input tensor can be optional, and {name} is not one")
    if "transposable" in fields and fields["transposable"].boolean():
        _check_transposable(argument, types, fields["transposable"])
        argument = argument._replace(is_transposable=True)
    if "in_place" in fields:
        if role != "output":
            raise node.error(f"only an output can have in_place, and {name} is not one")
        argument = argument._replace(in_place=tuple(i.text() for i in fields["in_place"].items()))
    if (default := fields.get("default") or default) is None:
        return argument
    if argument.shape is not None:
        raise node.error(f"only an input scalar can have a default, and {name} is not one")
    with node.collecting_errors():
        number = default.number()
        with default.locating_errors():
            for combination in types:
                convert_scalar(f"the default of {name}", argument.dtype(combination), number)
        argument = argument._replace(default=number)
    return argument


def _check_in_place(output: Argument, arguments: Sequence[Argument], node: YamlNode) -> None:
    inputs = {a.name: a for a in arguments if a.role == "input" and a.shape is not None}
    for name in output.in_place:
        if name not in inputs:
            hint = suggestion(name, inputs)
            node.report(f"in_place names {name}, which is no input tensor{hint}")
        elif inputs[name].is_transposable:
            node.report(f"{name} is transposable, so {output.name} cannot be in place of it")
        elif len(inputs[name].shape or ()) != len(output.shape or ()):
            own, other = output.declaration, inputs[name].declaration
            node.report(f"{output.name} is {own}, so it can never be {name}, which is {other}")


def _check_optional_axis(signature: Signature, nodes: Mapping[str, YamlNode]) -> None:
    if (axis := signature.optional_axis) is None:
        return
    marked = [tensor for tensor in signature.tensors if tensor.has_optional_axis]
    node = nodes[marked[0].name]
    if axis not in signature.free_sizes:
        node.report(f"{axis} is no size that a call gives, so it cannot be optional")
    elif all(tensor.role == "output" or tensor.is_optional for tensor in marked):
        node.report(f"{axis}? must also be in a tensor that every call passes")
    for tensor in signature.tensors:
        first = tensor.shape[0].text if tensor.shape else None
        if tensor.has_optional_axis and first != axis:
            nodes[tensor.name].report(f"only one axis can be optional, and that is {axis}")
        elif first == axis and not tensor.has_optional_axis:
            nodes[tensor.name].report(f"{axis} is optional, so write {axis}? in {tensor.name} too")


def _in_dependency_order(derived: Mapping[str, Clause], node: YamlNode) -> dict[str, Expression]:
    """Keeps the config's order, except where a size reads one that is defined later."""
    ordered: dict[str, Expression] = {}
    needs = {name: derived.keys() & size.expression.names for name, size in derived.items()}
    try:
        graphlib.TopologicalSorter(needs).prepare()
    except graphlib.CycleError as error:
        raise node.error(f"sizes depend on each other: {' -> '.join(error.args[1])}") from None
    while len(ordered) < len(derived):
        name = next(n for n in derived if n not in ordered and needs[n] <= ordered.keys())
        ordered[name] = derived[name].expression
    return ordered


def read_signature(fields: Fields, types: Sequence[Types], namespace: Namespace) -> Signature:
    def entries(key: str) -> dict[str, YamlNode]:
        with namespace.declaring():
            return fields[key].mapping()
        return {}

    arguments, axes, derived, options, nodes = [], [], {}, {}, {}
    for key, role in _ROLES.items():
        for name, node in entries(key).items():
            with namespace.declaring():
                namespace.define(name, node, "an argument")
                nodes[name] = node
                arguments.append(_read_argument(name, role, node, types))
                axes += [(Clause(axis, node.place), node) for axis in arguments[-1].shape or ()]
                if namespace.is_complete:
                    _check_in_place(arguments[-1], arguments, node)
                if arguments[-1].is_optional:
                    namespace.define(presence_option(name), node, "an option")
                if arguments[-1].is_transposable:
                    namespace.define(layout_option(name), node, "an option")
    for name, node in entries("options").items():
        with namespace.declaring():
            check_macro_name(name, node, "option")
            options[namespace.define(name, node, "an option")] = read_values(node, "option")
            if len(set(options[name])) < len(options[name]):
                raise node.error(f"a caller could not tell the values of {name} apart")
    if namespace.is_complete and all(argument.role == "input" for argument in arguments):
        fields.node.report("a kernel needs at least one of `outputs` and `updates`")
    for name, node in entries("sizes").items():
        with namespace.declaring():
            derived[namespace.define(name, node, "a size")] = node.clause()
    integers = [
        argument.name
        for argument in arguments
        if argument.shape is None and not any(argument.dtype(each).is_float for each in types)
    ]
    integers += [name for name, kind in namespace.kinds.items() if kind == "an option"]
    for axis, node in axes:
        name = axis.expression.bare_name or ""
        if name and name not in integers and namespace.kinds.get(name) != "a size":
            with namespace.declaring():
                namespace.define(name, node, "a size")
    sizes = [name for name, kind in namespace.kinds.items() if kind == "a size"]
    for clause in (*(axis for axis, _ in axes), *derived.values()):
        namespace.check(clause, [*sizes, *integers, *names.type_names(types[0])])
    requires = fields.clauses("requires")
    for clause in requires:
        namespace.check(clause, [*namespace.kinds, *names.type_names(types[0])])
    ordered: dict[str, Expression] = fields.read(
        "sizes", lambda node: _in_dependency_order(derived, node), {}
    )
    signature = Signature(arguments, ordered, (clause.expression for clause in requires), options)
    if namespace.is_complete:
        _check_optional_axis(signature, nodes)
    return signature
