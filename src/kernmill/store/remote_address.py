"""Where the remote cache is. Its secrets are kept apart from what may be shown or hashed."""

import os
from typing import NamedTuple

from ..errors import BuildError

VARIABLE, READ_ONLY = "KERNMILL_REMOTE_CACHE", "KERNMILL_REMOTE_READ_ONLY"
WEB = ("http", "https")


class Address(NamedTuple):
    scheme: str
    place: str
    is_writable: bool
    credentials: str = ""  # user:password
    query: str = ""

    @property
    def shown(self) -> str:
        return self.place if self.scheme == "file" else f"{self.scheme}://{self.place}"

    def __repr__(self) -> str:
        return self.shown


def remote_address() -> Address | None:
    if not (text := os.environ.get(VARIABLE, "").strip()):
        return None
    may_write = os.environ.get(READ_ONLY, "").strip().lower() in ("", "0", "false", "no", "off")
    scheme, _, rest = text.partition("://") if "://" in text else ("file", "", text)
    if (scheme := scheme.lower()) == "file":
        return Address(scheme, os.path.abspath(os.path.expanduser(rest)), may_write)
    # A secret key may hold a slash, so all before the last @ is taken for credentials.
    credentials, _, rest = rest.rpartition("@")
    if "?" in credentials:
        raise BuildError(f"{VARIABLE} has a ? before an @; write one of them as %3F or %40")
    place, _, query = rest.partition("?")
    return Address(scheme, place.rstrip("/"), may_write and scheme not in WEB, credentials, query)
