"""The banks of the LDS, and the lanes that it serves together. Generators import it without NumPy.

A group of lanes takes one cycle for each different word that it needs from its busiest bank.
"""

import functools
from collections.abc import Sequence

BANKS, BANK_BYTES = 32, 4
BYTES_PER_CYCLE = BANKS * BANK_BYTES
_WIDE_READ_PARTNER = 20  # lanes 0 to 3 go with 20 to 23, 4 to 7 with 16 to 19, and so on


@functools.cache
def lane_groups(lanes: int, size: int, is_read: bool) -> Sequence[Sequence[int]]:
    """The lanes that are served together when each accesses `size` bytes."""
    if size > 8 and is_read:
        firsts = (lane for lane in range(0, lanes, 4) if lane % 32 < 16)
        return [[(n + i) ^ x for x in (0, _WIDE_READ_PARTNER) for i in range(4)] for n in firsts]
    count = 32 if size <= 4 else 16 if size == 8 else 8
    return [range(first, first + count) for first in range(0, lanes, count)]
