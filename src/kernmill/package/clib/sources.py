"""A library's header and its sources, which make one translation unit."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import kernmill_runtime
from kernmill_runtime.features import CPUID, X86_LEVELS, saved_state_for

from ...util.files import digest_json
from .binaries import IMAGES, Binaries
from .dispatch import kernels_source
from .interface import CPU, Function, description
from .spelling import block, initializer

_RUNTIME = Path(__file__).parent / "runtime"
_ENGINE = Path(kernmill_runtime.__file__).parent / "engine"
_SYSTEM_HEADERS = (
    "ctype dlfcn errno limits math pthread stdarg stdatomic stdio stdlib string strings sys/mman "
    "unistd"
)
_HEADER = """\
/*
 * Written by kernmill.
 *
 * Tensors lie in row-major order without gaps, and the caller provides outputs too. Where a
 * `_transposed` parameter is true, that tensor's last two axes are swapped in memory. Functions
 * that end in `_cuda` take device memory, and queue their work on a cudaStream_t or CUstream of
 * the current device. int4 lies in bytes, the low half first. An option's first value is its
 * usual one. Any thread may call any function.
 *
 * A `_strided` function also takes, for each strided tensor, an array with the stride of each axis
 * in elements, or NULL if it is contiguous. An input's strides may be 0, which repeats it.
 */
#ifndef {NAME}_H
#define {NAME}_H

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {{
#endif

typedef enum {{
    {NAME}_OK = 0,
    {NAME}_BAD_ARGUMENT = 1,
    {NAME}_NO_VARIANT = 2, /* none was built for this device and call */
    {NAME}_NO_MEMORY = 3,
    {NAME}_DEVICE_ERROR = 4
}} {name}_status;

/* The message of this thread's last call, if that failed. */
const char *{name}_last_error(void);

/* The variant that this thread's last call chose, or NULL. */
const char *{name}_last_variant(void);

{declarations}

#ifdef __cplusplus
}}
#endif

#endif
"""


def header(name: str, functions: Sequence[Function]) -> str:
    parts, described = [], set()
    for function in functions:
        if function.kernel not in described:
            described.add(function.kernel)
            parts.append(f"\n{description(function)}")
        parts.append(f"{function.prototype()};")
    return _HEADER.format(name=name, NAME=name.upper(), declarations="\n".join(parts).strip())


def soname(name: str, functions: Sequence[Function]) -> str:
    """It changes with any prototype, so that no program can load a library that it would misuse.

    The parameters' names count too, since two sizes that swap places keep their types."""
    prototypes = digest_json(sorted([each.name, each.parameters()] for each in functions))
    return f"lib{name}.so.{int(prototypes[:7], 16)}"


def _features() -> Iterator[str]:
    levels = {name: level for level, names in enumerate(X86_LEVELS.values()) for name in names}
    yield "#ifdef __x86_64__"
    fields = ["const char *name;", "unsigned leaf, subleaf, in, bit, saved;", "int level;"]
    yield block("typedef struct", fields) + " km_feature;\n"
    rows = [
        f'{{"{name}", {leaf:#x}, {subleaf}, {register}, {bit}, '
        f"{saved_state_for(name):#x}, {levels.get(name, 0)}}}"
        for (leaf, subleaf, register), bits in CPUID.items()
        for name, bit in bits.items()
    ]
    yield initializer("static const km_feature km_features[]", [*rows, "{0}"])
    yield initializer("static const char *const km_levels[]", (f'"{each}"' for each in X86_LEVELS))
    yield "#endif"


def runtime_headers() -> dict[str, str]:
    """The files that a library's sources may include as they are, by their paths under src/."""
    folders = {"kernmill": _RUNTIME, "kernmill/engine": _ENGINE}
    return {
        f"{place}/{file.name}": str(file)
        for place, folder in folders.items()
        for file in sorted(folder.glob("*.h"))
    }


def sources(name: str, functions: Sequence[Function], binaries: Binaries) -> dict[str, bytes]:
    """The library's sources, by their paths under src/. `NAME.c` includes all the others."""
    devices = sorted({each.device for each in functions})
    parts = ["engine/engine", "library", "routes", "refusals", "dispatch"]
    parts += ["features", "quota", "openmp", *devices] if CPU in devices else devices
    included = [f"kernmill/{part}.h" for part in parts]
    texts = {
        path: Path(file).read_text()
        for path, file in runtime_headers().items()
        if path in included or Path(file).parent == _ENGINE
    }
    if CPU in devices:
        texts["kernmill/features.h"] = "\n".join(_features())
    texts["kernels.h"] = kernels_source(functions, binaries)
    texts["binaries.h"] = "\n".join(binaries.source())
    texts[f"{name}.c"] = "\n".join(
        [
            "/* Written by kernmill. Compile it in this folder, with -ffp-contract=off. */",
            "#define _GNU_SOURCE",
            *(f"#include <{each}.h>" for each in _SYSTEM_HEADERS.split()),
            f'\n#include "../include/{name}.h"\n',
            '#define KM_PUBLIC __attribute__((visibility("default")))\n',
            *(f'#include "{path}"' for path in (*included, "binaries.h", "kernels.h")),
            f"\nKM_PUBLIC const char *{name}_last_error(void) {{ return km_thread.message; }}",
            f"KM_PUBLIC const char *{name}_last_variant(void) {{ return km_thread.variant; }}",
        ]
    )
    texts[IMAGES] = binaries.images()
    return {path: f"{text.rstrip()}\n".encode() for path, text in texts.items()} | binaries.programs
