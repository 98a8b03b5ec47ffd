"""The arguments that a kernel's function is called with, and their types."""

import ast
import functools
import re
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from kernmill_runtime.dtypes import DTYPES, DType
from kernmill_runtime.errors import ExpressionError
from kernmill_runtime.expressions import Expression, parse
from kernmill_runtime.signature import Argument

from ..errors import BuildError
from ..model.composites import Composite
from ..model.spec import Value
from ..model.strides import as_layout_read, stride_reads
from ..model.variants import Variant
from .descriptor_options import declared_descriptors


class Parameter(NamedTuple):
    expression: Expression
    type: str  # "pointer", "descriptor", or a dtype's name
    pointee: str | None = None
    choices: tuple[Value, ...] = ()  # a dynamic option's values; its index among them is passed

    @property
    def is_null(self) -> bool:
        """Whether it is `None`, which C gets as a null pointer."""
        return self.expression.text == "None"

    @property
    def text(self) -> str:
        """The expression that the runtime evaluates."""
        name = "0" if self.is_null else self.expression.text
        return f"index({name}, {list(self.choices)})" if self.choices else name

    def to_json(self) -> list[str]:
        return [self.text, self.type]


def in_parens(text: str) -> str:
    return text if re.fullmatch(r"\w+", text) else f"({text})"


def product_of(factors: Iterable[str]) -> str:
    return " * ".join(map(in_parens, factors)) or "1"


def elements_of(tensor: Argument) -> str:
    """A guard's expression for a tensor's elements. Guards cannot name a workspace. For a list,
    it counts those of one item."""
    if tensor.role != "workspace" and not tensor.is_list:
        return f"numel({tensor.name})"
    return product_of(size.text for size in (tensor.shape or ())[tensor.is_list :])


def _is_float(expression: Expression, variant: Variant) -> bool:
    scalars = variant.kernel.signature.scalars
    floats = {a.name for a in scalars if a.dtype(variant.types).is_float}
    floats |= {name for name, value in variant.choices.items() if isinstance(value, float)}
    floats |= {name for name, each in variant.signature.options.items() if float in map(type, each)}
    return not floats.isdisjoint(expression.names) or any(
        isinstance(node, ast.Div) or (isinstance(node, ast.Constant) and type(node.value) is float)
        for node in ast.walk(expression.tree)
    )


def typed_parameter(expression: Expression, variant: Variant, integer: str, real: str) -> Parameter:
    name = expression.bare_name or ""
    if any(name == each.name for each in declared_descriptors(variant.implementation)):
        return Parameter(parse(name), "descriptor")
    named = variant.kernel.signature.arguments | variant.tensors
    if argument := named.get(name):
        dtype = argument.dtype(variant.types).name
        if argument.shape is None:
            return Parameter(parse(name), dtype)
        return Parameter(parse(name), "pointer", dtype)
    if name in variant.implementation.dynamic:
        choices = tuple(variant.kernel.signature.options[name])
        is_boolean = all(isinstance(choice, bool) for choice in choices)
        return Parameter(parse(name), "int32", choices=() if is_boolean else choices)
    if expression.cast:
        return Parameter(expression, expression.cast.name)
    if expression.text == "None":
        return Parameter(expression, "uint64")
    return Parameter(expression, real if _is_float(expression, variant) else integer)


def named_parameters(variant: Variant, integer: str) -> dict[str, Parameter]:
    """Each argument, size, stride of a strided tensor, dynamic option, workspace and descriptor.
    Sizes and strides have the type `integer`."""
    signature = variant.kernel.signature
    scratch = (each.tensor.name for each in variant.implementation.workspace)
    descriptors = (each.name for each in declared_descriptors(variant.implementation))
    reads = (read for each in signature.tensors if each.is_strided for read in stride_reads(each))
    strides = {read.parameter: read.text for read in reads}
    first = (*signature.arguments, *signature.sizes)
    last = (*variant.implementation.dynamic, *scratch, *descriptors)
    for name in sorted(strides.keys() & {*first, *last, *variant.choices}):
        place = variant.implementation.place
        raise BuildError(f"{place}: {name} is the parameter for {strides[name]}; rename yours")
    # A descriptor that is named after its tensor takes that tensor's place.
    return {
        name: typed_parameter(parse(strides.get(name, name)), variant, integer, integer)
        for name in (*first, *strides, *last)
    }


def _chosen(expression: Expression, variant: Variant) -> Expression:
    """The tensor, dtype or None that a condition chooses at compile time, as in
    `bias if has_bias else None`. Any other expression is returned as it is."""
    node = expression.tree
    if not isinstance(node, ast.IfExp):
        return expression
    known = variant.known_values(variant.launch_spec.call or ())
    try:
        while isinstance(node, ast.IfExp):
            node = node.body if parse(ast.unparse(node.test))(known) else node.orelse
    except ExpressionError:  # it depends on the call
        return expression
    name = (branch := parse(ast.unparse(node))).text
    is_dtype = isinstance(known.get(name), str) and name not in variant.choices
    return branch if is_dtype or name in ("None", *variant.tensors) else expression


def call_parameters(variant: Variant, integer: str, real: str) -> list[Parameter] | None:
    """The config's `call`. An expression with no cast has the type `integer` or `real`."""
    if (call := variant.launch_spec.call) is None:
        return None
    chosen = (_chosen(each.expression, variant) for each in call)
    return [typed_parameter(each, variant, integer, real) for each in chosen]


def instantiated(template: str, variant: Variant, spell_dtype: Callable[[DType], str]) -> str:
    """A C++ name, with the variant's types and tunables in its angle brackets."""
    values = {name: spell_dtype(DTYPES[dtype]) for name, dtype in variant.types.items()}
    for name, value in variant.choices.items():
        values[name] = str(value).lower() if isinstance(value, bool) else str(value)
    name, bracket, rest = template.partition("<")
    return name + bracket + re.sub(r"(?<![\w:])\w+", lambda n: values.get(n[0], n[0]), rest)


def entry_expression(variant: Variant, spell_dtype: Callable[[DType], str]) -> str:
    return instantiated(variant.symbol, variant, spell_dtype)


def composites_of(launch: Variant, spell_dtype: Callable[[DType], str]) -> list[Composite | None]:
    """The launch's structs and enums, with the types that the config names instantiated."""
    return [
        each._replace(type_name=instantiated(each.type_name, launch, spell_dtype))
        if each and each.type_name
        else each
        for each in launch.launch_spec.composites
    ]


@functools.lru_cache(maxsize=64)  # a variant's source and its cache key each ask several times
def c_parameters(variant: Variant) -> Sequence[Parameter]:
    """The parameters of a function in C, C++, CUDA or assembly."""
    given = call_parameters(variant, "int64", "float64")
    for name in (each.expression.text for each in given or ()):
        if isinstance(variant.choices.get(name), str):
            place = variant.implementation.place
            raise BuildError(
                f"{place}: {name} is a word; to pass that enumerator, write enum({name})"
            )
    return [*named_parameters(variant, "int64").values()] if given is None else given


def _cast_name(expression: Expression) -> str | None:
    """Returns `n` for the expression `int32(n)`."""
    match expression.tree:
        case ast.Call(args=[ast.Name(id=name)]) if expression.cast:
            return name
    return None


def parameter_names(variant: Variant) -> list[str]:
    """A name for each of `c_parameters`."""
    names: list[str] = []
    for position, (expression, *_) in enumerate(c_parameters(variant)):
        read = as_layout_read(expression.tree, variant.kernel.signature)
        name = read.parameter if read else expression.bare_name or _cast_name(expression) or ""
        names.append(name if name.isidentifier() and name not in names else f"arg{position}")
    return names


def declarations(variant: Variant, spell_dtype: Callable[[DType], str], restrict: str) -> str:
    """A C parameter list. `restrict` is sound, since the runtime refuses any overlap of tensors
    that `in_place` does not allow."""
    tensors = variant.tensors
    may_alias = {n for a in tensors.values() if a.in_place for n in (a.name, *a.in_place)}
    declared, parameters = [], zip(parameter_names(variant), c_parameters(variant), strict=True)
    for name, (expression, type_name, pointee, _) in parameters:
        if pointee:
            const = "const " if tensors[expression.text].role == "input" else ""
            items = "*const " if tensors[expression.text].is_list else ""
            qualifier = "" if expression.text in may_alias else f"{restrict} "
            spelling = f"{const}{spell_dtype(DTYPES[pointee])} {items}*{qualifier}"
        elif expression.text == "None":
            spelling = "void *"
        elif type_name == "descriptor":
            spelling = "const __grid_constant__ CUtensorMap "
        else:
            spelling = f"{spell_dtype(DTYPES[type_name])} "
        declared.append(spelling + name)
    return ", ".join(declared) or "void"
