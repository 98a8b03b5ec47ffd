"""The binaries that a library embeds, and the functions in them."""

from collections.abc import Iterator, Mapping

from ..contents import Entry
from .spelling import string

FOLDER = "binaries"
_EMBED = r"""/* The zero after each is for PTX, which the driver reads as a string. */
#define KM_EMBED(name, file) \
    __asm__(".pushsection .rodata\n.balign 64\n" #name ":\n.incbin \"" file "\"\n" \
            #name "_end:\n.byte 0\n.popsection"); \
    extern __attribute__((visibility("hidden"))) const unsigned char name[], name##_end[];
"""


class Binaries:
    def __init__(self, contents: Mapping[str, bytes]) -> None:
        self._contents = contents
        self._images: dict[str, tuple[int, str]] = {}  # a number and a path, by digest
        self._cuda: dict[int, int] = {}  # for each image, in the driver's form: 13000 for 13.0
        self._functions: dict[tuple[int, str], int] = {}

    def function(self, file: Entry | None, symbol: str, cuda: str | None) -> str:
        """The C for its address. `cuda` is the oldest version whose driver takes the file."""
        if file is None:
            return "NULL"
        image, _ = self._images.setdefault(file["sha256"], (len(self._images), file["path"]))
        major, minor = map(int, (cuda or "0.0").split("."))
        self._cuda[image] = 1000 * major + 10 * minor
        return f"&km_functions[{self._functions.setdefault((image, symbol), len(self._functions))}]"

    def files(self) -> dict[str, bytes]:
        return {
            f"{FOLDER}/{number}": self._contents[path] for number, path in self._images.values()
        }

    def source(self) -> Iterator[str]:
        yield _EMBED
        numbers = [number for number, _ in self._images.values()]
        yield from (f'KM_EMBED(km_image_{n}, "{FOLDER}/{n}")' for n in numbers)
        yield "\nstatic km_image km_images[] = {"
        for n in numbers:
            fields = f".start = km_image_{n}, .end = km_image_{n}_end, .cuda = {self._cuda[n]}"
            yield f"    {{{fields}}},"
        yield "};\n\nstatic km_function km_functions[] = {"
        for image, symbol in self._functions:
            yield f"    {{.image = &km_images[{image}], .symbol = {string(symbol)}}},"
        yield "};"
