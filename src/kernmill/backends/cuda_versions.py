"""The oldest CUDA driver that can load a cubin, and the oldest that can compile its PTX."""

import re

_OLDEST = (12, 0)  # the oldest CUDA that the runtime supports
# PTX ISA 8.x came with CUDA 12.x and 9.x with 13.x, except for these.
_CUDA_OF_PTX = {(8, 6): (12, 7), (8, 7): (12, 8), (8, 8): (12, 9)}


def cuda_versions(cubin: bytes, ptx: str) -> dict[str, str]:
    """Returns both in the manifest's form. A cubin loads on any driver of its major version."""
    major, minor = map(int, re.findall(r"(?m)^\.version (\d+)\.(\d+)", ptx)[0])
    for_ptx = max(_CUDA_OF_PTX.get((major, minor), (major + 4, minor)), _OLDEST)
    # Since CUDA 12.8, ptxas names its own release in the cubin.
    assembler = re.search(rb"Cuda compilation tools, release (\d+)\.", cubin)
    for_cubin = max(int(assembler[1]) if assembler else for_ptx[0], _OLDEST[0])
    return {"binary": f"{for_cubin}.0", "ptx": f"{for_ptx[0]}.{for_ptx[1]}"}
