"""What a compiled function does with its pointers, and how precisely it computes."""

from collections.abc import Sequence
from typing import NamedTuple


class MemoryUse(NamedTuple):
    """Pointers are named as in the launch's parameters. In doubt, one is both read and written."""

    read: Sequence[str] = ()
    written: Sequence[str] = ()
    atomic: Sequence[str] = ()  # these are also among the read and the written
    aligned: Sequence[str] = ()  # the source itself assumes more than their element's alignment
    # Whether it uses what other programs have done so far, as with a lock or a shared counter.
    depends_on_order: bool = False
    fraction_bits: int = 52  # of the coarsest float that it computes with, leaving out float8
    casts_to_pointers: bool = False  # if so, it reaches memory that no argument points into
