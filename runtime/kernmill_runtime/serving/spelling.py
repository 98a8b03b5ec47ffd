"""The text of a launch's arguments, constants and options, as configs and manifests hold it.

An argument is its type as the JIT specialises it: `fp16*/16` is a pointer and `i32/16` an integer,
both divisible by 16, `i32=1` and `None` are folded into the binary, and tuples are in parentheses.
A constant is written as in Python. Reading a text never evaluates it as code.
"""

import ast
import enum
import functools
import importlib
import os
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from .identity import (
    Identity,
    decorator_option,
    identify,
    is_triton_function,
    parameters_of,
    unread_constants,
)

HINT = "/16"
ONE = "i32=1"
DEFAULT_OPTIONS: Mapping[str, object] = {
    "num_warps": 4,
    "num_stages": 3,
    "num_ctas": 1,
    "debug": False,
    "launch_cooperative_grid": False,
    "launch_pdl": False,
}
# The variables that change what Triton compiles. TRITON_DEBUG becomes the option `debug`.
SWITCHES = (
    "TRITON_F32_DEFAULT",
    "TRITON_DEFAULT_FP_FUSION",
    "TRITON_OVERRIDE_ARCH",
    "TRITON_KERNEL_OVERRIDE",
    "TRITON_INSTRUMENTATION_MODE",
    "TRITON_LIBDEVICE_PATH",
    "PTXAS_OPTIONS",
    "DISABLE_PTXAS_OPT",
    "DISABLE_LLVM_OPT",
    "DISABLE_MMA_V3",
    "DISABLE_MMA_V5",
)
_STRING = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_TYPE = r"tensordesc<[^>]*>|i32=1\b|(?:(?:const )?\w+\*|(?:[iu]\d+|fp\d+|bf16)\b(?!=))(?:/16)?"
_TYPES = re.compile(rf"{_STRING}|(?<![\w.])({_TYPE})")
_NAMED = re.compile(rf"named\('([^']*)'\)|{_STRING}")
_identities: dict[int, tuple[Any, Identity]] = {}  # of constants by their ids, which they keep


class SpellingError(ValueError):
    """A value has no text, or a text has no value."""


class Typed(NamedTuple):
    """An argument that is passed at the launch."""

    type: str  # as in Triton's signatures: "*fp16", "*kfp16", "i32" or "tensordesc<fp16[8, 64]>"
    is_divisible: bool = False


class Folded(NamedTuple):
    """An argument that is compiled in."""

    value: Any


def _resolve(name: str) -> Any:
    module, _, path = name.partition(":")
    try:
        return functools.reduce(getattr, path.split("."), importlib.import_module(module))
    except (AttributeError, ImportError, TypeError, ValueError) as error:
        raise SpellingError(f"cannot import {name}: {error}") from None


def _by_content(value: Any) -> str:
    _, identity = _identities.get(id(value), (None, None))
    if identity is None or not all(binding.is_intact() for binding in identity.bindings):
        identity = identify(value)
        if is_triton_function(value) or isinstance(value, enum.Enum | type):
            _identities[id(value)] = value, identity
    return f"named('{identity.fingerprint}')"


def _by_name(value: Any, is_exact: bool) -> str:
    if is_exact:
        return _by_content(value)
    if isinstance(value, enum.Enum):
        return f"named('{type(value).__module__}:{type(value).__qualname__}.{value.name}')"
    named = value.fn if is_triton_function(value) else value
    if "<" in getattr(named, "__qualname__", "<"):
        what = getattr(named, "__qualname__", f"an object of the class {type(value).__name__}")
        raise SpellingError(f"{what} is a constant that cannot be imported by name")
    return f"named('{named.__module__}:{named.__qualname__}')"


def _spell_tuple(value: Any, spell: Callable[[Any], str], is_exact: bool) -> str:
    items = [spell(item) for item in value]
    if hasattr(value, "_fields"):
        fields = ", ".join(map("{}={}".format, value._fields, items))
        return f"{_by_name(type(value), is_exact)}({fields})"
    return f"({', '.join(items)}{',' * (len(items) == 1)})"


def spell_constant(value: Any, is_exact: bool = False) -> str:
    """With `is_exact`, a function or an enum is given by its fingerprint, and not by its name."""
    if value is None or type(value) in (int, bool, str):
        return repr(value)
    import triton.language as tl

    spell = functools.partial(spell_constant, is_exact=is_exact)
    if isinstance(value, tl.constexpr):
        return spell(value.value)
    if isinstance(value, enum.Enum):
        return _by_name(value, is_exact)
    if type(value).__module__ == "numpy" and getattr(value, "shape", None) == ():
        return spell(value.item())
    for kind in (int, float, str):
        if isinstance(value, kind):
            return repr(kind(value))
    if type(value) is tl.dtype:
        return f"tl.{value.codegen_name()}"
    if (type(value).__module__, type(value).__name__) == ("torch", "dtype"):
        return str(value)
    if isinstance(value, tuple | tl.tuple):
        return _spell_tuple(value, spell, is_exact)
    if isinstance(value, list):
        return f"[{', '.join(map(spell, value))}]"
    return _by_name(value, is_exact)


def _spell_type(name: str, hint: object) -> str:
    if name.startswith("*"):
        name = f"const {name[2:]}*" if name.startswith("*k") else f"{name[1:]}*"
    return name + HINT * (hint == "D")


def _specialize(value: Any, is_const: bool, specializes: bool, aligns: bool) -> tuple[str, object]:
    """A type and a hint, as Triton's own function gives them. Its first call imports for 0.1 s."""
    from triton._C.libtriton import native_specialize_impl
    from triton._utils import canonicalize_ptr_dtype
    from triton.backends.compiler import BaseBackend

    if value is None or (type(value) is int and value == 1 and specializes):
        return "constexpr", None
    if type(value) in (bool, float):
        return "u1" if type(value) is bool else "fp32", None
    if type(value) is int and -(2**31) <= value < 2**31:
        name, number = "i32", value
    elif hasattr(value, "data_ptr") and hasattr(value, "dtype"):
        name, number = canonicalize_ptr_dtype(value.dtype, is_const), value.data_ptr()
    else:
        name, hint = native_specialize_impl(BaseBackend, value, is_const, specializes, aligns)
        return name, hint
    return name, "D" if specializes and aligns and number % 16 == 0 else None


def _spell_value(value: Any, flags: tuple[bool, bool, bool], annotation: str, exact: bool) -> str:
    import triton.language as tl

    if isinstance(value, tl.constexpr) or is_triton_function(value):
        return f"constexpr({spell_constant(value, exact)})"
    if isinstance(value, tuple):  # Triton specialises its items whatever the parameter says
        flags = (False, True, True)
        return _spell_tuple(value, lambda item: _spell_value(item, flags, "", exact), exact)
    try:
        name, hint = _specialize(value, *flags)
    except (KeyError, OverflowError, TypeError) as error:
        raise SpellingError(f"Triton takes no such {type(value).__name__}: {error}") from None
    if name == "constexpr" and not annotation:
        return "None" if value is None else ONE
    takes_no_hint = annotation == "u1" or annotation.startswith(("fp", "bf"))
    return _spell_type(annotation or name, None if takes_no_hint else hint)


def spell_argument(parameter: Any, value: Any, is_exact: bool = False) -> str:
    """`parameter` is one of `parameters_of(function)`, and may be a `tl.constexpr`."""
    if parameter.is_constexpr:
        return spell_constant(value, is_exact)
    aligns = not parameter.do_not_specialize_on_alignment
    flags = (parameter.is_const, not parameter.do_not_specialize, aligns)
    return _spell_value(value, flags, parameter.annotation_type, is_exact)


def exact(text: str) -> str:
    """What spelling with `is_exact` would have given. It imports what the text names."""
    return _NAMED.sub(lambda m: _by_content(_resolve(m[1])) if m[1] else m[0], text)


@functools.cache
def general(text: str) -> str:
    """The text of an argument without its hints, and with no integer folded. A constant stays."""
    result, depth = [], 0
    for token in re.findall(rf"{_STRING}|tensordesc<[^>]*>|constexpr\(|{ONE}\b|/16|\w+|.", text):
        if token == "constexpr(" or (depth and token in "()"):
            depth += -1 if token == ")" else 1
        result.append(token if depth else {HINT: "", ONE: "i32"}.get(token, token))
    return "".join(result)


def _dtype(package: str, name: str) -> Any:
    value = _resolve(f"{'triton.language' if package == 'tl' else package}:{name}")
    if type(value).__name__ != "dtype":
        raise SpellingError(f"{package}.{name} is not a dtype")
    return value


def _read_tuple(node: ast.expr, read: Callable[[ast.expr], Any]) -> Any:
    match node:
        case ast.Tuple(items):
            return tuple(map(read, items))
        case ast.Call(ast.Call() as named, [], fields):
            kind = _read_constant(named)
            if isinstance(kind, type) and getattr(kind, "_fields", 0) == (
                *(f.arg for f in fields),
            ):
                return kind(*(read(field.value) for field in fields))
    raise SpellingError(f"cannot read {ast.unparse(node)}")


def _read_constant(node: ast.expr) -> Any:
    match node:
        case ast.Constant(None | int() | float() | str() as value):
            return value
        case ast.Name("inf" | "nan" as name):
            return float(name)
        case ast.UnaryOp(ast.USub(), ast.Constant(int() | float()) | ast.Name("inf") as operand):
            return -_read_constant(operand)
        case ast.Attribute(ast.Name("tl" | "torch" as package), name):
            return _dtype(package, name)
        case ast.List(items):
            return list(map(_read_constant, items))
        case ast.Call(ast.Name("named"), [ast.Constant(str() as name)], []):
            return _resolve(name)
    return _read_tuple(node, _read_constant)


def _read_argument(node: ast.expr) -> Any:
    match node:
        case ast.Constant(bytes() as spelled):
            if spelled.decode() == ONE:
                return Folded(1)
            name = spelled.decode().removesuffix(HINT)
            if name.endswith("*"):
                name = "*" + name[:-1].replace("const ", "k")
            return Typed(name, spelled.endswith(HINT.encode()))
        case ast.Constant(None):
            return Folded(None)
        case ast.Call(ast.Name("constexpr"), [constant], []):
            return Folded(_read_constant(constant))
    return _read_tuple(node, _read_argument)


def _parse(text: str, python: str, read: Callable[[ast.expr], Any], examples: str) -> Any:
    try:
        return read(ast.parse(python.strip(), mode="eval").body)
    except (RecursionError, SyntaxError, ValueError) as error:
        if isinstance(error, SpellingError) and not str(error).startswith("cannot read"):
            raise
        raise SpellingError(f"`{text}` is not {examples}") from None


def parse_constant(text: str) -> Any:
    return _parse(text, text, _read_constant, "a constant, such as 64, True, 'relu' or tl.float32")


def parse_argument(text: str) -> Any:
    """A Typed, a Folded, or a tuple of such."""
    python = _TYPES.sub(lambda match: f"b{match[1]!r}" if match[1] else match[0], text)
    return _parse(text, python, _read_argument, "an argument, such as fp16*/16, i32, i32=1 or None")


def leaves(argument: Any, path: tuple[int, ...] = ()) -> list[tuple[tuple[int, ...], Any]]:
    """Each Typed and Folded of a parsed argument, after its indices in the tuples around it."""
    if isinstance(argument, Typed | Folded):
        return [(path, argument)]
    return [leaf for at, item in enumerate(argument) for leaf in leaves(item, (*path, at))]


def _signature_of(argument: Any) -> Any:
    if isinstance(argument, Typed | Folded):
        return argument.type if isinstance(argument, Typed) else "constexpr"
    return getattr(argument, "_make", tuple)(map(_signature_of, argument))


def compiler_inputs(function: Any, texts: Mapping[str, str]) -> tuple[Any, Any, Any]:
    """The signature, constants and attributes that the JIT would give to Triton's ASTSource.

    A constant that `texts` lacks is None, which suits one that the body never reads.
    """
    signature, constants, attributes = {}, {}, {}
    for parameter in parameters_of(function):
        if parameter.is_constexpr:
            argument = Folded(parse_constant(texts.get(parameter.name, "None")))
        else:
            argument = parse_argument(texts[parameter.name])
        signature[parameter.name] = _signature_of(argument)
        for path, leaf in leaves(argument, (parameter.num,)):
            if isinstance(leaf, Folded):
                constants[path] = leaf.value
            elif leaf.is_divisible:
                attributes[path] = [["tt.divisibility", 16]]
    return signature, constants, attributes


def compiler_options(function: Any, keywords: Mapping[str, Any]) -> dict[str, Any]:
    """The keywords of a launch that are no parameters, such as `num_warps`, unless at a default."""
    from triton import knobs

    options = {name: value for name, value in keywords.items() if name not in function.arg_names}
    debug = options.get("debug", decorator_option(function, "debug")) or knobs.runtime.debug
    options["debug"] = bool(debug)
    return {
        name: value
        for name, value in sorted(options.items())
        if value is not None and value != DEFAULT_OPTIONS.get(name)
    }


def spell_launch(function: Any, named: Mapping[str, Any], is_exact: bool = False) -> dict[str, str]:
    """All that decides a launch's binary: its arguments, its options and `$VARIABLE`s.

    `named` holds the arguments and options by name. Parameters that it lacks have their defaults.
    """
    texts, unread = {}, unread_constants(function)
    for parameter in parameters_of(function):
        name = parameter.name
        if name not in named and not parameter.has_default:
            raise TypeError(f"{function.__name__}() is missing the argument {name}")
        try:
            if name not in unread:
                texts[name] = spell_argument(
                    parameter, named.get(name, parameter.default), is_exact
                )
        except SpellingError as error:
            raise SpellingError(f"{name}: {error}") from None
    for name, value in compiler_options(function, named).items():
        texts[name] = spell_constant(value, is_exact)
    return texts | {f"${name}": os.environ[name] for name in SWITCHES if os.environ.get(name)}
