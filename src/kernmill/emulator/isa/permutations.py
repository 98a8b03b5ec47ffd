"""The patterns in which lanes read each other's values."""

from typing import NamedTuple

import numpy as np

from ..code_object import LANES
from ..memory import Array

_LANE = np.arange(LANES)
_ROW, _IN_ROW = _LANE & 48, _LANE & 15


class DppControl(NamedTuple):
    text: str
    sources: Array  # for each lane; -1 where it has none


def within_quads(selection: int) -> Array:
    sources: Array = _LANE & 60 | selection >> 2 * (_LANE & 3) & 3
    return sources


def _controls() -> dict[int, DppControl]:
    controls = {
        code: DppControl(f"quad_perm:[{','.join(map(str, sources[:4]))}]", sources)
        for code, sources in enumerate(map(within_quads, range(256)))
    }
    for n in range(1, 16):
        controls[0x100 + n] = DppControl(f"row_shl:{n}", np.where(_IN_ROW + n < 16, _LANE + n, -1))
        controls[0x110 + n] = DppControl(f"row_shr:{n}", np.where(n <= _IN_ROW, _LANE - n, -1))
        controls[0x120 + n] = DppControl(f"row_ror:{n}", _ROW | _LANE - n & 15)
    return controls | {
        0x130: DppControl("wave_shl:1", np.where(_LANE < 63, _LANE + 1, -1)),
        0x134: DppControl("wave_rol:1", _LANE + 1 & 63),
        0x138: DppControl("wave_shr:1", _LANE - 1),
        0x13C: DppControl("wave_ror:1", _LANE - 1 & 63),
        0x140: DppControl("row_mirror", _LANE ^ 15),
        0x141: DppControl("row_half_mirror", _LANE ^ 7),
        0x142: DppControl("row_bcast:15", _ROW - 1),
        0x143: DppControl("row_bcast:31", (_LANE & 32) - 1),
        **{0x150 + n: DppControl(f"row_newbcast:{n}", _ROW | n) for n in range(16)},
    }


dpp_control = _controls().get


def swizzle(pattern: int) -> Array | None:
    """Each lane's source in ds_swizzle_b32, or None for the unsupported rotate and FFT modes."""
    if pattern >= 0x8000:
        return within_quads(pattern & 0xFF) if pattern < 0xC000 else None
    sources: Array = _LANE & 32 | (_LANE & pattern & 31 | pattern >> 5 & 31) ^ pattern >> 10
    return sources
