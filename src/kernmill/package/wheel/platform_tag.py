"""The oldest manylinux whose libraries have every symbol that the binaries use."""

import os
import re
from collections.abc import Iterable

from .needs import needs_of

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


def _newest(versions: Iterable[str]) -> dict[str, list[int]]:
    found = filter(None, map(_NUMBERED.fullmatch, versions))
    return dict(sorted((each[1], [*map(int, each[2].split("."))]) for each in found))


def platform_tag(binaries: Iterable[bytes]) -> str:
    """If no manylinux policy covers the binaries, the tag is plain `linux`."""
    needs = [*map(needs_of, binaries)]
    versions = [version for each in needs for version in each.versions]
    if "GLIBC_ABI_DT_RELR" in versions:
        versions.append("GLIBC_2.36")
    versions += ["GLIBC_2.24" for each in needs if "libmvec.so.1" in each.libraries]
    used, machine = _newest(versions), os.uname().machine
    if "GLIBC" not in used or "GLIBC_PRIVATE" in versions:
        return f"linux_{machine}"
    for minor, others in _POLICIES.items():
        limits = _newest([f"GLIBC_2.{minor}", *others.split()])
        if all(version <= limits[family] for family, version in used.items()):
            return f"manylinux_2_{minor}_{machine}"
    return f"linux_{machine}"
