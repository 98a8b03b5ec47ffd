"""The settings of `tune`, which a kit takes too."""

from collections.abc import Callable
from typing import NamedTuple

from ..errors import BuildError
from ..util.quantities import parse_seconds


class TuneOptions(NamedTuple):
    budget: float | None = None  # seconds, for one kernel on one device
    search: str = "auto"
    is_forced: bool = False

    @classmethod
    def read(cls, variable: Callable[[str], str | None], is_forced: bool = False) -> "TuneOptions":
        budget, search = variable("budget"), variable("search") or "auto"
        force = (variable("force") or "false").lower()
        if search not in ("auto", "all", "beam"):
            raise BuildError(f"search is auto, all or beam, not {search}")
        if force not in ("true", "false", "yes", "no", "1", "0"):
            raise BuildError(f"force is true or false, not {force}")
        seconds = None if budget is None else parse_seconds(budget, "budget=")
        return cls(seconds, search, is_forced or force in ("true", "yes", "1"))
