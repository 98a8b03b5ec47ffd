"""What binaries need from the system, and which manylinux provides it."""

import os
import re
from collections.abc import Iterable
from typing import Any

from ...errors import BuildError
from ...util.elf import open_elf

# Those that manylinux promises, and a GPU's driver, which must be the machine's own.
_SYSTEM_LIBRARIES = re.compile(
    r"(lib(c|m|mvec|dl|rt|pthread|util|resolv|gcc_s|stdc\+\+|atomic|z|cuda|amdhip64)|ld-linux.*)\.so.*"
)
# By glibc's minor version, the newest of each that auditwheel's policy has on x86-64 and aarch64.
_POLICIES = {
    17: "GLIBCXX_3.4.19 CXXABI_1.3.7 GCC_4.7.0",
    24: "GLIBCXX_3.4.22 CXXABI_1.3.10 GCC_4.7.0",
    26: "GLIBCXX_3.4.22 CXXABI_1.3.10 GCC_4.8.0",
    27: "GLIBCXX_3.4.24 CXXABI_1.3.11 GCC_7.0.0",
    28: "GLIBCXX_3.4.24 CXXABI_1.3.11 GCC_7.0.0",
    31: "GLIBCXX_3.4.28 CXXABI_1.3.12 GCC_7.0.0",
    34: "GLIBCXX_3.4.29 CXXABI_1.3.13 GCC_11.0",
    35: "GLIBCXX_3.4.30 CXXABI_1.3.13 GCC_12.0.0",
    36: "GLIBCXX_3.4.30 CXXABI_1.3.13 GCC_12.0.0",
    38: "GLIBCXX_3.4.30 CXXABI_1.3.13 GCC_12.0.0",
    39: "GLIBCXX_3.4.33 CXXABI_1.3.15 GCC_14.0.0",
    41: "GLIBCXX_3.4.33 CXXABI_1.3.15 GCC_14.0.0",
}
_NUMBERED = re.compile(r"(GLIBC|GLIBCXX|CXXABI|GCC)_([\d.]+)")


def _needs(*binaries: bytes) -> tuple[list[str], list[str]]:
    """The libraries that they need, and the symbol versions, such as GLIBC_2.34."""
    libraries, versions = [], []
    try:
        for content in binaries:
            elf: Any = open_elf(content)
            for section in elf.iter_sections("SHT_DYNAMIC"):
                libraries += [tag.needed for tag in section.iter_tags("DT_NEEDED")]
            for section in elf.iter_sections("SHT_GNU_verneed"):
                versions += [each.name for _, needed in section.iter_versions() for each in needed]
    except Exception as error:  # pyelftools raises many types for a damaged file
        raise BuildError(f"cannot read a shared library for the wheel: {error}") from None
    return libraries, versions


def libraries_to_vendor(content: bytes) -> list[str]:
    libraries, _ = _needs(content)
    return [name for name in libraries if not _SYSTEM_LIBRARIES.fullmatch(name)]


def _newest(versions: Iterable[str]) -> dict[str, list[int]]:
    found = filter(None, map(_NUMBERED.fullmatch, versions))
    return dict(sorted((each[1], [*map(int, each[2].split("."))]) for each in found))


def platform_tag(binaries: Iterable[bytes]) -> str:
    """The oldest manylinux that has every symbol that they use, or else plain `linux`."""
    libraries, versions = _needs(*binaries)
    if "GLIBC_ABI_DT_RELR" in versions:
        versions.append("GLIBC_2.36")
    if "libmvec.so.1" in libraries:
        versions.append("GLIBC_2.24")
    used, machine = _newest(versions), os.uname().machine
    if "GLIBC" not in used or "GLIBC_PRIVATE" in versions:
        return f"linux_{machine}"
    for minor, others in _POLICIES.items():
        limits = _newest([f"GLIBC_2.{minor}", *others.split()])
        if all(version <= limits[family] for family, version in used.items()):
            return f"manylinux_2_{minor}_{machine}"
    return f"linux_{machine}"
