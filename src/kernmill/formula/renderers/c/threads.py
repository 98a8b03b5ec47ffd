"""Says when a parallel loop has enough work to pay for its threads."""

import re
from collections.abc import Collection, Iterator, Sequence

from ...operations import FUNCTIONS
from ...ops import NAME, Arithmetic, Loop
from ..tree import Item, Nest

_MIN_PARALLEL_WORK = 400_000  # operations on elements, which take about 10 microseconds
_COST_OF_A_FUNCTION = 16


def _trip_count(loop: Loop, sizes: Collection[str]) -> list[str]:
    """The loop's iterations as a factor, if known. One that starts at `part * share` has
    `share`."""
    iterations = loop.stop if loop.start == "0" else loop.start.partition(" * ")[2]
    if not iterations or not all(name in sizes for name in NAME.findall(iterations)):
        return []
    return [iterations if re.fullmatch(r"[\w *]+", iterations) else f"({iterations})"]


def _costs(items: Sequence[Item], sizes: Collection[str]) -> Iterator[tuple[list[str], int]]:
    """For each operation, the factors of how often it runs, and what it costs."""
    for item in items:
        if isinstance(item, Nest):
            own = _trip_count(item.loop, sizes)
            yield from ((own + factors, cost) for factors, cost in _costs(item.body, sizes))
        else:
            is_costly = isinstance(item, Arithmetic) and item.operation in (*FUNCTIONS, "power")
            yield [], _COST_OF_A_FUNCTION if is_costly else 1


def is_large(nest: Nest, sizes: Collection[str]) -> str:
    """The condition on the sizes for using threads. It counts only the deepest loops."""
    costs = list(_costs([nest], sizes)) or [(["0"], 1)]
    deepest = max((factors for factors, _ in costs), key=len)
    each = sum(cost for factors, cost in costs if len(factors) == len(deepest))
    return f"{' * '.join(deepest)} > {_MIN_PARALLEL_WORK // each}"
