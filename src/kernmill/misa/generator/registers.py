"""Named registers, and the linear-scan allocator that numbers them."""

from collections.abc import Sequence

VECTOR, SCALAR, ACCUMULATOR = "v", "s", "a"


class Register:
    """One or more consecutive registers. The text uses a symbol, so they can be numbered later."""

    __slots__ = (
        "first",
        "kind",
        "last",
        "mask",
        "name",
        "number",
        "offset",
        "size",
        "text",
        "whole",
    )

    def __init__(
        self, kind: str, name: str, size: int, mask: int, whole: "Register | None" = None,
        offset: int = 0,
    ) -> None:  # fmt: skip
        """`mask` has one bit for each register, which is unique within the kernel."""
        self.kind, self.name, self.size, self.mask = kind, name, size, mask
        self.whole, self.offset = whole or self, offset
        self.number = self.first = self.last = -1
        start = f"{name}+{offset}" if offset else name
        self.text = (
            f"{kind}[{start}:{name}+{offset + size - 1}]" if size > 1 else f"{kind}[{start}]"
        )

    def part(self, start: int, size: int = 1) -> "Register":
        mask = (self.mask & -self.mask) * ((1 << size) - 1) << start
        return Register(self.kind, self.name, size, mask, self.whole, self.offset + start)


def _alignment(register: Register) -> int:
    return min(register.size, 4 if register.kind == SCALAR else 2)


def allocate(registers: Sequence[Register]) -> int:
    """Numbers the registers of one kind by their live ranges, and returns how many it used.

    Those that are filled before the kernel starts have their numbers already. Nothing is spilled.
    """
    live = [each for each in registers if each.number >= 0]
    taken = sum((1 << each.size) - 1 << each.number for each in live)
    highest = taken.bit_length()
    unnumbered = (each for each in registers if each.number < 0 and each.last >= 0)
    for register in sorted(unnumbered, key=lambda each: each.first):
        for ended in [each for each in live if each.last < register.first]:
            live.remove(ended)
            taken &= ~((1 << ended.size) - 1 << ended.number)
        span, number, step = (1 << register.size) - 1, 0, _alignment(register)
        while taken >> number & span:
            number += step
        register.number, taken = number, taken | span << number
        highest = max(highest, number + register.size)
        live.append(register)
    return highest
