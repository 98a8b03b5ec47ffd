"""The process of one group of rows."""

import multiprocessing
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

from .rows import AbsentError, Row, Setup

Group = Callable[[Setup], list[Row]]


def _serve(group: Group, setup: Setup, parent: Connection) -> None:
    """Sends its lines, a note and whether it failed: once it is ready, and again after its turn."""
    rows: list[Row] = []
    lines: list[list[str]] = []
    note, has_failed = "", False
    setup.folder.mkdir()
    for is_its_turn in (False, True):
        try:
            if is_its_turn:
                lines += (row.measure() for row in rows)
            else:
                rows = group(setup)
        except AbsentError as error:
            note = f"skipped: {error}"
        except (Exception, SystemExit):
            note, has_failed = f"failed:\n{traceback.format_exc()}", True
        parent.send((lines, note, has_failed))
        try:
            parent.recv()  # after its turn too, since exiting would disturb the next group
        except EOFError:
            return


def start_worker(group: Group, setup: Setup) -> tuple[Any, Any]:
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=_serve, args=(group, setup, theirs))
    process.start()
    return process, ours
