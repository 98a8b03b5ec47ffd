"""What the generator needs to know about each GPU."""

from typing import NamedTuple

MAX_ACCESS_BYTES = 16  # of one load or store


class Gpu(NamedTuple):
    family: str
    lanes: int  # in a wave
    registers: int  # on a SIMD, for each lane: VGPRs and AGPRs
    granule: int  # a wave gets its registers in multiples of this
    simds: int  # that share 64 KiB of LDS

    @property
    def is_cdna(self) -> bool:
        """Only these have MFMAs, and atomic additions of floats in memory."""
        return self.family == "CDNA"

    @property
    def is_rdna(self) -> bool:
        """These have DPP8, spell some instructions differently, and need no wait states."""
        return self.family == "RDNA"


_CDNA = Gpu("CDNA", 64, 512, 8, 4)
GPUS = {
    "gfx906": Gpu("Vega", 64, 256, 4, 4),
    "gfx908": _CDNA,
    "gfx90a": _CDNA,
    "gfx942": _CDNA,
    "gfx1030": Gpu("RDNA", 32, 1024, 16, 2),
}
