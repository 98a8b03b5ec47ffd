"""`report`: one HTML page of what the last build made and what the records measured."""

from pathlib import Path

from ...cache.outputs import Outputs
from ...model.project import REPORT_PAGE
from .document import document
from .excerpts import Excerpts
from .inputs import read_inputs
from .rows import by_column, list_rows
from .tunings import list_tunings


def write_page(root: str) -> str:
    """Returns the page's path in the project. Any input may be missing or damaged."""
    inputs, excerpts = read_inputs(Path(root)), Excerpts(root)
    rows = list_rows(inputs, excerpts)
    content = document(
        {
            "hasReport": inputs.has_report,
            "errors": [excerpts.message(text) for text in inputs.errors],
            "stale": [excerpts.message(text) for text in inputs.stale],
            "unreadable": [excerpts.message(text) for text in inputs.unreadable],
            "variants": by_column(list(rows.values())),
            "tunings": list_tunings(inputs, {key: index for index, key in enumerate(rows)}),
        }
    )
    Outputs(root).ensure(REPORT_PAGE, content)
    return REPORT_PAGE
