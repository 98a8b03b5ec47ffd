"""Enumerates the tilings of a block, for `mode = 'seq'`."""

import contextlib
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from .fma import LANE_GROUP
from .gpus import GPUS, MAX_ACCESS_BYTES
from .mfma import LANES, Mfma, choose_mfma, shallow_depth
from .tiling import Tiling, tile
from .tunables import (
    BLOCK,
    LANEGROUP,
    LENGTHS,
    PER_THREAD,
    PRECISIONS,
    VECTOR_LAYOUTS,
    WAVE,
    Tunables,
    UnfitError,
)

OPTIONS = ("lmk", "cgt", "exv", "bev")
# The keys that the sequencer chooses. A section may list the allowed values for each.
CHOSEN = (*WAVE, *PER_THREAD, "wave_tile_k", "nxe", "nxb", *LENGTHS)

# The largest first, since those read the least from the LDS for each product.
_SINGLE_BLOCK_TILES = ((32, 32), (16, 16))
_MULTI_BLOCK_TILES = (
    (64, 32), (32, 64), (32, 32), (64, 16), (16, 64), (16, 16), (32, 8), (8, 32), (64, 4), (4, 64),
)  # fmt: skip
_THREAD_TILES = sorted(
    itertools.product((8, 6, 4, 2, 1), repeat=2), key=lambda t: (-math.prod(t), sum(t))
)
_MAX_ELEMENTS = 32  # of one operand in one thread, or the registers run out
_FREE_VGPRS = 216  # of 256, after the operands read from the LDS and the temporaries
Choices = Mapping[str, Sequence[Any]]  # the allowed values of each key


def _allowed(tunables: Tunables, listed: Choices) -> bool:
    return all(value in listed.get(key, [value]) for key, value in tunables.items())


def _arrangements(m: int, n: int, tile_m: int, tile_n: int) -> Iterator[dict[str, int]]:
    """The ways to arrange up to four waves: the most waves first, then the squarest wave blocks."""
    grids = [(i, j) for i in (1, 2, 4) for j in (1, 2, 4) if i * j <= 4]
    fitting = [(i, j) for i, j in grids if not m % (i * tile_m) and not n % (j * tile_n)]
    for i, j in sorted(fitting, key=lambda grid: (-math.prod(grid), m // grid[0] + n // grid[1])):
        counts = m // (i * tile_m), n // (j * tile_n)
        for repeats in itertools.product(*([2, 1] if count % 2 == 0 else [1] for count in counts)):
            steps = (count // repeat for count, repeat in zip(counts, repeats, strict=True))
            yield dict(zip(WAVE, (tile_m, tile_n, *steps, *repeats), strict=True))


def _vector_c(base: Tunables) -> int:
    return max(int(base.get("vector_c", 1)), 1) if base["tensor_layout"] in VECTOR_LAYOUTS else 1


def _threads(base: Tunables, division: Tunables) -> int:
    if PER_THREAD[0] in division:
        return int(math.prod(division[key] for key in PER_THREAD[2:]))
    area = base[BLOCK[0]] * base[BLOCK[1]]
    if LANEGROUP[0] in division:
        in_a_group = math.prod(division[key] for key in LANEGROUP if "wave" not in key)
        return int(LANE_GROUP * area // max(in_a_group, 1))
    return int(LANES * area // math.prod(division[key] for key in WAVE))


def thread_division(m: int, n: int, tile_m: int, tile_n: int) -> Tunables:
    """The keys that give each thread tile_m x tile_n sums of a block, in runs of up to four."""
    level0 = math.gcd(m // tile_m, 4), math.gcd(n // tile_n, 4)
    level1 = m // tile_m // level0[0], n // tile_n // level0[1]
    runs = math.gcd(tile_m, 4), math.gcd(tile_n, 4)
    return dict(zip(PER_THREAD, (*runs, *level0, *level1), strict=True))


def _thread_tilings(base: Tunables, listed: Choices) -> Iterator[Tunables]:
    """The tilings by threads that the section's lists allow, with the largest tiles first."""
    m, n, _ = (base[key] for key in BLOCK)
    for tile_m, tile_n in _THREAD_TILES:
        if not m % tile_m and not n % tile_n:
            division = thread_division(m, n, tile_m, tile_n)
            if _allowed(division, listed):
                yield division


def _wave_tilings(base: Tunables, target: str, listed: Choices, lmk: int) -> Iterator[Tunables]:
    """The best tiling for each of the two kinds of MFMA, or all that the section's lists allow."""
    (m, n, k), precision = (base[key] for key in BLOCK), base["precision"]
    for tiles in (_SINGLE_BLOCK_TILES, _MULTI_BLOCK_TILES):
        found: list[Tunables] = []
        for tile_m, tile_n in tiles:
            groups = LANES // tile_m if tiles is _SINGLE_BLOCK_TILES else 1
            depth = shallow_depth(precision) * groups
            with contextlib.suppress(UnfitError):
                own = choose_mfma(tile_m, tile_n, depth, k, precision, target).depth
                if k // max(depth, own) >= max(lmk, 1):
                    arrangements = _arrangements(m, n, tile_m, tile_n)
                    found += (each | {"wave_tile_k": depth} for each in arrangements)
        # Each thread must have something to load.
        found = [w for w in found if _allowed(w, listed) and _threads(base, w) <= min(m, n) * k]
        if listed.keys() & {*WAVE, "wave_tile_k"}:
            yield from found
        elif found:
            yield max(found, key=lambda waves: _threads(base, waves))


def _lengths(rows: int, depth: int, threads: int, along_k: int, along_rows: int) -> tuple[Any, ...]:
    """The thread and cluster lengths whose contiguous runs are closest to the two wanted ones."""
    elements = rows * depth // threads
    along_rows = math.gcd(along_rows, elements, rows)
    along_k = max(math.gcd(along_k, elements // along_rows, depth), -(-depth // threads))
    along_k = max(along_k, elements // rows)
    across = threads * along_k // depth
    thread = 1, along_k, rows // (across * along_rows), along_rows
    return thread, (1, depth // along_k, 1, across)


def _runs_along_rows(direction: str, layout: str, nxe: int) -> tuple[bool, bool]:
    """For a and for b, whether it is contiguous along its rows rather than along gemm_k."""
    if layout == "nhwc":
        return direction == "wrw", direction != "fwd"
    return direction == "bwd" and not nxe, direction != "wrw"


def _is_wanted(tunables: Tunables, options: Mapping[str, int]) -> bool:
    a_thread, a_cluster, b_thread, b_cluster = (tunables[key] for key in LENGTHS)
    if max(math.prod(a_thread), math.prod(b_thread)) > _MAX_ELEMENTS:
        return False
    lengths = (a_thread, a_cluster), (b_thread, b_cluster)
    for (thread, cluster), part in itertools.product(lengths, (slice(2), slice(2, 4))):
        if options.get("cgt") and math.prod(cluster[part]) < math.prod(thread[part]):
            return False
    if tunables["tensor_layout"] != "nchw":
        return True
    is_wrw = tunables["direction"] == "wrw"
    along_pixels = b_thread[1 if is_wrw else 3]
    if tunables["nxe"]:
        return is_wrw or along_pixels == 1 or not options.get("exv")
    return along_pixels <= max(tunables["nxb"], 1) or not options.get("bev")


def _vector_layouts(base: Tunables, threads: int, listed: Choices) -> Iterator[Tunables]:
    """In NCHWc threads load whole vectors, and the last thread length also counts the channels."""
    (m, n, k), vector_c = (base[key] for key in BLOCK), _vector_c(base)
    lengths = []
    for rows in (m, n):
        (_, along_k, count, _), cluster = _lengths(rows, max(k // vector_c, 1), threads, 1, 1)
        lengths += [(1, along_k, count, vector_c), cluster]
    if _allowed(form := dict(zip(LENGTHS, lengths, strict=True)), listed):
        yield from (form | {"nxb": 0, "nxe": nxe} for nxe in listed.get("nxe", (0, 1)))


def _thread_layouts(base: Tunables, threads: int, listed: Choices) -> Iterator[Tunables]:
    """Threads load single elements or full vectors, along gemm_k and along the rows."""
    (m, n, k), layout = (base[key] for key in BLOCK), base["tensor_layout"]
    widest = MAX_ACCESS_BYTES // PRECISIONS[base["precision"]].size
    runs = itertools.product(listed.get("nxe", (0, 1)), (widest, 1), (widest, 1))
    for nxe, along_k, along_rows in runs:
        is_wide = _runs_along_rows(base["direction"], layout, nxe)
        a = _lengths(m, k, threads, along_k, along_rows if is_wide[0] else 1)
        b = _lengths(n, k, threads, along_k, along_rows if is_wide[1] else 1)
        along_pixels = b[0][1 if base["direction"] == "wrw" else 3]
        for nxb in listed.get("nxb", sorted({1, along_pixels}) if layout == "nchw" else [0]):
            if _allowed(lengths := dict(zip(LENGTHS, (*a, *b), strict=True)), listed):
                yield lengths | {"nxb": nxb, "nxe": nxe}


def _may_spill(tiling: Tiling) -> bool:
    """Without MFMA, the sums share the VGPRs with the loads. This is an estimate, since
    generating each kernel of a sequence would make reading its config slow."""
    if isinstance(tiling.instruction, Mfma):
        return False
    threads = tiling.a.thread, tiling.b.thread
    loads_single_rows = tiling.layout == "nchw" and not tiling.is_pointwise
    rows = [each[2] * (each[3] if loads_single_rows else 1) for each in threads]
    # Each row has an offset. Those of the image also have two coordinates, for the padding.
    addresses = sum(rows) + (0 if tiling.is_pointwise else 2 * max(rows))
    return tiling.accumulators + sum(map(math.prod, threads)) + addresses > _FREE_VGPRS


def with_loads(
    base: Tunables, division: Tunables, target: str, listed: Choices, options: Mapping[str, int]
) -> Iterator[Tunables]:
    """Completes a block and its division with each valid way to load the operands."""
    layouts = _vector_layouts if base["tensor_layout"] in VECTOR_LAYOUTS else _thread_layouts
    for form in layouts(base, max(_threads(base, division), 1), listed):
        if _is_wanted(tunables := {**base, **division, **form}, options):
            with contextlib.suppress(UnfitError):
                if not _may_spill(tile(tunables, target)):
                    yield tunables


def sequence(
    base: Tunables, target: str, listed: Choices, options: Mapping[str, int]
) -> Iterator[Tunables]:
    """Yields the valid tunables for `base`, which has the block's sizes and one value for each
    key that is not `CHOSEN`. Some may be yielded twice."""
    if min(base[key] for key in BLOCK) < 1:
        return
    has_mfma = GPUS[target].is_cdna and base["tensor_layout"] not in VECTOR_LAYOUTS
    lists_threads = bool(listed.keys() & set(PER_THREAD))
    divisions: Iterable[Tunables]
    takes_first = False
    if all(key in base for key in LANEGROUP):
        divisions = [{key: base[key] for key in LANEGROUP}]
    elif has_mfma and base["precision"] != "int4" and not lists_threads:
        divisions = _wave_tilings(base, target, listed, options.get("lmk", 1))
    else:
        divisions, takes_first = _thread_tilings(base, listed), not lists_threads
    for division in divisions:
        yield from (found := list(with_loads(base, division, target, listed, options)))
        if found and takes_first:
            return
