"""A package's name and version, from the project's pyproject.toml."""

import keyword
import os
import re
import sys
import tomllib
from typing import NamedTuple

from ..errors import BuildError
from ..util.files import read_or_none
from ..util.text import decode_file

_VERSION = re.compile(
    r"(\d+!)?\d+(\.\d+)*((a|b|rc)\d+)?(\.post\d+)?(\.dev\d+)?(\+[a-z\d.]+)?", re.ASCII
)
_RESERVED_NAMES = ("kernmill", "kernmill_runtime", "numpy", "test", *sys.stdlib_module_names)


class Metadata(NamedTuple):
    name: str
    version: str
    summary: str

    @property
    def package(self) -> str:
        return re.sub(r"[-_.]+", "_", self.name).lower()

    def text(self) -> str:
        fields = {"Metadata-Version": "2.1", "Name": self.name, "Version": self.version}
        fields |= {"Summary": self.summary} if self.summary else {}
        fields |= {"Requires-Python": ">=3.11", "Requires-Dist": "numpy>=1.26"}
        return "".join(f"{key}: {value}\n" for key, value in fields.items())


def read_metadata(root: str, name: str | None, version: str | None) -> Metadata:
    text = decode_file("pyproject.toml", read_or_none(f"{root}/pyproject.toml") or b"")
    table = tomllib.loads(text).get("project", {})
    name = str(name or table.get("name") or re.sub(r"\s+", "-", os.path.basename(root)))
    if not version and "version" in table.get("dynamic", ()):
        raise BuildError("pyproject.toml has a dynamic version, so give version=1.2.0")
    version = str(version or table.get("version", "0.1.0")).strip().lower().removeprefix("v")
    about = Metadata(name, version, " ".join(str(table.get("description", "")).split()))
    is_plain = re.fullmatch(r"[A-Za-z]([\w.-]*[A-Za-z0-9])?", name, re.ASCII)
    if not is_plain or keyword.iskeyword(about.package) or about.package in _RESERVED_NAMES:
        raise BuildError(
            f"a package named {name} could not be imported, or would hide another; "
            "change [project] name in pyproject.toml, or give name=NAME"
        )
    if not _VERSION.fullmatch(version):
        raise BuildError(f"write the version as 1.2.0 or 1.2.0rc1, not {version}")
    return about
