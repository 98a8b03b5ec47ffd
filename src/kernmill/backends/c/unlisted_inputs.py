"""Finds the inputs that compilers and linkers leave out of their dependency files.

Those are the files of an assembler's `.include` and `.incbin`, precompiled headers, the members of
thin archives, and the paths where another library would have been found first.
"""

import os
import re
from collections.abc import Iterable, Sequence

from ...cache.observations import LISTING, direct_state, observation
from ...util.files import entries
from ..tools.flag_files import FlagReader
from ..tools.process import read_text

_MAY_EMBED = re.compile(r"(?i)incbin|\.include\b")
_DIRECTIVE = re.compile(r'(?i)\.(include|incbin)\s*"([^"\n]+)"')
_COMPUTED_NAME = re.compile(r'(?i)\.(include|incbin)\s*"?[\\%]')
_C_TOKEN = re.compile(
    r"""
    R"(?P<fence>[^(\s]*)\((?P<raw>.*?)\)(?P=fence)"
    | "(?P<plain>(?:\\.|[^"\\\n])*)"
    | (?P<marker>^\#[^\n]*)  # a line marker may stand between two literals
    | '(?:\\.|[^'\\\n])' | \w+ | \S
    """,
    re.VERBOSE | re.DOTALL | re.MULTILINE,
)
_INCLUDE = re.compile(r'(?m)^[ \t]*#[ \t]*include[ \t]*[<"]([^>"\n]+)[>"]')
_THIN_ARCHIVE = b"!<thin>\n"
_MEMBER_HEADER_BYTES = 60


def may_embed_files(source: str, headers: Iterable[str], flags: Sequence[str]) -> bool:
    return any(map(_MAY_EMBED.search, (source, *flags, *map(read_text, headers))))


def _unescaped(escape: re.Match[str]) -> str:
    return {"n": "\n", "t": "\t"}.get(escape[1], escape[1])


def inline_assembly(preprocessed: str) -> str:
    """The string literals of a C or C++ unit, with adjacent ones joined as the compiler does."""
    pieces = []
    for token in _C_TOKEN.finditer(preprocessed):
        if token["plain"] is not None:
            pieces.append(re.sub(r"\\(.)", _unescaped, token["plain"]))
        elif token["marker"] is None:
            pieces.append("\n" if token["raw"] is None else token["raw"])
    return "".join(pieces)


class UnlistedInputs:
    """Collects the inputs of one command."""

    def __init__(self, flags: Sequence[str]) -> None:
        self._flags = FlagReader(flags)
        self.read: list[str] = []
        self.probed: set[str] = set()
        self.observed: dict[str, str] = {}

    def _search(self, name: str, folders: Sequence[str]) -> str | None:
        """The first file of that name, unless it has been found before."""
        for path in (os.path.join(folder, name) for folder in ("", *folders)):
            if not os.path.isfile(path):
                self.probed.add(path)
            elif path in self.read:
                break
            else:
                self.read.append(path)
                return path
        return None

    def add_embedded(self, assembly: str) -> None:
        """If an assembler macro supplies a name, every word that names a file counts as read."""
        folders, texts = self._flags.values("-I"), [assembly]
        for text in texts:  # the list grows with each included file
            for directive, name in _DIRECTIVE.findall(text):
                if (path := self._search(name, folders)) and directive.lower() == "include":
                    texts.append(read_text(path))
        if _COMPUTED_NAME.search(whole := "\n".join(texts)):
            words = {*re.findall(r'"([^"\n]+)"', whole), *re.findall(r"[\w./+-]+", whole)}
            for name in sorted(words):
                is_a_file = any(os.path.isfile(os.path.join(f, name)) for f in ("", *folders))
                if is_a_file and (path := self._search(name, folders)):
                    self.add_embedded(read_text(path))

    def add_precompiled(self, source: str, system_headers: Sequence[str]) -> None:
        """A compiler may read a header's `.gch` or `.pch` instead, and then lists neither.

        That happens only for a header of `-include`, or one that the source itself includes.
        """
        forced = [name for name in self._flags.values("-include") if name != "-pch"]
        folders = ["", *(f for o in ("-iquote", "-I", "-isystem") for f in self._flags.values(o))]
        for name in dict.fromkeys([*forced, *_INCLUDE.findall(source)]):
            if any(header.endswith(f"/{name}") for header in system_headers):
                continue
            suffixes = (".gch", ".pch") if name in forced else (".gch",)
            for path in (os.path.join(f, name + suffix) for f in folders for suffix in suffixes):
                self.probed.add(path)
                if os.path.isdir(path):  # gcc tries each file in it
                    listing = observation(LISTING, path)
                    self.observed[listing] = direct_state(listing, os.getcwd())
                tried = (path, *(f"{path}/{each}" for each in entries(path)))
                self.read += filter(os.path.isfile, tried)

    def add_thin_members(self, archive: str) -> None:
        """A thin archive holds only the names of its members, which lie outside it."""
        if archive.endswith((".o", ".so")) or not os.path.isfile(archive):
            return
        with open(archive, "rb") as file:
            if file.read(len(_THIN_ARCHIVE)) != _THIN_ARCHIVE:
                return
            names = b""
            # Only the table of symbols and then the table of names have contents.
            while (header := file.read(_MEMBER_HEADER_BYTES))[:2] in (b"/ ", b"/S", b"//"):
                size = int(header[48:58])
                table = file.read(size + size % 2)
                names = table if header[:2] == b"//" else names
        for name in os.fsdecode(names).split("/\n")[:-1]:
            path = os.path.join(os.path.dirname(archive), name)
            if path not in self.read and os.path.isfile(path):
                self.read.append(path)
                self.add_thin_members(path)

    def add_library_search(self) -> None:
        """Probes the shared and the static library of each -l, in each of the user's folders."""
        listed = os.environ.get("LIBRARY_PATH", "").split(os.pathsep)
        for name in self._flags.values("-l"):
            files = [name[1:]] if name[0] == ":" else [f"lib{name}.so", f"lib{name}.a"]
            for folder in filter(None, (*self._flags.values("-L"), *listed)):
                self.probed.update(os.path.join(folder, file) for file in files)
