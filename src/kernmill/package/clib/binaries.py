"""The binaries and programs that a library embeds, and the functions in the binaries."""

from collections.abc import Iterator

from ..contents import Entry
from .spelling import string

FOLDER = "binaries"
IMAGES = "images.h"
SEPARATE_IMAGES = "KM_SEPARATE_IMAGES"  # a macro: IMAGES is compiled into an object of its own
_ATTRIBUTES = '__attribute__((visibility("hidden")))'
_EMBED = r"""/* The zero after each is for PTX, which the driver reads as a string. */
#define KM_LABEL(name) ".globl " #name "\n.hidden " #name "\n" #name ":\n"
#define KM_EMBED(start, end, file) \
    __asm__(".pushsection .rodata\n.balign 64\n" KM_LABEL(start) ".incbin \"" file "\"\n" \
            KM_LABEL(end) ".byte 0\n.popsection");
"""


class Binaries:
    def __init__(self, library: str) -> None:
        # The prefix is unique, since several static libraries may be linked into one program.
        self._prefix = f"km{len(library)}_{library}"
        self._images: dict[str, tuple[int, str]] = {}  # a number and a path, by digest
        self._cuda: dict[int, int] = {}  # for each image, in the driver's form: 13000 for 13.0
        self._symbols: dict[tuple[int, str], int] = {}
        self.programs: dict[str, bytes] = {}  # by their paths

    def symbol(self, file: Entry, symbol: str, cuda: str | None) -> str:
        """The C for its address. `cuda` is the oldest CUDA whose driver loads the file."""
        image, _ = self._images.setdefault(file["sha256"], (len(self._images), file["path"]))
        major, minor = map(int, (cuda or "0.0").split("."))
        self._cuda[image] = 1000 * major + 10 * minor
        return f"&km_symbols[{self._symbols.setdefault((image, symbol), len(self._symbols))}]"

    def program(self, content: bytes) -> str:
        """The C for its address."""
        path = f"programs/{len(self.programs)}"
        self.programs[path] = content
        return f"(const km_program *){self._label(path)}"

    def _label(self, path: str) -> str:
        """The symbol at the start of an embedded file. That at its end has `_end` appended."""
        return f"{self._prefix}_{path.replace('/', '_')}"

    def paths(self) -> dict[str, str]:
        """For each file that is embedded, the `path` of its binary."""
        return {f"{FOLDER}/{number}": path for number, path in self._images.values()}

    def images(self) -> str:
        """The source that embeds them."""
        labels = {path: self._label(path) for path in (*self.paths(), *self.programs)}
        lines = (f'KM_EMBED({label}, {label}_end, "{path}")' for path, label in labels.items())
        return "\n".join([_EMBED, *lines])

    def source(self) -> Iterator[str]:
        yield f'#ifndef {SEPARATE_IMAGES}\n#include "{IMAGES}"\n#endif\n'
        for label in map(self._label, (*self.paths(), *self.programs)):
            yield f"extern {_ATTRIBUTES} const unsigned char {label}[], {label}_end[];"
        yield "\nstatic km_image km_images[] = {"
        for label, cuda in zip(map(self._label, self.paths()), self._cuda.values(), strict=True):
            yield f"    {{.start = {label}, .end = {label}_end, .cuda = {cuda}}},"
        yield "};\n\nstatic km_symbol km_symbols[] = {"
        for image, symbol in self._symbols:
            yield f"    {{.image = &km_images[{image}], .name = {string(symbol)}}},"
        yield "};"
