"""Turns the places in a message into places that the caller of `kernmill.build` knows."""

import re

from ..builder.step import REPLAY_LINE
from ..model.project import GENERATED
from .request import BuildRequest


def reword(message: str, request: BuildRequest, folder: str, root: str) -> str:
    """`root` is the mirror inside the private `folder`."""
    if not request.is_a_projects:
        message = re.sub(rf"\n *{REPLAY_LINE.lstrip()}.*", "", message)
    kernels = "|".join(map(re.escape, request.configs))
    message = message.replace(f"{root}/", "")
    message = re.sub(
        rf"(?<![\w/.-]){GENERATED}/({kernels})/", lambda found: f"{folder}/{found[0]}", message
    )
    for path, made in request.made.items():
        if made.label:
            # A line and perhaps a column, or else the name of a function.
            place = rf"(?<![\w/.-]){re.escape(path)}(?::(\d+)|:[^\W\d]\w*)?"
            message = re.sub(place, lambda found, made=made: made.place(found[1]), message)  # type: ignore[misc]
    return message
