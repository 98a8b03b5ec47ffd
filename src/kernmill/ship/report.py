"""Writes report.json."""

import json
from collections.abc import Sequence

from .. import __version__
from ..project import REPORT, STATE
from ..store.files import digest_json
from ..store.outputs import Outputs
from ..store.stamps import Stamps
from .bundle import Fragment

_STAMP = f"{STATE}/report"


def write_report(root: str, stamps: Stamps, rows: Sequence[Fragment], errors: list[str]) -> None:
    """`errors` are those that belong to no variant, such as a config's."""
    context = digest_json([__version__, [fragment.digest for fragment in rows], errors])
    if stamps.check(_STAMP, context):
        return
    listed = b",\n".join(filter(None, (fragment.read() for fragment in rows)))
    content = b'{"format": 1, "errors": %s, "variants": [\n%s\n]}\n'
    outputs = Outputs(root)
    outputs.ensure(REPORT, content % (json.dumps(errors).encode(), listed))
    outputs.write(_STAMP, stamps.make(context, outputs.watched))
