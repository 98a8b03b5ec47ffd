"""Renders a list of micro-operations as the keys of a config's implementation."""

from typing import Any

from ..errors import BuildError, suggestion
from .checking import check
from .ops import Program, Tensor
from .renderers.c import render_c
from .renderers.triton import render_triton

RENDERERS = {"c": render_c, "triton": render_triton}


def implementation(
    program: Program, backend: str, name: str = "run", **options: Any
) -> dict[str, Any]:
    """The keys of an implementation, with its source as text. `kernmill.build` takes them."""
    if backend not in RENDERERS:
        hint = suggestion(backend, RENDERERS)
        raise BuildError(f"micro-operations cannot be rendered for {backend}{hint}")
    check(program)
    source, launches, keys = RENDERERS[backend](program, name, **options)
    scratch = (each for each in program.parameters if isinstance(each, Tensor) and each.elements)
    return {
        **keys,
        "backend": backend,
        "source": source,
        "launches": launches,
        "tunables": {**program.tunables, **keys.get("tunables", {})},
        "workspace": {each.name: f"{each.dtype}[{each.elements}]" for each in scratch},
    }
