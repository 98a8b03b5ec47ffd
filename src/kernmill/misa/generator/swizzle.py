"""Lays out a matrix in the LDS without padding, so that its accesses avoid bank conflicts.

The matrix is stored line after line. A swizzle then XORs some high bits of each address into those
that choose the bank. For example, 8 lanes that write 16 bytes at 0, 128, ... 896 all need banks 0
to 3. With bits 7 to 9 XORed into bits 4 to 6, they write at 0, 144, ... 1008, in different banks,
and 8 lanes that read 128 consecutive bytes still use each bank once.
"""

import collections
import functools
import itertools
import operator
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ...emulator.banks import BANK_BYTES, BANKS, BYTES_PER_CYCLE, lane_groups
from .arithmetic import weighted_digits
from .code import Code, Register

_BANK_BITS = BYTES_PER_CYCLE.bit_length() - 1
_SAMPLED_THREADS = 192  # enough for a digit of 3 to meet every group of lanes
MAX_WAYS = 2  # of a bank conflict

# For each pair, the second bit of an index is XORed with the first.
Swizzle = tuple[tuple[int, int], ...]


class LdsMatrix(NamedTuple):
    """A byte's index is line * span + its offset in the line, so each has bits of its own."""

    lines: int
    pitch: int  # the bytes of a line
    unit: int  # the swizzle keeps aligned runs of so many bytes together
    swizzle: Swizzle = ()

    @property
    def span(self) -> int:
        return 1 << (self.pitch - 1).bit_length()

    def index_of(self, line: int, offset: int) -> int:
        return line * self.span + offset

    def flipped(self, index: int) -> int:
        """The bits that the swizzle inverts."""
        bits = 0
        for source, target in self.swizzle:
            bits ^= (index >> source & 1) << target
        return bits

    def unswizzled_address(self, index: int) -> int:
        line, offset = divmod(index, self.span)
        return line * self.pitch + offset

    def address(self, index: int) -> int:
        return self.unswizzled_address(index ^ self.flipped(index))


class AccessPattern(NamedTuple):
    """How the threads of a workgroup access a matrix in one instruction."""

    digits: tuple[tuple[int, int], ...]  # of a thread's number: radix, and weight in the index
    size: int  # bytes
    is_read: bool


@functools.lru_cache(256)
def _indexes(digits: tuple[tuple[int, int], ...]) -> list[int]:
    """The index of each thread."""
    indexes = [0]
    for radix, weight in digits:
        indexes = [digit * weight + index for digit in range(radix) for index in indexes]
    return indexes


def _any_bits(indexes: Iterable[int]) -> int:
    return functools.reduce(operator.or_, indexes, 0)


def _lowest_bit(number: int) -> int:
    return (number & -number).bit_length() - 1


def _groups(
    matrix: LdsMatrix, pattern: AccessPattern, threads: int | None = _SAMPLED_THREADS
) -> list[list[int]]:
    """The indexes of lanes that are served together. With powers of two, all groups are alike."""
    indexes = _indexes(pattern.digits)[:threads]
    groups = lane_groups(len(indexes), pattern.size, pattern.is_read)
    numbers = (matrix.pitch, *(number for digit in pattern.digits for number in digit))
    is_regular = all(number.bit_count() <= 1 for number in numbers)
    return [[indexes[lane] for lane in group] for group in (groups[:1] if is_regular else groups)]


def _words_by_bank(matrix: LdsMatrix, group: Sequence[int]) -> Iterable[int]:
    """Accesses are aligned, so two lanes conflict in all their words or in none."""
    words = {matrix.address(index) // BANK_BYTES for index in group}
    return collections.Counter(word % BANKS for word in words).values()


def conflict_ways(matrix: LdsMatrix, pattern: AccessPattern) -> int:
    """The most cycles that a group of lanes takes. It is 1 without conflicts."""
    groups = _groups(matrix, pattern, threads=None)
    return max(max(_words_by_bank(matrix, group)) for group in groups)


def _search(
    matrix: LdsMatrix, sampled: Sequence[list[list[int]]], targets: Sequence[int]
) -> LdsMatrix:
    """Adds the pair of bits that removes most conflicts of these groups, until none does."""

    def conflicts(tried: LdsMatrix) -> float:
        """It is 0 without conflicts, and grows fast with their ways."""
        return sum(
            sum(n**3 - n for group in groups for n in _words_by_bank(tried, group))
            / sum(map(len, groups))
            for groups in sampled
        )

    varying = _any_bits(index ^ group[0] for each in sampled for group in each for index in group)
    sources = [bit for bit in range(_BANK_BITS, varying.bit_length()) if varying >> bit & 1]
    left = conflicts(matrix)
    while left:
        read, changed = ({pair[n] for pair in matrix.swizzle} for n in (0, 1))
        pairs = (
            (source, target)
            for source, target in itertools.product(sources, targets)
            if source > target and source not in changed and target not in read
        )
        tries = (matrix._replace(swizzle=(*matrix.swizzle, pair)) for pair in pairs)
        scored = ((conflicts(each), each) for each in tries)
        fewest, best = min(scored, key=operator.itemgetter(0), default=(left, matrix))
        if fewest >= left:
            break
        left, matrix = fewest, best
    return matrix


@functools.lru_cache(1024)
def swizzled(matrix: LdsMatrix, *patterns: AccessPattern) -> LdsMatrix:
    """The matrix, with a swizzle that suits these patterns."""

    def ways(tried: LdsMatrix) -> int:
        return max(conflict_ways(tried, pattern) for pattern in patterns)

    # A byte must stay inside the matrix, and in its line unless the lines are a power of two long.
    room = matrix.pitch * (matrix.lines if matrix.pitch == matrix.span else 1)
    targets = [bit for bit in range(_BANK_BITS) if matrix.unit <= 1 << bit < room & -room]
    usual = _search(matrix, [_groups(matrix, pattern) for pattern in patterns], targets)
    if matrix.pitch == matrix.span or ways(usual) <= MAX_WAYS:
        return usual
    # Lines of another length start in different banks, so it helps to exchange whole lines.
    # That is the last resort, since it takes more address registers.
    targets += range(_lowest_bit(matrix.span), _lowest_bit(matrix.span * matrix.lines))
    sampled = [_groups(matrix, pattern, threads=None) for pattern in patterns]
    return min(usual, _search(matrix, sampled, targets), key=ways)


class LdsPointer:
    """A thread's address in a matrix, from which it reaches a fixed set of other indexes.

    An instruction's constant offset is added, so it cannot hold the bits that the swizzle makes
    differ between threads. Those are XORed into the register before the access.
    """

    def __init__(
        self, code: Code, name: str, matrix: LdsMatrix, pattern: AccessPattern, steps: Iterable[int]
    ) -> None:
        """Emits the address. `steps` are the indexes that the first thread will access."""
        self._code, self._matrix = code, matrix
        self._thread_bits = _any_bits(_indexes(pattern.digits))
        self._swizzle = [pair for pair in matrix.swizzle if self._thread_bits >> pair[0] & 1]
        self._address_bits = self._thread_bits | _any_bits(1 << bit for _, bit in self._swizzle)
        self._targets = _any_bits(1 << bit for _, bit in matrix.swizzle)
        # An XOR of the address cannot exchange lines whose length is no power of two.
        self._can_invert = matrix.pitch == matrix.span or self._targets < matrix.span
        self._swizzle_bits = _any_bits(1 << bit for pair in matrix.swizzle for bit in pair)
        self._registers: dict[int, Register] = {}
        for start in dict.fromkeys(map(self._start, steps)):
            register = code.vector(f"{name}_{start}" if start else name)
            self._registers[start] = self._emit_address(register, pattern, start)
        self._inverted = dict.fromkeys(self._registers, 0)

    @property
    def registers(self) -> list[Register]:
        return list(self._registers.values())

    def _start(self, step: int) -> int:
        """The part of a step that needs a register of its own, since adding it could carry into
        a bit of the swizzle. Only lengths that are no power of two cause that."""
        span, start = self._matrix.span, 0
        for field in (span - 1, -span):
            low = step & field & (1 << (self._swizzle_bits & field).bit_length()) - 1
            start |= low if low & self._thread_bits or not self._can_invert else 0
        return start

    def _emit_address(self, into: Register, pattern: AccessPattern, start: int) -> Register:
        code, matrix = self._code, self._matrix
        if not matrix.swizzle:
            weights = ((n, matrix.unswizzled_address(weight)) for n, weight in pattern.digits)
            return weighted_digits(code, into, code.thread, weights)
        index = into if matrix.pitch == matrix.span else code.vector("index")
        weighted_digits(code, index, code.thread, pattern.digits)
        if start:
            code("v_add_u32", index, start, index)
        masks = collections.Counter[int]()
        for source, target in matrix.swizzle if start else self._swizzle:
            masks[source - target] ^= 1 << target
        for shift, mask in masks.items():
            code("v_lshrrev_b32", bits := code.vector("digit"), shift, index)
            code("v_and_b32", bits, mask, bits)
            code("v_xor_b32", index, bits, index)
        if index is not into:
            lines = 1 << matrix.lines.bit_length()
            weighted_digits(code, into, index, [(matrix.span, 1), (lines, matrix.pitch)])
        return into

    def _split(self, step: int) -> tuple[int, int, int]:
        """The register's start, the bits to invert in it, and the constant offset."""
        start = self._start(step)
        address = self._matrix.address(step - start)
        varying = self._targets & (-1 if start else self._address_bits) if self._can_invert else 0
        inverted = address & varying
        return start, inverted, address - inverted

    def _invert(self, start: int, bits: int) -> Register:
        register = self._registers[start]
        if change := bits ^ self._inverted[start]:
            self._code("v_xor_b32", register, change, register)
            self._inverted[start] = bits
        return register

    def in_order(self, steps: Iterable[int]) -> list[int]:
        """Sorts steps so that they need few XORs."""
        return sorted(steps, key=lambda step: self._split(step)[1])

    def at(self, step: int) -> tuple[Register, int]:
        """The register and the constant offset for an access, which must come next."""
        start, bits, offset = self._split(step)
        return self._invert(start, bits), offset

    def rewind(self) -> None:
        """Undoes the XORs, as the next iteration of a loop expects."""
        for start in self._registers:
            self._invert(start, 0)
