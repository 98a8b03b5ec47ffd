"""Formats a result of `bench` as lines of text."""

from collections.abc import Mapping
from typing import Any

from .baseline import Row

_VERDICTS = {"skipped": "is skipped", "differs": "is NOT COMPARED", "failed": "FAILED"}


def _scaled(value: float, units: tuple[str, ...]) -> str:
    """Rounds to three digits. Each unit is a thousand times the one before it."""
    while value >= 999.5 and units[1:]:
        value, units = value / 1000, units[1:]
    return f"{value:.{0 if value >= 99.95 else 1 if value >= 9.995 else 2}f} {units[0]}"


def _duration(microseconds: float) -> str:
    return _scaled(microseconds, ("us", "ms", "s"))


def _line(figures: Mapping[str, Any], name: str) -> str:
    cells = [f"{_duration(figures['us']):>9}", f"{'+-' + format(figures['noise'], '.1%'):>8}"]
    if "gflops" in figures:
        cells.append(f"{_scaled(figures['gflops'] * 1e3, ('MFLOP/s', 'GFLOP/s', 'TFLOP/s')):>13}")
    cells.append(f"{figures['gbps']:>9,.{0 if figures['gbps'] >= 100 else 2}f} GB/s")
    ratio = figures.get("ratio")
    cells.append(" " * 7 if ratio is None else f"{ratio:>6.{2 if ratio >= 0.1 else 3}f}x")
    return f"  {' '.join(cells)}  {name}"


def describe_change(row: Row) -> str:
    saved = row["baseline"]
    return (
        f"{_duration(row['us'])} against the baseline's {_duration(saved['us'])}: "
        f"{saved['change']:+.1%}, where {saved['allowed']:+.1%} is allowed"
    )


def describe(row: Row, variant_name: str) -> list[str]:
    lines = [_line(row, variant_name)]
    for peer in row["peers"]:
        if peer["status"] == "ok":
            lines.append(_line(peer, peer["name"]))
        else:
            lines.append(f"    {peer['name']} {_VERDICTS[peer['status']]}: {peer['note']}")
    if row.get("baseline"):
        mark = "REGRESSED: " if row["baseline"]["regressed"] else ""
        lines.append(f"    {mark}{describe_change(row)}")
    elif "baseline" in row:
        lines.append("    the baseline has no such timing")
    return lines
