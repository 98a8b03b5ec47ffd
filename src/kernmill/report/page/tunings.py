"""The page's tunings. A tuning holds the timings of one flavor of a kernel on one device."""

from collections.abc import Iterator, Mapping
from typing import Any

from kernmill_runtime.tables import sizes_read

from ...records.record import DeviceModel, DeviceResult, Record, shape_order
from .inputs import BundledKernel, DispatchTable, PageInputs
from .rows import Key
from .workload import Workload, evaluate, finite

Tuning = dict[str, Any]
REFUSED = 0  # in place of a time, where the variant's guards turn the shape away


def _entry(
    result: DeviceResult, row: int, bundled: BundledKernel | None, shapes: Mapping[str, int]
) -> list[Any]:
    """The variant's row, whether it is stale, and then each shape's index and its time."""
    shipped = bundled.variants.get(result.variant) if bundled else None
    is_stale = bool(result.outdated) or (shipped is not None and shipped.sha256 != result.sha256)
    entry: list[Any] = [row, int(is_stale)]
    for index, time in sorted((shapes[shape], time) for shape, time in result.us.items()):
        entry += index, float(f"{time:.4g}") if time else REFUSED
    return entry


def _shape(record: Record, flavor: str, shape: str, workload: Workload) -> dict[str, Any]:
    scope, winner = workload.scope(shape), record.winners.get((flavor, shape))
    return {
        "text": workload.spell(shape),
        "flops": evaluate(workload.flops, scope),
        "bytes": workload.bytes(scope),
        "winnerId": winner and winner.winner,
        "noise": winner and finite(winner.noise),
        "budget": winner and finite(winner.budget),
    }


def _tree(dispatch: DispatchTable, shapes: list[str], workload: Workload) -> dict[str, Any]:
    sizes = list(dict.fromkeys(sizes_read(dispatch.tree)))
    points = [[evaluate(size, scope) for size in sizes] for scope in map(workload.scope, shapes)]
    return {"targets": dispatch.targets, "root": dispatch.tree, "sizes": sizes, "points": points}


def _best_rate(results: list[DeviceResult], shapes: Mapping[str, Mapping[str, Any]]) -> float:
    """The highest rate of any variant at any shape, in FLOP/s."""
    flops = {text: shape["flops"] or 0 for text, shape in shapes.items()}
    rates = (flops[shape] / time for each in results for shape, time in each.us.items() if time)
    return finite(max(rates, default=0) * 1e6) or 0


def _tunings_of(
    record: Record, bundled: BundledKernel | None, rows: Mapping[Key, int]
) -> Iterator[Tuning]:
    device = record.device.name, str(record.device.architecture)
    dispatch = [each for each in (bundled.dispatch if bundled else ()) if each[:2] == device]
    by_flavor: dict[str, list[DeviceResult]] = {each.flavor: [] for each in dispatch}
    for _, result in sorted(record.results.items()):
        if result.us and not result.failure:
            by_flavor.setdefault(result.flavor, []).append(result)
    for flavor, results in sorted(by_flavor.items()):
        workload = Workload(bundled, flavor)
        texts = sorted({shape for result in results for shape in result.us}, key=shape_order)
        indices = {text: index for index, text in enumerate(texts)}
        shapes = {text: _shape(record, flavor, text, workload) for text in texts}
        yield {
            "kernel": record.kernel,
            "device": device[0],
            "architecture": device[1],
            "flavor": flavor,
            "dtypes": workload.dtypes,
            "inBundle": bundled is not None,
            "hasFlops": bool(workload.flops),
            "copyRate": max(finite(record.device.copy_rate * 1e9) or 0, 0),
            "bestRate": _best_rate(results, shapes),
            "shapes": list(shapes.values()),
            "entries": [
                _entry(result, rows[record.kernel, result.variant], bundled, indices)
                for result in results
            ],
            "trees": [_tree(each, texts, workload) for each in dispatch if each.flavor == flavor],
        }


def _with_unrecorded_devices(inputs: PageInputs) -> list[Record]:
    """The bundle's trees are worth seeing also where their record is gone or damaged."""
    records = list(inputs.records)
    known = {(each.kernel, each.device.name, str(each.device.architecture)) for each in records}
    for kernel, bundled in inputs.bundle.items():
        for device in dict.fromkeys((each.device, each.architecture) for each in bundled.dispatch):
            if (kernel, *device) not in known:
                records.append(Record(kernel, DeviceModel(*device)))
    return records


def list_tunings(inputs: PageInputs, rows: Mapping[Key, int]) -> list[Tuning]:
    tunings: list[Tuning] = []
    for record in _with_unrecorded_devices(inputs):
        tunings += _tunings_of(record, inputs.bundle.get(record.kernel), rows)
    # No peak rate is known, so the roof is the best that any kernel reached with those dtypes.
    roofs: dict[Any, dict[str, Any]] = {}
    for tuning in sorted(tunings, key=lambda each: -each["bestRate"]):
        key = tuning["device"], tuning["architecture"], tuning["dtypes"]
        own = {"rate": tuning["bestRate"], "kernel": tuning["kernel"]}
        tuning["roof"] = roofs.setdefault(key, own)
    return tunings
