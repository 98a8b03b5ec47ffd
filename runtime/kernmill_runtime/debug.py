"""KERNMILL_DEBUG: 1 logs commands and launches; 2 also sources and timings."""

import os
import sys

PREFIX = "kernmill debug: "


def debug_level() -> int:
    text = os.environ.get("KERNMILL_DEBUG", "").strip().lower()
    return int(text) if text.isdecimal() else int(text not in ("", "false", "no", "off"))


def log(message: str) -> None:
    sys.stderr.write("".join(f"{PREFIX}{line}\n" for line in message.splitlines()))
