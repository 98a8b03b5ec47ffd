"""Joins the data, the style and the scripts into one file."""

import base64
import hashlib
import json
import string
from importlib import resources
from typing import Any

STYLES = (
    "colours",
    "text",
    "layout",
    "widgets",
    "tables",
    "overview",
    "plots",
    "tunables",
    "details",
)
# They share one scope, and each may use those before it.
SCRIPTS = (
    "dom",
    "format",
    "model",
    "widgets",
    "drawer",
    "plot",
    "roofline",
    "winners",
    "effects",
    "tunables",
    "regions",
    "dispatch",
    "performance",
    "failures",
    "table",
    "overview",
    "main",
)


def _asset(name: str) -> str:
    return (resources.files(__package__) / "assets" / name).read_text(encoding="utf-8")


def _source_hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def document(data: Any) -> bytes:
    """Users' text enters only as ASCII JSON with no `<`, which cannot end or comment out its tag.

    The scripts then make text nodes of it, and the policy lets nothing else run or load.
    """
    style = "\n".join(_asset(f"styles/{name}.css") for name in STYLES)
    script = "\n".join(['"use strict";', *(_asset(f"scripts/{name}.js") for name in SCRIPTS)])
    policy = (
        "default-src 'none'; base-uri 'none'; form-action 'none'; img-src data:; "
        f"style-src {_source_hash(style)}; script-src {_source_hash(script)}"
    )
    text = json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")
    page = string.Template(_asset("page.html"))
    return page.substitute(policy=policy, style=style, data=text, script=script).encode()
