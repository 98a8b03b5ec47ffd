"""The list of a config's tunables, as C initialiser rows and as JSON."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from ..backend import slots_of
from ..generator.program import ConvProgram
from ..generator.tiling import Tiling
from ..generator.tunables import BLOCK, LENGTHS, WAVE, Tunables, division_keys

FORMAT = 1
_MIOPEN_TYPES = {"fp32": "miopenFloat", "fp16": "miopenHalf", "bf16": "miopenBFloat16"}
_MIOPEN_TYPES |= {"int8": "miopenInt8", "int4": "miopenInt4"}


def _mfma_numbers(tunables: Tunables, tiling: Tiling) -> tuple[int, ...]:
    a, b = tiling.a, tiling.b
    has_heads = (tiling.direction, tiling.layout, tiling.is_pointwise) == ("bwd", "nhwc", False)
    return (
        *(a.tile, b.tile, tiling.tile_depth, a.step, b.step, a.repeat, b.repeat),
        *(tunables.get("multihead", has_heads), tiling.vector_store),
        *(tunables.get("gemm_k_global_split", 0), tiling.merges_taps),
        *(tunables.get("vector_c", 1), a.passes_through),
    )


def c_row(tunables: Tunables, program: ConvProgram) -> str:
    """One C initialiser with the fields, order and defaults of MISA's rows."""
    tiling, division = program.tiling, division_keys(tunables)
    numbers = [tiling.nxb, not tiling.is_pointwise, *(tunables[key] for key in BLOCK)]
    if division == WAVE:
        numbers += _mfma_numbers(tunables, tiling)
    else:
        numbers += (*(tunables[key] for key in division), tiling.vector_c)
    dtype = _MIOPEN_TYPES[tiling.precision] + (f"x{tiling.vector_c}" if tiling.vector_c > 1 else "")
    fields = [f'"{tiling.direction}"', f'"{tiling.layout}"', dtype]
    fields += (f"{int(number):3}" for number in numbers)
    fields += ("{" + ", ".join(f"{n:2}" for n in tunables[key]) + "}" for key in LENGTHS)
    return "{" + ", ".join(fields) + "},\n"


def launches_of(
    program: ConvProgram, resources: Sequence[Mapping[str, Any]]
) -> list[dict[str, Any]]:
    """All that a host program needs to launch the program's kernels."""
    return [
        {
            "symbol": kernel.symbol,
            "grid": list(kernel.grid),
            "threads": kernel.threads,
            "arguments": [
                {**slot._asdict(), "value": argument.value}
                for slot, argument in zip(slots_of(kernel), kernel.arguments, strict=True)
            ],
            "resources": used,
        }
        for kernel, used in zip(program.kernels, resources, strict=True)
    ]


def document(kernel: str, files: Sequence[str], variants: Sequence[Mapping[str, Any]]) -> bytes:
    head = json.dumps({"format": FORMAT, "kernel": kernel, "files": list(files)})
    rows = ",\n".join(json.dumps(variant, sort_keys=True) for variant in variants)
    return f'{head[:-1]}, "variants": [\n{rows}\n]}}\n'.encode()


def is_document(content: bytes) -> bool:
    return bool(re.match(rb'\{"format": \d+, "kernel": "[^"]*", "files": \[', content))


def is_list_of_rows(content: bytes) -> bool:
    return all(
        re.fullmatch(rb'\{"\w+", "\w+", miopen\w+,.*\},', row) for row in content.splitlines()
    )


def files_listed(content: bytes | None) -> list[str]:
    """The files that an earlier export lists, or none if this is not such a document."""
    if not content or not is_document(content):
        return []
    try:
        listed = json.loads(content)["files"]
        return [name for name in listed if name.endswith((".s", ".hsaco")) and "/" not in name]
    except (ValueError, LookupError, TypeError, AttributeError):
        return []
