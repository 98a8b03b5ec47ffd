"""Writes the message for a wrong result: where the wrong elements lie, and a likely cause."""

from collections.abc import Mapping, Sequence

import numpy as np

from .compare import ResultComparer
from .data import Array

_MAX_EXAMINED = 1 << 22


def _span_on_axis(marked: Array, noun: str, size: str, tiles: Mapping[str, int]) -> str | None:
    """`marked` says for each position on the axis whether anything is wrong there."""
    length, first = marked.size, int(np.argmax(marked))
    last = length - 1 - int(np.argmax(marked[::-1]))
    if marked.all():
        return None
    if first == last:
        which = "the last" if last == length - 1 else "the first" if first == 0 else None
        return f"{which} {noun}" if which else f"{noun} {first} of {size}={length}"
    span = f"{noun}s {first} to {last} of {size}={length}"
    by_size = sorted(tiles.items(), key=lambda tile: tile[1])
    for name, tile in by_size:
        if 0 < (length - 1) // tile * tile <= first:
            return f"{span}, the last tile for {name}={tile}"
    for name, tile in by_size:
        if first == tile and last == length - 1:
            return f"{span}, all past the first tile for {name}={tile}"
    return span


def locate(wrong: Array, sizes: Sequence[str], tiles: Mapping[str, int]) -> str:
    nouns = ["element"] if wrong.ndim == 1 else [*["slice"] * (wrong.ndim - 2), "row", "column"]
    places = []
    for axis in range(wrong.ndim):
        marked = wrong.any(axis=tuple(other for other in range(wrong.ndim) if other != axis))
        places.append(_span_on_axis(np.asarray(marked), nouns[axis], sizes[axis], tiles))
    return " and ".join(f"in {place}" for place in places if place) or "all over"


def describe(comparer: ResultComparer, got: Array, wrong: Array, poison: Array, where: str) -> str:
    name = comparer.name
    flat, wanted = got.reshape(-1), comparer.wanted.reshape(-1)
    first = int(np.argmax(wrong))
    examined = first + np.flatnonzero(wrong.reshape(-1)[first : first + _MAX_EXAMINED])
    with np.errstate(all="ignore"):
        distances = np.abs(flat[examined].astype(np.float64) - wanted[examined])
    worst = int(examined[np.argmax(np.nan_to_num(distances, nan=np.inf))])

    def line(index: int) -> str:
        position = [int(axis) for axis in np.unravel_index(index, got.shape)]
        if got.dtype.kind in "iub":
            value = flat.view(np.uint8)[index] if got.dtype.kind == "b" else flat[index]
            return f"{name}{position}: got {value}, wanted {wanted[index]}"
        allowed = float(comparer.allowance[index : index + 1][0])
        values = f"got {float(flat[index]):.9g}, wanted {wanted[index]:.9g}"
        return f"{name}{position}: {values} within {allowed:.2g}"

    summary = f"{np.count_nonzero(wrong):,} of {got.size:,} elements of {name} are wrong, {where}"
    lines = [summary, f"first: {line(first)}", f"worst: {line(worst)}"]
    if flat[first : first + 1].tobytes() == poison.tobytes():
        lines.append("the first was never written, or was computed from memory outside a tensor")
    elif wanted.dtype.kind in "iu" and wanted.itemsize < got.itemsize:
        lines.append(f"the reference computed in {wanted.dtype}, where it may have overflowed")
    elif not np.isfinite(distances[0]):
        lines.append("if the inputs are outside the kernel's domain, limit them under `data`")
    elif got.dtype.kind not in "iub" and distances.max() < 1e-2 * np.abs(wanted[examined]).max():
        lines.append("if the kernel is meant to be this inexact, give the config a `tolerance`")
    return "\n".join(lines)
