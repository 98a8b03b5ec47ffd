"""Checks a section's tunables, and derives how its block is divided among waves and threads."""

import functools
import math
from dataclasses import dataclass
from typing import NamedTuple

from .mfma import LANES, Mfma, choose_mfma, shallow_depth
from .tunables import BLOCK, DEFAULTS, LENGTHS, PRECISIONS, WAVE, Precision, Tunables, UnfitError

MAX_ACCESS_BYTES = 16  # of one load or store
LDS_BYTES = 65536
_MAX_THREADS = _MAX_BLOCK = 1024
_MAX_ACCUMULATORS = 256


class Side(NamedTuple):
    """gemm_m and the operand a, or gemm_n and b."""

    name: str
    block: int
    tile: int
    step: int  # tiles of a wave that lie side by side
    repeat: int  # how often the pattern of all waves' tiles repeats
    thread: tuple[int, ...]  # two lengths along gemm_k, and two along this side
    cluster: tuple[int, ...]
    passes_through: bool

    @property
    def waves(self) -> int:
        return self.block // (self.tile * self.step * self.repeat)

    @property
    def tiles(self) -> list[int]:
        """Where the first wave's tiles start."""
        period = self.block // self.repeat
        return [r * period + s * self.tile for r in range(self.repeat) for s in range(self.step)]


@dataclass(frozen=True)
class Tiling:
    target: str
    direction: str
    layout: str
    precision: str
    a: Side
    b: Side
    depth: int  # gemm_k_per_block
    tile_depth: int  # wave_tile_k
    mfma: Mfma
    nxb: int
    is_pointwise: bool  # it takes only 1 x 1 filters, with no stride or padding
    merges_taps: bool
    vector_store: int
    is_split: bool
    walks_m_first: bool

    @property
    def types(self) -> Precision:
        return PRECISIONS[self.precision]

    @property
    def threads(self) -> int:
        return LANES * self.a.waves * self.b.waves

    @property
    def accumulators(self) -> int:
        return self.a.block * self.b.block // self.threads

    @property
    def staged_bytes(self) -> int:
        """The bytes of one block of the operands that go through the LDS, with no padding."""
        rows = sum(side.block for side in (self.a, self.b) if not side.passes_through)
        return rows * self.depth * self.types.size

    @functools.cached_property
    def pack(self) -> int:
        """The consecutive elements of gemm_k that a lane reads from the LDS at once."""
        return min(MAX_ACCESS_BYTES // self.types.size, self.depth // self.mfma.groups)

    @property
    def needs_a_cast(self) -> bool:
        """Split-K sums are added in 32 bits, so a narrow result needs a kernel that casts them."""
        return self.is_split and self.types.stored != self.types.summed

    @property
    def symbol(self) -> str:
        a, b = self.a, self.b
        numbers = {
            "bx": [self.nxb],
            "ex": [int(not self.is_pointwise)],
            "bt": [a.block, b.block, self.depth],
            "wt": [a.tile, b.tile, self.tile_depth],
            "ws": [a.step, b.step],
            "wr": [a.repeat, b.repeat],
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
            "gkgs": self.is_split,
        }
        words = [name + "x".join(map(str, values)) for name, values in numbers.items()]
        words += [name for name, is_on in switches.items() if is_on]
        return "_".join(["km_igemm", self.direction, self.layout, self.precision, *words])


def _check_ranges(tunables: Tunables) -> None:
    for key in LENGTHS:
        if len(tunables[key]) != 4:
            raise UnfitError(f"has {len(tunables[key])} {key}, and needs 4")
    for key in (*BLOCK, *WAVE, *LENGTHS):
        numbers = tunables[key] if key in LENGTHS else [tunables[key]]
        if wrong := [number for number in numbers if not 0 < number <= _MAX_BLOCK]:
            raise UnfitError(f"has {wrong[0]} in {key}, which takes 1 to {_MAX_BLOCK:,}")
    if negative := [key for key in DEFAULTS if tunables.get(key, 0) < 0]:
        raise UnfitError(f"has a negative {negative[0]}")
    if (depth := tunables["gemm_k_per_block"]) & depth - 1:
        raise UnfitError(f"has a gemm_k_per_block of {depth}, which is no power of two")


def _side(tunables: Tunables, name: str, axis: str) -> Side:
    side = Side(
        name,
        tunables[f"gemm_{axis}_per_block"],
        *(tunables[f"wave_{part}_{axis}"] for part in ("tile", "step", "repeat")),
        *(tuple(tunables[f"tensor_{name}_{part}_lengths"]) for part in ("thread", "cluster")),
        bool(tunables.get(f"tensor_{name}_pass_through")),
    )  # type: ignore[call-arg]
    if side.block % (covered := side.tile * side.step * side.repeat):
        raise UnfitError(
            f"has a gemm_{axis}_per_block of {side.block}, which is no multiple of "
            f"wave_tile_{axis} x wave_step_{axis} x wave_repeat_{axis} = {covered}"
        )
    for which, part, key in (("first", slice(2), "k"), ("last", slice(2, 4), axis)):
        spanned = math.prod(side.thread[part] + side.cluster[part])
        if spanned != (wanted := tunables[f"gemm_{key}_per_block"]):
            raise UnfitError(
                f"has a gemm_{key}_per_block of {wanted}, but the {which} two of "
                f"tensor_{name}_thread_lengths and tensor_{name}_cluster_lengths span {spanned}"
            )
    return side


def _check_resources(tiling: Tiling) -> None:
    if (threads := tiling.threads) > _MAX_THREADS:
        raise UnfitError(f"needs {threads:,} threads, and a workgroup has {_MAX_THREADS:,}")
    for side in (tiling.a, tiling.b):
        if math.prod(side.cluster) != threads:
            raise UnfitError(
                f"has tensor_{side.name}_cluster_lengths for {math.prod(side.cluster)} threads, "
                f"but its waves have {threads}"
            )
    if tiling.depth < tiling.mfma.depth:
        raise UnfitError(
            f"has a gemm_k_per_block of {tiling.depth}, and one MFMA takes {tiling.mfma.depth}"
        )
    if tiling.accumulators > _MAX_ACCUMULATORS:
        raise UnfitError(f"needs {tiling.accumulators} AGPRs, and a wave has {_MAX_ACCUMULATORS}")
    if (staged := tiling.staged_bytes) > LDS_BYTES:
        raise UnfitError(f"needs {staged:,} bytes of LDS, and a workgroup has {LDS_BYTES:,}")


def tile(tunables: Tunables, target: str) -> Tiling:
    """The tiling for tunables whose keys and types have been checked. Raises UnfitError."""
    _check_ranges(tunables)
    given: Tunables = {**{k: v for k, v in DEFAULTS.items() if v is not None}, **tunables}
    direction, layout, precision = given["direction"], given["tensor_layout"], given["precision"]
    a, b, depth = _side(given, "a", "m"), _side(given, "b", "n"), given["gemm_k_per_block"]
    tile_depth = given.get("wave_tile_k", shallow_depth(precision))
    usual_order = (direction, layout) == ("fwd", "nchw")
    tiling = Tiling(
        target,
        direction,
        layout,
        precision,
        a,
        b,
        depth,
        tile_depth,
        choose_mfma(a.tile, b.tile, tile_depth, depth, precision, target),
        given["nxb"],
        is_pointwise=not given["nxe"],
        merges_taps=bool(given["merge_e"]),
        vector_store=given["vector_store"],
        is_split=bool(given["gemm_k_global_split"]),
        walks_m_first=bool(given.get("source_access_order", usual_order)),
    )
    _check_resources(tiling)
    return tiling
