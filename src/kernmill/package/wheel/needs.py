"""The libraries and symbol versions that a shared library needs from the system."""

from typing import Any, NamedTuple

from ...errors import BuildError
from ...util.elf import open_elf


class Needs(NamedTuple):
    libraries: list[str]
    versions: list[str]  # such as GLIBC_2.34


def needs_of(content: bytes) -> Needs:
    needs = Needs([], [])
    try:
        elf: Any = open_elf(content)
        for section in elf.iter_sections("SHT_DYNAMIC"):
            needs.libraries.extend(tag.needed for tag in section.iter_tags("DT_NEEDED"))
        for section in elf.iter_sections("SHT_GNU_verneed"):
            for _, versions in section.iter_versions():
                needs.versions.extend(version.name for version in versions)
    except Exception as error:  # pyelftools raises many types for a damaged file
        raise BuildError(f"cannot read a shared library for the wheel: {error}") from None
    return needs
