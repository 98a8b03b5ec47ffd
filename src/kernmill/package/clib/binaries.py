"""The binaries that a library embeds, and the functions in them."""

from collections.abc import Iterator

from ..contents import Entry
from .spelling import string

FOLDER = "binaries"
IMAGES = "images.h"
SEPARATE_IMAGES = "KM_SEPARATE_IMAGES"  # a macro: IMAGES is compiled into an object of its own
_HIDDEN = '__attribute__((visibility("hidden")))'
_EMBED = r"""/* The zero after each is for PTX, which the driver reads as a string. */
#define KM_LABEL(name) ".globl " #name "\n.hidden " #name "\n" #name ":\n"
#define KM_EMBED(start, end, file) \
    __asm__(".pushsection .rodata\n.balign 64\n" KM_LABEL(start) ".incbin \"" file "\"\n" \
            KM_LABEL(end) ".byte 0\n.popsection");
"""


class Binaries:
    def __init__(self, library: str) -> None:
        # The prefix is unique, since several static libraries may be linked into one program.
        self._prefix = f"km{len(library)}_{library}_image"
        self._images: dict[str, tuple[int, str]] = {}  # a number and a path, by digest
        self._cuda: dict[int, int] = {}  # for each image, in the driver's form: 13000 for 13.0
        self._functions: dict[tuple[int, str], int] = {}

    def function(self, file: Entry | None, symbol: str, cuda: str | None) -> str:
        """The C for its address. `cuda` is the oldest CUDA whose driver loads the file."""
        if file is None:
            return "NULL"
        image, _ = self._images.setdefault(file["sha256"], (len(self._images), file["path"]))
        major, minor = map(int, (cuda or "0.0").split("."))
        self._cuda[image] = 1000 * major + 10 * minor
        return f"&km_functions[{self._functions.setdefault((image, symbol), len(self._functions))}]"

    def _bounds(self) -> list[tuple[int, str, str]]:
        """Each image's number, and the symbols of its start and its end."""
        return [(n, f"{self._prefix}_{n}", f"{self._prefix}_{n}_end") for n in self._cuda]

    def paths(self) -> dict[str, str]:
        """For each file that is embedded, the `path` of its binary."""
        return {f"{FOLDER}/{number}": path for number, path in self._images.values()}

    def images(self) -> str:
        """The source that embeds them."""
        lines = (f'KM_EMBED({start}, {end}, "{FOLDER}/{n}")' for n, start, end in self._bounds())
        return "\n".join([_EMBED, *lines])

    def source(self) -> Iterator[str]:
        yield f'#ifndef {SEPARATE_IMAGES}\n#include "{IMAGES}"\n#endif\n'
        for _, start, end in self._bounds():
            yield f"extern {_HIDDEN} const unsigned char {start}[], {end}[];"
        yield "\nstatic km_image km_images[] = {"
        for number, start, end in self._bounds():
            yield f"    {{.start = {start}, .end = {end}, .cuda = {self._cuda[number]}}},"
        yield "};\n\nstatic km_function km_functions[] = {"
        for image, symbol in self._functions:
            yield f"    {{.image = &km_images[{image}], .symbol = {string(symbol)}}},"
        yield "};"
