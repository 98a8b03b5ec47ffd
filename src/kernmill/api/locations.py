"""Rewrites the file locations in a message to ones that the caller of `kernmill.build` knows."""

import re

from ..builder.step import REPLAY_LINE
from ..model.project import GENERATED
from .request import BuildRequest


def reword(message: str, request: BuildRequest, folder: str, root: str) -> str:
    """`root` is the mirror inside the private `folder`."""
    if not request.is_plain_project:
        message = re.sub(rf"\n *{REPLAY_LINE.lstrip()}.*", "", message)
    kernels = "|".join(map(re.escape, request.configs))
    message = message.replace(f"{root}/", "")
    message = re.sub(
        rf"(?<![\w/.-]){GENERATED}/({kernels})/", lambda found: f"{folder}/{found[0]}", message
    )
    for path, file in request.files.items():
        if file.label:
            # A line and perhaps a column, or else the name of a function.
            location = rf"(?<![\w/.-]){re.escape(path)}(?::(\d+)|:[^\W\d]\w*)?"
            message = re.sub(location, lambda found, file=file: file.location(found[1]), message)  # type: ignore[misc]
    return message
