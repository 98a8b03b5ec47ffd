"""Parses sizes, durations and percentages. `label` is the prefix of the error message."""

import re

from ..errors import BuildError

_BYTES = {"": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30, "t": 1 << 40}
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_NUMBER = r"(\d+(?:\.\d+)?|\.\d+) *"


def parse_size(text: str, label: str = "size=") -> float:
    match = re.fullmatch(_NUMBER + r"([kmgt]?)(?:i?b)?", text.strip().lower())
    if not match:
        raise BuildError(f"{label}{text} is not a size such as 500M or 10G")
    return float(match[1]) * _BYTES[match[2]]


def parse_age(text: str) -> float:
    match = re.fullmatch(_NUMBER + r"([smhdw])|0", text.strip().lower())
    if not match:
        raise BuildError(f"age={text} is not an age such as 90m, 12h or 30d")
    return float(match[1]) * _SECONDS[match[2]] if match[1] else 0


def parse_seconds(text: str, label: str) -> float:
    match = re.fullmatch(_NUMBER + r"(?:([smh])(?:ec|in)?)?", text.strip().lower())
    if not match or not float(match[1]):
        raise BuildError(f"{label}{text} is not a time such as 90s, 10m or 2h")
    return float(match[1]) * _SECONDS[match[2] or "s"]


def parse_share(text: str, label: str) -> float:
    match = re.fullmatch(_NUMBER + "(%?)", text.strip())
    if not match or (not match[2] and float(match[1]) >= 1):  # `5` could mean either
        raise BuildError(f"{label}{text} is not a share such as 5% or 0.05")
    return float(match[1]) / (100 if match[2] else 1)
