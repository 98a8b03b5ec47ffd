"""The convolutions that verify a program. An emulator runs them, so they are few edge cases."""

import math
import random
from collections.abc import Iterator
from typing import NamedTuple

from .program import ConvProgram

_RANDOM = 16


class ConvProblem(NamedTuple):
    batch: int
    h: int
    w: int
    cg: int  # channels in a group
    k: int  # filters in all groups
    r: int = 1
    s: int = 1
    stride: int = 1
    stride_x: int = 1
    padding: int = 0
    padding_x: int = 0
    dilation: int = 1
    dilation_x: int = 1
    groups: int = 1
    vector_c: int = 1  # in NCHWc, the channels that lie side by side

    @property
    def sizes(self) -> dict[str, int]:
        """Its fields, and the sizes that are derived from them."""
        ho = (self.h + 2 * self.padding - self.dilation * (self.r - 1) - 1) // self.stride + 1
        wo = (self.w + 2 * self.padding_x - self.dilation_x * (self.s - 1) - 1) // self.stride_x + 1
        derived = {"c": self.cg * self.groups, "kg": self.k // self.groups, "ho": ho, "wo": wo}
        sizes = self._asdict() | derived
        return sizes | {f"{n}_vectors": sizes[n] // self.vector_c for n in ("c", "cg", "k")}


class _Window(NamedTuple):
    """The filter's geometry along one axis."""

    taps: int = 1
    stride: int = 1
    padding: int = 0
    dilation: int = 1

    def image(self, outputs: int) -> int:
        """The longest input with so many outputs, so that pixels lie past the last window."""
        return outputs * self.stride + self.dilation * (self.taps - 1) - 2 * self.padding


class _Coverage(NamedTuple):
    blocks: tuple[float, float, float]  # along gemm_m, gemm_n and gemm_k
    batch: int = 1
    groups: int = 1
    down: _Window = _Window()
    across: _Window = _Window()


_COVERAGES = (
    _Coverage((0, 0, 0)),
    _Coverage((1.2, 1.2, 4.3), 3, 1, _Window(2, 1, 1), _Window(3, 1, 1, 2)),
    _Coverage((0.4, 0.6, 2.2), 2, 2, _Window(3, 2, 1), _Window(2, 3, 2, 2)),
    # Strides that share a factor with the dilation, or that are longer than the filter.
    _Coverage((0.2, 0.3, 1.1), 1, 3, _Window(2, 2, 0, 2), _Window(3, 4, 3)),
    _Coverage((1, 1, 4), 1, 1, _Window(1, 2)),
)


def _problem(program: ConvProgram, coverage: _Coverage) -> ConvProblem:
    tiling, multiples = program.tiling, program.multiples
    if tiling.is_pointwise:
        coverage = coverage._replace(down=_Window(), across=_Window())
    down, across = coverage.down, coverage.across
    blocks = tiling.a.block, tiling.b.block, tiling.depth * tiling.vector_c
    m, n, depth = (
        int(share * size) + (share % 1 > 0)
        for share, size in zip(coverage.blocks, blocks, strict=True)
    )
    if tiling.direction != "wrw" and tiling.layout != "nhwc":
        m, n = n, m
    taps = down.taps * across.taps
    # Where the loop takes one tap at a time, each should span more than one block of channels.
    channels = -(-depth // (taps if program.merges_taps else min(taps, 3)))
    pixels, kg, cg = {
        "fwd": (m, n, channels),
        "bwd": (m, channels, n),
        "wrw": (depth, m, -(-n // taps)),
    }[tiling.direction]
    plane = max(-(-pixels // coverage.batch), 1)
    ho = math.isqrt(plane) if coverage.blocks[0] % 1 else math.gcd(plane, 4)
    wo = -(-plane // ho)
    while down.image(ho) < 1:
        ho += 1
    while across.image(wo) < 1 or ho * wo % multiples.get("ho * wo", 1):
        wo += 1
    while cg < 1 or cg % multiples.get("cg", 1) or cg * taps % multiples.get("cg * r * s", 1):
        cg += 1
    kg = max(kg, 1) + -max(kg, 1) % multiples.get("kg", 1)
    windows = (value for pair in zip(down, across, strict=True) for value in pair)
    sizes = coverage.batch, down.image(ho), across.image(wo), cg, kg * coverage.groups
    return ConvProblem._make((*sizes, *windows, coverage.groups, tiling.vector_c))


def _random_coverages(seed: str) -> Iterator[_Coverage]:
    rng = random.Random(seed)

    def window() -> _Window:
        return _Window(rng.randint(1, 4), rng.randint(1, 4), rng.randint(0, 3), rng.randint(1, 3))

    for _ in range(_RANDOM):
        blocks = rng.uniform(0, 2.2), rng.uniform(0, 2.2), rng.uniform(0, 6)
        yield _Coverage(blocks, rng.randint(1, 4), rng.randint(1, 3), window(), window())


def problems(program: ConvProgram, is_full: bool) -> list[ConvProblem]:
    coverages = (*_COVERAGES, *(_random_coverages(program.tiling.symbol) if is_full else ()))
    return list(dict.fromkeys(_problem(program, coverage) for coverage in coverages))
