"""Reads a saved bench.json, and decides whether a timing has regressed against it."""

import json
import math
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

from ..errors import BuildError
from ..util.text import decode_file
from .plan import BenchCase, identify

FORMAT = 1
METHOD = 2  # of timing. Results without the field had warm caches on a CPU, and a clean L2 on a GPU
_DEFAULT_SLOWER = "10%"
_DEVIATIONS = 2
_DAMAGE = (ArithmeticError, AttributeError, KeyError, RecursionError, TypeError, ValueError)

Row = Mapping[str, Any]  # an item of "results" in the file


def key_of(row: Row) -> str:
    return identify(row["kernel"], row["device"], row["types"], row["options"], row["shape"])


def _parse_slower(text: str) -> float:
    found = re.fullmatch(r"(\d+\.?\d*|\.\d+)(%?)", text.strip(), re.ASCII)
    if not found or (not found[2] and 0 < float(found[1]) < 1):  # 0.1 could mean 10% or 0.1%
        raise BuildError(f"slower is a percentage, as in slower=10%, not {text!r}")
    return float(found[1]) / 100


def _check(row: Row) -> Row:
    """Raises KeyError, TypeError or ValueError for a damaged row."""
    for name in ("kernel", "device"):
        if not isinstance(row[name], str):
            raise TypeError(f"{name} must be a string")
    if not (0 < float(row["us"] + 0) < math.inf and 0 <= row["noise"] < math.inf):
        raise ValueError(f"{row['us']} us with the noise {row['noise']} is not a valid timing")
    return row


def _read(path: str) -> dict[str, Row]:
    try:
        with open(path, "rb") as file:
            saved = json.loads(decode_file(path, file.read()))
        if saved["format"] != FORMAT:
            raise BuildError(
                f"baseline={path} has format {saved['format']!r}, and this kernmill reads "
                f"format {FORMAT}"
            )
        return {key_of(row): _check(row) for row in saved["results"]}
    except OSError as error:
        hint = "" if os.path.isabs(path) else " (the path starts in the project's folder)"
        raise BuildError(f"cannot read baseline={path}: {error.strerror}{hint}") from None
    except _DAMAGE as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise BuildError(
            f"baseline={path} is not a bench.json, or is damaged ({cause}). "
            "Write one with `kernmill bench`."
        ) from None


class Baseline:
    def __init__(self, path: str, slower: str | None) -> None:
        self.path = path
        self._slower = _parse_slower(_DEFAULT_SLOWER if slower is None else slower)
        self.rows = _read(path)

    def require_match(self, calls: Sequence[BenchCase]) -> None:
        if any(call.key in self.rows for call in calls):
            return
        cause = "its shapes, types or options differ"
        for field, verb in (("kernel", "has timings of"), ("device", "was timed on")):
            saved = {row[field] for row in self.rows.values()}
            wanted = {call.identity[field] for call in calls}
            if saved.isdisjoint(wanted):
                theirs, ours = (", ".join(sorted(names)) or "nothing" for names in (saved, wanted))
                cause = f"it {verb} {theirs}, and this run {verb.replace('was', 'is')} {ours}"
                break
        raise BuildError(f"baseline={self.path} matches nothing in this run: {cause}")

    def has_earlier_method(self, row: Row) -> bool:
        return bool(self.rows[key_of(row)].get("method") != METHOD)

    def compare(self, row: Row) -> dict[str, Any] | None:
        """The `baseline` field of a result. None if the saved run has no such timing."""
        if (saved := self.rows.get(key_of(row))) is None:
            return None
        allowed = max(self._slower, _DEVIATIONS * math.hypot(saved["noise"], row["noise"]))
        change = row["us"] / saved["us"] - 1
        return {
            "us": saved["us"],
            "change": round(change, 4),
            "allowed": round(allowed, 4),
            "regressed": change > allowed,
        }
