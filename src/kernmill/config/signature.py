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
from .lists import check_lists, with_list_key
from .names import Namespace, read_dtype

_TEMPLATE_NAMES = ("name", "signature")
# A value may become the body of a macro, and must end where its line does.
_BREAKS_A_LINE = re.compile(r"[\x00-\x1f\x7f]|/\*|//|\\$")
MAX_TYPE_COMBINATIONS = 4096
_ROLES = {"inputs": "input", "outputs": "output", "updates": "update"}
_DECLARATION = re.compile(r"([\w.]+)\s*(?:\[(.*)\])?\s*(\?)?\s*(?:=\s*(\S+))?", re.DOTALL)
# `m?` is no Python, so it is parsed as `m.__optional__`.
_OPTIONAL_MARK = "__optional__"
_OPTIONAL_AXIS = re.compile(r"((?:^|,)\s*[A-Za-z_]\w*)\s*\?(?=\s*(?:,|$))")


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


def _with_axes(argument: Argument, text: str, node: YamlNode) -> Argument:
    """Reads what stands between the brackets of a declaration."""
    marked = _OPTIONAL_AXIS.sub(rf"\1.{_OPTIONAL_MARK}", text).strip()
    if "..." in text or "\N{HORIZONTAL ELLIPSIS}" in text:
        rest = [size.strip() for size in text.split(",") if size.strip(" .\N{HORIZONTAL ELLIPSIS}")]
        name = next((each for each in ("m", "batch") if each not in rest), "leading")
        example = f"{argument.type}[{', '.join([f'*{name}', *rest])}]"
        raise node.error(f"any number of leading axes is written with a name: {example}")
    has_leading_axes = marked.startswith("*")
    if re.search(r",\s*\*", marked):
        raise node.error("only the first axis can stand for several: T[*m, n]")
    if has_leading_axes and not re.match(r"\*\s*[A-Za-z_]\w*\s*(,|$)", marked):
        raise node.error("`*` takes a bare name, which already allows no axes at all: T[*m, n]")
    if "?" in marked:
        raise node.error("only an axis that is a bare name can be optional: T[batch?, m]")
    plain = marked.removeprefix("*")
    node.clause(f"[{plain.replace(f'.{_OPTIONAL_MARK}', '')}]")  # errors quote this form
    whole = node.clause(f"[{plain}]").expression
    if not isinstance(whole.tree, ast.List):
        raise node.error(f"`{whole.text}` is not a list of sizes")
    sizes = [ast.unparse(axis).partition(f".{_OPTIONAL_MARK}") for axis in whole.tree.elts]
    if any(after for _, _, after in sizes):
        raise node.error("only an axis that is a bare name can be optional: T[batch?, m]")
    return argument._replace(
        shape=tuple(node.clause(size).expression for size, _, _ in sizes),
        optional_axes=tuple(axis for axis, (_, mark, _) in enumerate(sizes) if mark),
        has_leading_axes=has_leading_axes,
    )


def _holds_int4(argument: Argument, types: Sequence[Types]) -> bool:
    return any(argument.dtype(each).is_packed for each in types)


def read_declaration(
    name: str, role: str, node: YamlNode, types: Sequence[Types]
) -> tuple[Argument, YamlNode | None]:
    """From text such as `T[m, n]`, `T[n]?` or `T = 1`: the argument, and its default."""
    match = None if node.is_null else _DECLARATION.fullmatch(node.text())
    if match is None:
        optional = "; an optional input ends in `?`" if role == "input" else ""
        forms = "`float32[m, n]`, `float32` or `float32 = 1.0`"
        raise node.error(f"declare {name} as {forms}{optional}")
    shape = None if role == "input" else ()  # a scalar that is written lives in memory
    is_none = (match[4] or "").lower() in ("none", "null")
    dtype = read_dtype(match[1], node, types[0])
    argument = Argument(name, role, dtype, shape, is_optional=bool(match[3]) or is_none)
    if match[2] is not None:
        argument = _with_axes(argument, match[2], node)
    is_last_optional = len(argument.shape or ()) - 1 in argument.optional_axes
    if _holds_int4(argument, types) and (not argument.fixed_rank or is_last_optional):
        raise node.error(
            f"{name} needs an axis, since int4 is held in pairs along the last"
            + (", which therefore takes no `*` or `?`" if argument.shape else "")
        )
    return argument, node.with_text(match[4]) if match[4] and not is_none else None


def _check_transposable(argument: Argument, types: Sequence[Types], node: YamlNode) -> None:
    name = argument.name
    if argument.role != "input":
        raise node.error(f"only an input can be transposable, and {name} is written")
    if argument.fixed_rank < 2:
        besides = (
            " besides the leading ones; `strided` takes any" if argument.has_leading_axes else ""
        )
        raise node.error(f"to be transposable, {name} needs two axes{besides}")
    if _holds_int4(argument, types):
        raise node.error(f"{name} cannot be transposable, since int4 is held in pairs")


def _with_layout_keys(
    argument: Argument, fields: Mapping[str, YamlNode], types: Sequence[Types]
) -> Argument:
    """Reads `strided`, `broadcast` and `zeroed`."""
    name = argument.name
    strided, broadcast, zeroed = (
        fields[key] if key in fields and fields[key].boolean() else None
        for key in ("strided", "broadcast", "zeroed")
    )
    if strided and not argument.shape:
        raise strided.error(f"to be strided, {name} needs an axis")
    if strided and _holds_int4(argument, types):
        raise strided.error(f"{name} cannot be strided, since int4 is held in pairs")
    if broadcast and argument.role != "input":
        raise broadcast.error(f"only an input can be broadcast, and {name} is written")
    if broadcast and not argument.has_leading_axes:
        raise broadcast.error(
            f"only leading axes are broadcast, so {name} needs some: T[*batch, n]"
        )
    if zeroed and argument.role != "output":
        raise zeroed.error(f"only an output can be zeroed, and {name} is not one")
    if zeroed and argument.in_place:
        raise zeroed.error(f"zeroing {name} in place would erase {' or '.join(argument.in_place)}")
    return argument._replace(
        is_strided=bool(strided), is_broadcast=bool(broadcast), is_zeroed=bool(zeroed)
    )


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
    argument = _with_layout_keys(argument, fields, types)
    if "list" in fields:
        argument = with_list_key(argument, fields["list"], types)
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


def _check_marked_sizes(signature: Signature, nodes: Mapping[str, YamlNode]) -> None:
    """Checks the sizes that are written with `*` or `?`."""
    for size in signature.default_sizes:
        starred = [a for a in signature.tensors if a.has_leading_axes and a.size_at(0) == size]
        marked = [a for a in signature.tensors if size in map(a.size_at, a.optional_axes)]
        node = nodes[(marked or starred)[0].name]
        if size not in signature.free_sizes:
            what = "be optional" if marked else "stand for leading axes"
            node.report(f"{size} is no size that a call gives, so it cannot {what}")
        elif starred and marked:
            node.report(f"{size} stands for leading axes, so write *{size} in place of {size}?")
        elif marked and not any(a.shows_optional_axis and not a.is_optional for a in marked):
            node.report(
                f"{size}? must also be in a tensor that every call passes, as its only `?` axis"
            )
        # Elsewhere a tensor may keep the axis, but a batch that only some tensors lack is a slip.
        if any(a.size_at(0) == size and a.fixed_rank > 1 for a in marked):
            for tensor in signature.tensors:
                if tensor.shape and tensor.size_at(0) == size and tensor not in (*marked, *starred):
                    advice = f"{size} is optional, so write {size}? in {tensor.name} too"
                    nodes[tensor.name].report(advice)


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
        _check_marked_sizes(signature, nodes)
        check_lists(signature, nodes)
    return signature
