"""Detects this CPU's instruction set extensions, under the names that compilers use."""

import functools
import os

from .native import extension

# Each level also has all of those before it.
X86_LEVELS = {
    "x86-64": (),
    "x86-64-v2": ("sse3", "ssse3", "sse4.1", "sse4.2", "popcnt"),
    "x86-64-v3": ("avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe"),
    "x86-64-v4": ("avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"),
}

_EAX, _EBX, _ECX, _EDX = range(4)
# (leaf, subleaf, register) of CPUID -> each feature's bit there
CPUID = {
    (1, 0, _ECX): {
        "sse3": 0, "pclmul": 1, "ssse3": 9, "fma": 12, "sse4.1": 19, "sse4.2": 20, "movbe": 22,
        "popcnt": 23, "aes": 25, "avx": 28, "f16c": 29,
    },
    (7, 0, _EBX): {
        "bmi": 3, "avx2": 5, "bmi2": 8, "avx512f": 16, "avx512dq": 17, "adx": 19, "avx512ifma": 21,
        "avx512cd": 28, "sha": 29, "avx512bw": 30, "avx512vl": 31,
    },
    (7, 0, _ECX): {
        "avx512vbmi": 1, "avx512vbmi2": 6, "gfni": 8, "vaes": 9, "vpclmulqdq": 10,
        "avx512vnni": 11, "avx512bitalg": 12, "avx512vpopcntdq": 14,
    },
    (7, 0, _EDX): {"amx-bf16": 22, "avx512fp16": 23, "amx-tile": 24, "amx-int8": 25},
    (7, 1, _EAX): {"avxvnni": 4, "avx512bf16": 5},
    (0x80000001, 0, _ECX): {"lzcnt": 5, "sse4a": 6, "fma4": 16},
}  # fmt: skip
X86_FEATURES = tuple(name for bits in CPUID.values() for name in bits)

# By the prefix of a feature's name: the XCR0 bits of the registers that the OS must save.
_SAVED_STATE = {
    ("avx", "fma", "f16c", "vaes", "vpclmul"): 0x6,
    ("avx512",): 0xE6,
    ("amx",): 0x60000,
}
# Where Linux's name differs by more than punctuation.
_LINUX_NAMES = {"sse3": "pni", "bmi": "bmi1", "lzcnt": "abm", "sha": "shani", "pclmul": "pclmulqdq"}


@functools.cache
def first_core() -> dict[str, str]:
    """The fields of the first core in /proc/cpuinfo."""
    fields = {}
    try:
        # Any other encoding would have to import its codec.
        with open("/proc/cpuinfo", encoding="utf-8", errors="replace") as lines:
            for line in iter(lines.readline, "\n"):
                if not line:
                    break
                name, _, value = line.partition(":")
                fields[name.strip()] = value.strip()
    except OSError:
        pass
    return fields


def features_by_linux() -> set[str]:
    flags = set(first_core().get("flags", "").replace("_", "").split())
    spelt = {name: name.replace(".", "").replace("-", "") for name in X86_FEATURES} | _LINUX_NAMES
    return {name for name in X86_FEATURES if spelt[name] in flags}


def saved_state_for(feature: str) -> int:
    return max(
        (bits for starts, bits in _SAVED_STATE.items() if feature.startswith(starts)), default=0
    )


def features_by_cpuid() -> set[str]:
    """Unlike Linux's list, this is also right under an emulator, and on other systems."""
    leaves = {key: extension.cpuid(*key) for key in {key[:2] for key in CPUID}}
    found = {
        name
        for (leaf, subleaf, register), bits in CPUID.items()
        for name, bit in bits.items()
        if leaves[leaf, subleaf][register] >> bit & 1
    }
    saved = extension.saved_state()
    return {name for name in found if not saved_state_for(name) & ~saved}


def provided() -> list[str]:
    """The CPU's features, followed by its x86-64 levels in ascending order."""
    machine = os.uname().machine
    if machine not in ("x86_64", "amd64"):
        return ["aarch64" if machine == "arm64" else machine]
    features = features_by_cpuid() if extension else features_by_linux()
    levels = []
    for level, needed in X86_LEVELS.items():
        if not features.issuperset(needed):
            break
        levels.append(level)
    return [*sorted(features), *levels]
