"""Writes report.json, junit.xml and compile_commands.json."""

import json
from collections.abc import Iterable, Sequence

from .. import __version__
from ..cache.outputs import Outputs
from ..cache.stamps import Stamps
from ..model.project import COMPILE_COMMANDS, JUNIT, REPORT, REPORT_STAMP
from ..package.bundle import Fragment
from ..util.files import digest_json

# A kernel's fragment holds no absolute path, so that it stays valid when the project moves.
_IN_THE_ROOT = b'{"directory": "."'


def commands_fragment(commands: Iterable[tuple[str, Sequence[str]]]) -> bytes:
    """A kernel's rows of compile_commands.json. If several compile one file, the first is used."""
    by_file: dict[str, Sequence[str]] = {}
    for file, arguments in commands:
        by_file.setdefault(file, arguments)
    rows = ({"directory": ".", "file": file, "arguments": words} for file, words in by_file.items())
    return ",\n".join(map(json.dumps, rows)).encode()


def _join(separator: bytes, fragments: Sequence[Fragment]) -> bytes:
    return separator.join(filter(None, (fragment.read() for fragment in fragments)))


def write_reports(
    root: str,
    stamps: Stamps,
    rows: Sequence[Fragment],
    suites: Sequence[Fragment],
    commands: Sequence[Fragment],
    errors: list[str],
    stale: Sequence[str],
) -> None:
    """`errors` are those that belong to no variant, such as a config's."""
    digests = [each.digest for each in (*rows, *suites, *commands)]
    context = digest_json([__version__, root, digests, errors, stale])
    if stamps.check(REPORT_STAMP, context):
        return
    outputs = Outputs(root)
    report = b'{"format": 1, "errors": %s, "stale": %s, "variants": [\n%s\n]}\n'
    remarks = (json.dumps(sentences).encode() for sentences in (errors, stale))
    outputs.ensure(REPORT, report % (*remarks, _join(b",\n", rows)))
    junit = (
        b'<?xml version="1.0" encoding="utf-8"?>\n<testsuites name="kernmill">\n%s\n</testsuites>\n'
    )
    outputs.ensure(JUNIT, junit % _join(b"\n", suites))
    directory = b'{"directory": ' + json.dumps(root).encode()
    listed = _join(b",\n", commands).replace(_IN_THE_ROOT, directory)
    outputs.ensure(COMPILE_COMMANDS, b"[\n%s\n]\n" % listed)
    outputs.write(REPORT_STAMP, stamps.make(context, outputs.watched))
