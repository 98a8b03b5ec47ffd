"""The patterns in which lanes read each other's values."""

import functools
from typing import NamedTuple

import numpy as np

from ..code_object import LANES
from ..memory import Array

IS_DPP8 = 1 << 24  # marks the 24 selection bits of DPP8 among the codes of DPP's controls
_LANE = np.arange(LANES)
_ROW, _IN_ROW = _LANE & 48, _LANE & 15


class DppControl(NamedTuple):
    text: str
    sources: Array  # for each lane; -1 where it has none

    @property
    def is_total(self) -> bool:
        """Whether every lane has a source."""
        return bool(self.sources.min() >= 0)


@functools.cache
def enabled_lanes(row_mask: int, bank_mask: int) -> Array:
    """A row has 16 lanes, and four banks of four."""
    enabled: Array = row_mask >> _LANE // 16 & bank_mask >> _LANE // 4 % 4 & 1 == 1
    return enabled


def within_quads(selection: int) -> Array:
    sources: Array = _LANE & 60 | selection >> 2 * (_LANE & 3) & 3
    return sources


@functools.cache
def _controls(is_gfx10: bool) -> dict[int, DppControl]:
    controls = {
        code: DppControl(f"quad_perm:[{','.join(map(str, sources[:4]))}]", sources)
        for code, sources in enumerate(map(within_quads, range(256)))
    }
    for n in range(1, 16):
        controls[0x100 + n] = DppControl(f"row_shl:{n}", np.where(_IN_ROW + n < 16, _LANE + n, -1))
        controls[0x110 + n] = DppControl(f"row_shr:{n}", np.where(n <= _IN_ROW, _LANE - n, -1))
        controls[0x120 + n] = DppControl(f"row_ror:{n}", _ROW | _LANE - n & 15)
    controls[0x140] = DppControl("row_mirror", _LANE ^ 15)
    controls[0x141] = DppControl("row_half_mirror", _LANE ^ 7)
    if is_gfx10:  # none of its controls crosses rows
        controls |= {0x150 + n: DppControl(f"row_share:{n}", _ROW | n) for n in range(16)}
        return controls | {0x160 + n: DppControl(f"row_xmask:{n}", _LANE ^ n) for n in range(16)}
    return controls | {
        0x130: DppControl("wave_shl:1", np.where(_LANE < 63, _LANE + 1, -1)),
        0x134: DppControl("wave_rol:1", _LANE + 1 & 63),
        0x138: DppControl("wave_shr:1", _LANE - 1),
        0x13C: DppControl("wave_ror:1", _LANE - 1 & 63),
        0x142: DppControl("row_bcast:15", _ROW - 1),
        0x143: DppControl("row_bcast:31", (_LANE & 32) - 1),
        **{0x150 + n: DppControl(f"row_newbcast:{n}", _ROW | n) for n in range(16)},
    }


@functools.lru_cache(1024)
def dpp_control(code: int, is_gfx10: bool) -> DppControl | None:
    if not code & IS_DPP8:
        return _controls(is_gfx10).get(code)
    sources = _LANE & 56 | code >> 3 * (_LANE & 7) & 7
    return DppControl(f"dpp8:[{','.join(map(str, sources[:8]))}]", sources)


def swizzle(pattern: int) -> Array | None:
    """Each lane's source in ds_swizzle_b32, or None for the unsupported rotate and FFT modes."""
    if pattern >= 0x8000:
        return within_quads(pattern & 0xFF) if pattern < 0xC000 else None
    sources: Array = _LANE & 32 | (_LANE & pattern & 31 | pattern >> 5 & 31) ^ pattern >> 10
    return sources
