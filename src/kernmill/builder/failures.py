"""Words a build's failures, for the terminal and for an exception alike."""

import textwrap
from collections.abc import Iterator, Mapping

from .step import REPLAY_LINE

_SHOWN_FAILURES = 8
_SHOWN_NAMES = 12


def describe_failures(errors: Mapping[str, str], skipped: Mapping[str, str]) -> Iterator[str]:
    """A paragraph for each cause, however many steps or skipped variants share it."""
    groups: dict[tuple[str, str], tuple[str, list[str]]] = {}

    def add(label: str, name: str, message: str) -> None:
        cause = message.partition(REPLAY_LINE)[0]
        groups.setdefault((label, cause), (message, []))[1].append(name)

    failed = {name.partition(":")[2] for name in errors}
    for name, message in sorted(errors.items()):
        add("error", name, message)
    for name, message in skipped.items():
        if name not in failed:
            add("skipped", name, message)
    for number, ((label, _), (message, names)) in enumerate(groups.items()):
        heading = f"{label}: {', '.join(names[:_SHOWN_NAMES])}"
        if len(names) > _SHOWN_NAMES:
            heading += f" and {len(names) - _SHOWN_NAMES} more"
        shown = message if number < _SHOWN_FAILURES else message.partition("\n")[0]
        yield f"{heading}\n{textwrap.indent(shown, '    ')}"
