"""Checks a section's tunables, and derives how its block is divided among waves and threads."""

import functools
import math
from dataclasses import dataclass
from typing import NamedTuple

from .fma import LANE_GROUP, Fma, choose_fma
from .gpus import GPUS, MAX_ACCESS_BYTES, Gpu
from .mfma import Mfma, choose_mfma, shallow_depth
from .nchwc import thread_lengths_in_vectors, vector_c_of
from .tunables import (
    BLOCK,
    DEFAULTS,
    LANEGROUP,
    LENGTHS,
    PER_THREAD,
    WAVE,
    Precision,
    Tunables,
    UnfitError,
    division_keys,
    precision_of,
)

LDS_BYTES = 65536
_MAX_THREADS = _MAX_BLOCK = 1024
_MAX_ACCUMULATORS = 256


class Side(NamedTuple):
    """gemm_m and the operand a, or gemm_n and b.

    The block is tile x step x waves x repeat. With MFMA, a wave computes `step` tiles that lie side
    by side. Without, each of those tiles belongs to another thread or lane group.
    """

    name: str
    block: int
    tile: int
    step: int
    repeat: int  # how often the pattern of all waves' tiles repeats
    thread: tuple[int, ...]  # two lengths along gemm_k, and two along this side
    cluster: tuple[int, ...]
    passes_through: bool

    @property
    def waves(self) -> int:
        return self.block // (self.tile * self.step * self.repeat)

    @property
    def tiles(self) -> list[int]:
        """Where the first wave's MFMA tiles start."""
        period = self.block // self.repeat
        return [r * period + s * self.tile for r in range(self.repeat) for s in range(self.step)]


@dataclass(frozen=True)
class Tiling:
    target: str
    direction: str
    layout: str
    precision: str
    types: Precision
    vector_c: int  # In NCHWc, the operands' elements are vectors of so many channels. Otherwise 1.
    a: Side
    b: Side
    depth: int  # gemm_k_per_block, in elements
    tile_depth: int  # wave_tile_k
    instruction: Mfma | Fma
    nxb: int
    is_pointwise: bool  # it takes only 1 x 1 filters, with no stride or padding
    merges_taps: bool
    vector_store: int
    is_split: bool
    walks_m_first: bool

    @property
    def gpu(self) -> Gpu:
        return GPUS[self.target]

    @property
    def lanes(self) -> int:
        return self.gpu.lanes

    @functools.cached_property
    def element_size(self) -> int:
        """The bytes of an operand's element."""
        return self.types.bits * self.vector_c // 8

    @property
    def threads(self) -> int:
        a, b, instruction = self.a, self.b, self.instruction
        if isinstance(instruction, Mfma):
            return self.lanes * a.waves * b.waves
        return instruction.group * a.step * b.step * a.waves * b.waves

    @property
    def accumulators(self) -> int:
        return self.a.block * self.b.block // self.threads

    @property
    def staged_bytes(self) -> int:
        """The bytes of one block of the operands that go through the LDS, with no padding."""
        rows = sum(side.block for side in (self.a, self.b) if not side.passes_through)
        return rows * self.depth * self.element_size

    @functools.cached_property
    def pack(self) -> int:
        """The consecutive elements of gemm_k that a lane reads from the LDS at once."""
        instruction, size = self.instruction, self.element_size
        if isinstance(instruction, Mfma):
            return min(MAX_ACCESS_BYTES // size, self.depth // instruction.groups)
        if instruction.sharers > 1 and self.vector_c == 1:
            return min(MAX_ACCESS_BYTES // size, self.depth)
        return max(4 // size, 1)  # one read gets several rows, or a vector of NCHWc

    @property
    def needs_a_cast(self) -> bool:
        """Split-K sums are added in 32 bits, so a narrow result needs a kernel that casts them."""
        return self.is_split and self.types.stored != self.types.summed

    @property
    def _division(self) -> dict[str, list[int]]:
        a, b = self.a, self.b
        tile, step, repeat = [a.tile, b.tile], [a.step, b.step], [a.repeat, b.repeat]
        if isinstance(self.instruction, Mfma):
            return {"wt": [*tile, self.tile_depth], "ws": step, "wr": repeat}
        if self.instruction.group > 1:
            return {"lt": tile, "lw": step, "lr": repeat}
        return {"tt": tile, "tc": step, "tr": repeat}

    @property
    def symbol(self) -> str:
        a, b = self.a, self.b
        numbers = {
            "bx": [self.nxb],
            "ex": [int(not self.is_pointwise)],
            "bt": [a.block, b.block, self.depth * self.vector_c],
            **self._division,
            "ta": a.thread,
            "ca": a.cluster,
            "tb": b.thread,
            "cb": b.cluster,
        }
        switches = {
            "me": self.merges_taps,
            "pta": a.passes_through,
            "ptb": b.passes_through,
            f"vs{self.vector_store}": self.vector_store,
            "mf": self.walks_m_first,
            "no": self.types.stored in ("int8", "int4"),
            "gkgs": self.is_split,
        }
        words = [name + "x".join(map(str, values)) for name, values in numbers.items()]
        words += [name for name, is_on in switches.items() if is_on]
        precision = f"{self.precision}x{self.vector_c}" if self.vector_c > 1 else self.precision
        return "_".join(["km_igemm", self.direction, self.layout, precision, *words])


def _check_ranges(tunables: Tunables) -> None:
    for key in LENGTHS:
        if len(tunables[key]) != 4:
            raise UnfitError(f"has {len(tunables[key])} {key}, and needs 4")
    for key in (*BLOCK, *division_keys(tunables), *LENGTHS):
        numbers = tunables[key] if key in LENGTHS else [tunables[key]]
        if wrong := [number for number in numbers if not 0 < number <= _MAX_BLOCK]:
            raise UnfitError(f"has {wrong[0]} in {key}, which takes 1 to {_MAX_BLOCK:,}")
    if negative := [key for key in DEFAULTS if tunables.get(key, 0) < 0]:
        raise UnfitError(f"has a negative {negative[0]}")
    if (depth := tunables["gemm_k_per_block"]) & depth - 1:
        raise UnfitError(f"has a gemm_k_per_block of {depth}, which is no power of two")


def _tile_step_repeat(tunables: Tunables, axis: str) -> tuple[int, int, int]:
    division, block = division_keys(tunables), tunables[f"gemm_{axis}_per_block"]
    keys = division["mn".index(axis) :: 2]
    tile, step, last = (tunables[key] for key in keys)
    if block % (covered := tile * step * last):
        raise UnfitError(
            f"has a gemm_{axis}_per_block of {block}, which is no multiple of "
            f"{' x '.join(keys)} = {covered}"
        )
    return tile, step, block // covered if division == PER_THREAD else last


def _side(tunables: Tunables, name: str, axis: str, vector_c: int) -> Side:
    thread, cluster = (tuple(tunables[f"tensor_{name}_{p}_lengths"]) for p in ("thread", "cluster"))
    if vector_c > 1:
        thread = thread_lengths_in_vectors(tunables, name, vector_c)
    passes_through = bool(tunables[f"tensor_{name}_pass_through"])
    passes_through |= name == "b" and bool(tunables["mini_weights"])
    spans = {"k": math.prod(thread[:2] + cluster[:2]) * vector_c}
    spans[axis] = math.prod(thread[2:] + cluster[2:])
    # In NCHWc, MISA gives the lengths of a pass-through operand for only a part of its block.
    for key, spanned in () if passes_through and vector_c > 1 else spans.items():
        if spanned != (wanted := tunables[f"gemm_{key}_per_block"]):
            raise UnfitError(
                f"has a gemm_{key}_per_block of {wanted}, but the "
                f"{'first' if key == 'k' else 'last'} two of tensor_{name}_thread_lengths and "
                f"tensor_{name}_cluster_lengths span {spanned}"
            )
    block = tunables[f"gemm_{axis}_per_block"]
    return Side(name, block, *_tile_step_repeat(tunables, axis), thread, cluster, passes_through)


def _instruction(tunables: Tunables, a: Side, b: Side, tile_depth: int, target: str) -> Mfma | Fma:
    division, precision = division_keys(tunables), tunables["precision"]
    if division == WAVE:
        if not GPUS[target].is_cdna:
            raise UnfitError(f"has wave tiles, and {target} has no MFMA")
        depth = tunables["gemm_k_per_block"]
        return choose_mfma(a.tile, b.tile, tile_depth, depth, precision, target)
    group = LANE_GROUP if division == LANEGROUP else 1
    if b.tile % group:
        raise UnfitError(f"has a lanegroup_tile_n of {b.tile}, which is no multiple of {group}")
    return choose_fma(a.tile, group, precision, GPUS[target])


def _check_resources(tiling: Tiling) -> None:
    if (threads := tiling.threads) > _MAX_THREADS:
        raise UnfitError(f"needs {threads:,} threads, and a workgroup has {_MAX_THREADS:,}")
    if threads % tiling.lanes:
        raise UnfitError(f"has {threads} threads, which is no multiple of a wave's {tiling.lanes}")
    for side in (tiling.a, tiling.b):
        if math.prod(side.cluster) != threads:
            raise UnfitError(
                f"has tensor_{side.name}_cluster_lengths for {math.prod(side.cluster)} threads, "
                f"but its waves have {threads}"
            )
    if isinstance(tiling.instruction, Mfma):
        name, least, registers = "MFMA", tiling.instruction.depth, "AGPRs"
    else:
        name, least, registers = "dot instruction", 32 // tiling.types.bits, "VGPRs"
    if (depth := tiling.depth * tiling.vector_c) < least:
        raise UnfitError(f"has a gemm_k_per_block of {depth}, and one {name} takes {least}")
    if (sums := tiling.accumulators) > _MAX_ACCUMULATORS:
        raise UnfitError(f"needs {sums} {registers}, and a wave has {_MAX_ACCUMULATORS}")
    if tiling.is_split and tiling.types.summed == "float32" and not tiling.gpu.is_cdna:
        raise UnfitError(f"splits gemm_k, and {tiling.target} has no atomic addition of floats")
    if (staged := tiling.staged_bytes) > LDS_BYTES:
        raise UnfitError(f"needs {staged:,} bytes of LDS, and a workgroup has {LDS_BYTES:,}")


def tile(tunables: Tunables, target: str) -> Tiling:
    """The tiling for tunables whose keys and types have been checked. Raises UnfitError."""
    _check_ranges(tunables)
    given: Tunables = {**{k: v for k, v in DEFAULTS.items() if v is not None}, **tunables}
    direction, layout, precision = given["direction"], given["tensor_layout"], given["precision"]
    vector_c = vector_c_of(given)
    a, b = _side(given, "a", "m", vector_c), _side(given, "b", "n", vector_c)
    tile_depth = given.get("wave_tile_k", shallow_depth(precision))
    usual_order = (direction, layout) == ("fwd", "nchw")
    tiling = Tiling(
        target,
        direction,
        layout,
        precision,
        precision_of(given),
        vector_c,
        a,
        b,
        given["gemm_k_per_block"] // vector_c,
        tile_depth,
        _instruction(given, a, b, tile_depth, target),
        given["nxb"],
        is_pointwise=not given["nxe"],
        merges_taps=bool(given["merge_e"]),
        vector_store=given["vector_store"],
        is_split=bool(given["gemm_k_global_split"]),
        walks_m_first=bool(given.get("source_access_order", usual_order)),
    )
    _check_resources(tiling)
    return tiling
