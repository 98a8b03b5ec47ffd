"""Options in shapes. A flavor is one choice of types, and of the options that are compiled in."""

import re
from collections.abc import Iterable, Sequence

from kernmill_runtime.signature import Options, Signature

from ..errors import BuildError
from .spec import Value, Workload


def find_value(option: str, given: Value, choices: Sequence[Value]) -> Value:
    """The choice that `given` names. In a shape, a string choice may have been read as a number."""
    for choice in choices:
        if choice == given or str(choice) == str(given):
            if re.search(r"[,:\s]", str(choice)):
                raise BuildError(f"a shape cannot name the value {choice!r}, which is no one word")
            return choice
    listed = " or ".join(str(c).lower() if isinstance(c, bool) else str(c) for c in choices)
    raise BuildError(f"{option} is {listed}, not {given}")


def for_shape(signature: Signature, shape: Workload) -> Signature:
    """The signature with each open option set to the shape's value, or else to its default."""
    return signature.given(
        {
            name: find_value(name, shape[name], choices) if name in shape else choices[0]
            for name, choices in signature.options.items()
        }
    )


def shapes_of_flavor(
    signature: Signature, compiled: Options, shapes: Iterable[Workload]
) -> list[Workload]:
    """The shapes that apply where these options are compiled in.

    Each names only the dynamic options that differ from their defaults, so that equal calls have
    equal shapes.
    """
    known = {name: choices[0] for name, choices in signature.options.items()} | dict(compiled)
    return [
        {name: value for name, value in shape.items() if name not in known or value != known[name]}
        for shape in shapes
        if all(shape.get(name, value) == value for name, value in compiled.items())
    ]
