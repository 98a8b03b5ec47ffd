"""Prints results as Markdown tables."""

import statistics
from collections.abc import Iterable, Sequence


def print_row(cells: Iterable[object]) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def print_head(title: str, columns: Sequence[str]) -> None:
    print(f"\n### {title}\n")
    print_row(columns)
    print("|---|" + "--:|" * len(columns[1:]))


def summary(ratios: Sequence[float]) -> str:
    mean, losses = statistics.geometric_mean(ratios), sum(round(each, 2) < 1 for each in ratios)
    extremes = f"lowest {min(ratios):.2f}, highest {max(ratios):.2f}"
    return f"Geometric mean {mean:.2f}, {extremes}; behind on {losses} of {len(ratios)}."


def print_summary(ratios: Sequence[float]) -> None:
    print(f"\n{summary(ratios)}", flush=True)


class RatioTable:
    """A table whose last column is the peer's time over ours."""

    def __init__(self, title: str, *columns: str) -> None:
        self._ratios: list[float] = []
        print_head(title, [*columns, "ratio"])

    def add(self, *cells: object, ratio: float) -> None:
        self._ratios.append(ratio)
        print_row([*cells, f"{ratio:.2f}"])

    def close(self) -> list[float]:
        """Prints the summary, and returns the ratios."""
        print_summary(self._ratios)
        return self._ratios
