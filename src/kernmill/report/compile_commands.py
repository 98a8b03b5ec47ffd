"""compile_commands.json, which tells editors how each source is compiled."""

import json
from collections.abc import Iterable, Sequence

# A kernel's fragment holds no absolute path, so that it stays valid when the project moves.
_IN_THE_ROOT = b'{"directory": "."'


def commands_fragment(commands: Iterable[tuple[str, Sequence[str]]]) -> bytes:
    """If several commands compile one file, the first is used."""
    by_file: dict[str, Sequence[str]] = {}
    for file, arguments in commands:
        by_file.setdefault(file, arguments)
    rows = ({"directory": ".", "file": file, "arguments": words} for file, words in by_file.items())
    return ",\n".join(map(json.dumps, rows)).encode()


def commands_document(root: str, rows: bytes) -> bytes:
    placed = rows.replace(_IN_THE_ROOT, b'{"directory": ' + json.dumps(root).encode())
    return b"[\n%s\n]\n" % placed
