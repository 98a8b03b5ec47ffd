"""Where the remote cache is. Its secrets are kept apart from what may be shown or hashed."""

import os
import re
from typing import NamedTuple

from ..errors import BuildError

VARIABLE, READ_ONLY = "KERNMILL_REMOTE_CACHE", "KERNMILL_REMOTE_READ_ONLY"
WEB = ("http", "https")


class RemoteAddress(NamedTuple):
    scheme: str
    location: str
    is_writable: bool
    credentials: str = ""  # user:password
    query: str = ""

    @property
    def shown(self) -> str:
        return self.location if self.scheme == "file" else f"{self.scheme}://{self.location}"

    def __repr__(self) -> str:
        return self.shown


def _split_credentials(scheme: str, text: str) -> tuple[str, str]:
    """A secret may hold a slash, and a path an @."""
    first = re.split("[/?]", text)[0]
    if "@" in first:
        return text[: first.rindex("@")], text[first.rindex("@") + 1 :]
    has_port = scheme not in ("s3", "s3a") and re.fullmatch(r"(\[.*\]|[^:]*)(:\d+)?", first)
    if "@" not in text or ":" not in first or has_port:
        return "", text
    return text[: text.index("@")], text[text.index("@") + 1 :]


def remote_address() -> RemoteAddress | None:
    if not (text := os.environ.get(VARIABLE, "").strip()):
        return None
    may_write = os.environ.get(READ_ONLY, "").strip().lower() in ("", "0", "false", "no", "off")
    if "://" not in text and re.match(r"[^/]*:", text):  # not shown, since it may hold a secret
        raise BuildError(f"{VARIABLE} is a folder, or a URL that starts like s3:// or https://")
    scheme, _, rest = text.partition("://") if "://" in text else ("file", "", text)
    if (scheme := scheme.lower()) == "file":
        return RemoteAddress(scheme, os.path.abspath(os.path.expanduser(rest)), may_write)
    credentials, rest = _split_credentials(scheme, rest)
    if "?" in credentials:
        raise BuildError(f"{VARIABLE} has a ? before an @; write one of them as %3F or %40")
    location, _, query = rest.partition("?")
    return RemoteAddress(
        scheme, location.rstrip("/"), may_write and scheme not in WEB, credentials, query
    )
