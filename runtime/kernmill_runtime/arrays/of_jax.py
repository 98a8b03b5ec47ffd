"""JAX's arrays in a call that does not run inside XLA, because it mixes frameworks.

They are immutable, so a kernel writes only those that it has just made.
"""

import functools
import sys
from typing import Any

from ..errors import ArgumentTypeError
from . import of_dlpack
from .kind import Allocator, Shape, View, numpy_dtype

jax: Any = sys.modules["jax"]


def _fresh(shape: Shape, dtype: Any, device: Any) -> Any:
    with jax.ensure_compile_time_eval():
        array = jax.numpy.zeros(shape, dtype, device=device)
        # Without axes, it may be a constant that JAX has cached.
        return jax.block_until_ready(array if shape else array.copy())


class JaxKind(of_dlpack.DlpackKind):
    def view(self, array: Any) -> View:
        if isinstance(array, jax.core.Tracer):
            raise ArgumentTypeError("is traced; only a call takes tracers, from JAX 0.10 on")
        return super().view(array)

    def why_unwritable(self, array: Any, view: View) -> str | None:
        return "is read-only, as every JAX array is"

    def allocator(self, shape: Shape, dtype: str, like: Any, alignment: int) -> Allocator:
        element = numpy_dtype(dtype)
        if jax.dtypes.canonicalize_dtype(element) != element:
            raise ArgumentTypeError(f"JAX makes {dtype} arrays only with jax_enable_x64")
        (device,) = like.devices()
        return functools.partial(_fresh, shape, element, device)
