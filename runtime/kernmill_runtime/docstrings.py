"""A kernel's signature and docstring, for `help()`."""

import inspect
from collections.abc import Sequence

from .signature import Argument, Signature
from .variant import LoadedVariant

_EITHER, _BY_NAME = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY
_NO_DEFAULT = inspect.Parameter.empty


def _default(argument: Argument) -> object:
    if argument.is_optional or argument.role == "output":
        return None
    if argument.default is None:
        return _NO_DEFAULT
    return bool(argument.default) if argument.type == "bool" else argument.default


def python_signature(signature: Signature) -> inspect.Signature:
    arguments = signature.arguments.values()
    parameters = [
        inspect.Parameter(a.name, _BY_NAME if a.role == "output" else _EITHER, default=_default(a))
        for a in sorted(arguments, key=lambda argument: argument.role == "output")
    ]
    for name, choices in signature.keywords.items():
        parameters.append(inspect.Parameter(name, _BY_NAME, default=choices[0]))
    # Unlike a Python function, a kernel may take a required update after a scalar's default.
    return inspect.Signature(parameters, __validate_parameters__=False)


def _argument_notes(argument: Argument) -> str:
    notes = {
        "allocated if left out": argument.role == "output",
        "changed in place": argument.role == "update",
        "optional": argument.is_optional,
        "may be transposed without a copy": argument.is_transposable,
        "may have any strides": argument.is_strided,
        "its leading axes are broadcast": argument.is_broadcast,
        "cleared before the kernel runs": argument.is_zeroed,
        f"may be {' or '.join(argument.in_place)} itself": bool(argument.in_place),
    }
    return "".join(f", {note}" for note, applies in notes.items() if applies)


def docstring(
    name: str, description: str | None, signature: Signature, variants: Sequence[LoadedVariant]
) -> str:
    lines = [description or f"The kernel {name}.", ""]
    lines += [
        f"{a.name}: {a.declaration}{_argument_notes(a)}" for a in signature.arguments.values()
    ]
    lines += [f"{n}: {' or '.join(map(repr, values))}" for n, values in signature.keywords.items()]
    outputs = [a.name for a in signature.written if a.role == "output"]
    lines += ["", f"Returns {', '.join(outputs) or None}."]
    leading = {a.size_at(0) for a in signature.tensors if a.has_leading_axes}
    lines += [
        f"*{size} stands for any number of axes, also none."
        if size in leading
        else f"The axis {size} may be left out, in all tensors at once."
        for size in signature.default_sizes
    ]
    lines += [f"Here {size} = {formula.text}." for size, formula in signature.derived.items()]
    lines += [f"It requires {condition.text}." for condition in signature.requires]
    built: dict[str, dict[str, None]] = {}
    for variant in sorted(variants, key=lambda each: each.entry["order"]):
        types = ", ".join(f"{variable}={dtype}" for variable, dtype in variant.types.items())
        built.setdefault(variant.entry["target"], {})[types] = None
    for target, listed in built.items():
        lines.append(f"Built for {target}{' with ' if any(listed) else ''}{'; '.join(listed)}.")
    return "\n".join(lines)
