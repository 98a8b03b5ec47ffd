"""A library's header and its sources, which make one translation unit."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from kernmill_runtime.features import CPUID, X86_LEVELS, saved_state_for

from ...errors import BuildError
from ...util.files import digest_json
from .binaries import IMAGES, Binaries
from .dispatch import DispatchWriter
from .interface import CPU, Function, description
from .spelling import block, initializer, plain

_RUNTIME = Path(__file__).parent / "runtime"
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


def _limits(functions: Sequence[Function]) -> Iterator[str]:
    variants = [variant for function in functions for variant in function.variants]
    launches = [launch for variant in variants for launch in variant["launches"]]
    needed = {
        "LAUNCHES": (len(each["launches"]) for each in variants),
        "PARAMETERS": (len(each["parameters"]) + len(each.get("scratch", ())) for each in launches),
        "DESCRIPTORS": (
            sum(kind == "descriptor" for _, kind in each["parameters"]) for each in launches
        ),
        "SCRATCH": (
            len(v["workspace"]) + sum(len(each.get("scratch", ())) for each in v["launches"])
            for v in variants
        ),
    }
    return (f"#define KM_MAX_{name} {max(1, *counts)}" for name, counts in needed.items())


def _kernel(kernel: str, functions: Sequence[Function], binaries: Binaries) -> str:
    writers = (DispatchWriter(each, binaries) for each in functions if each.kernel == kernel)
    try:
        return "\n\n".join(part for writer in writers for part in writer.source())
    except BuildError as error:
        raise BuildError(f"{kernel}: {error}") from None


def runtime_headers() -> list[str]:
    return sorted(map(str, _RUNTIME.glob("*.h")))


def _runtime(*names: str) -> dict[str, str]:
    return {f"kernmill/{each}.h": (_RUNTIME / f"{each}.h").read_text() for each in names}


def sources(name: str, functions: Sequence[Function], binaries: Binaries) -> dict[str, bytes]:
    """The library's sources, by their paths under src/. `NAME.c` includes all the others."""
    devices = sorted({each.device for each in functions})
    kernels = {
        f"kernels/{plain(kernel)}.h": _kernel(kernel, functions, binaries)
        for kernel in dict.fromkeys(each.kernel for each in functions)
    }
    texts = _runtime("numbers", "plan", "dispatch")
    if CPU in devices:
        texts |= {"kernmill/features.h": "\n".join(_features())} | _runtime("quota", "openmp")
    texts |= _runtime(*devices)
    texts |= {"binaries.h": "\n".join(binaries.source()), **kernels}
    texts[f"{name}.c"] = "\n".join(
        [
            "/* Written by kernmill. Compile it in this folder, with -fwrapv. */",
            "#define _GNU_SOURCE",
            *(f"#include <{each}.h>" for each in _SYSTEM_HEADERS.split()),
            f'\n#include "../include/{name}.h"\n',
            '#define KM_PUBLIC __attribute__((visibility("default")))',
            *_limits(functions),
            "",
            *(f'#include "{path}"' for path in texts),
            f"\nKM_PUBLIC const char *{name}_last_error(void) {{ return km_message; }}",
            f"KM_PUBLIC const char *{name}_last_variant(void) {{ return km_last_variant; }}",
        ]
    )
    texts[IMAGES] = binaries.images()
    return {path: f"{text.rstrip()}\n".encode() for path, text in texts.items()}
