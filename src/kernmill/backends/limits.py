"""Checks of a launch against a GPU's limits, which the GPU backends share.

A size that exceeds a limit at build time rejects the variant. One that depends on the call gets a
guard.
"""

from collections.abc import Iterator

from ..model.variants import Variant
from .launch import depends_on_call, texts
from .parameters import in_parens, product_of

MAX_THREADS = 1024  # in a block


def thread_guard(launch: Variant, limit: int) -> Iterator[str]:
    if depends_on_call(block := launch.launch_spec.block, launch):
        yield f"0 < {product_of(texts(block))} <= {limit}"


def shared_memory_guard(launch: Variant, limit: int) -> Iterator[str]:
    if (shared := launch.launch_spec.shared) and depends_on_call([shared], launch):
        yield f"0 <= {in_parens(shared.expression.text)} <= {limit}"


def over_limit(wanted: int, limit: int, what: str, target: str) -> Iterator[str]:
    """Yields the reason for rejecting a variant that needs more than `limit`."""
    if wanted > limit:
        yield f"needs {wanted:,} {what}, and {target} has {limit:,}"


def over_registers(threads: int, registers: int, limit: int, target: str) -> Iterator[str]:
    if threads > limit:
        wanted = f"{threads} threads of {registers} registers each"
        yield f"needs {wanted}, and {target} has room for {limit}"
