"""One row for each variant that the report, the manifest or a record knows."""

import collections
import json
import re
from collections.abc import Sequence
from typing import Any

from ...model.project import kernel_folder
from ...records.record import DeviceResult
from .excerpts import Excerpts
from .inputs import Identity, PageInputs, ReportedVariant

Key = tuple[str, str]  # kernel and variant
Row = dict[str, Any]  # its values are hashable, so that `by_column` can share them

_NUMBER = re.compile(r"\d+(?:\.\d+)?(?:e[-+]?\d+)?|\b(?:nan|inf)\b")


def _row(kernel: str, identity: Identity | DeviceResult) -> Row:
    names = tuple(sorted(identity.tunables))
    values = (identity.tunables[name] for name in names)
    return {
        "kernel": kernel,
        "id": identity.variant,
        "implementation": identity.implementation,
        "target": identity.target,
        "flavor": identity.flavor,
        "hinted": bool(identity.hinted),
        "names": names,
        "values": tuple(each if isinstance(each, str) else json.dumps(each) for each in values),
        "status": "not built",
        "evidence": "",
        "ships": False,
        "cause": None,
        "reason": (),
        "note": (),
        "files": (),
        "logs": (),
        "faults": (),
    }


def _cause(built: ReportedVariant) -> tuple[str, str, str]:
    """A key that groups failures whose first lines differ only in their numbers."""
    headline = built.reason.partition("\n")[0][:200].replace(built.identity.variant, "")
    return built.kernel, built.status, _NUMBER.sub("0", headline)


def _add_outcome(row: Row, built: ReportedVariant, excerpts: Excerpts) -> None:
    variant = built.identity.variant
    folder = f"{kernel_folder(built.kernel)}/{variant}/"
    # `./` stands for the variant's folder, which makes most lists of files equal.
    files = {path: path.replace(folder, "./", 1) for path in built.files}
    logs = (path for path in files if path.endswith(".log"))
    row.update(
        status=built.status,
        evidence=built.evidence,
        reason=excerpts.reason(built.reason, variant),
        note=excerpts.reason(built.note, variant),
        files=tuple(files.values()),
        logs=tuple((files[path], excerpts.log(path, variant)) for path in logs),
    )


def _built_rows(all_built: Sequence[ReportedVariant], excerpts: Excerpts) -> dict[Key, Row]:
    rows: dict[Key, Row] = {}
    causes: dict[tuple[str, str, str], int] = {}
    repeats: collections.Counter[int | None] = collections.Counter()
    queue = []
    for built in all_built:
        row = rows[built.kernel, built.identity.variant] = _row(built.kernel, built.identity)
        if built.status != "ok":
            row["cause"] = causes.setdefault(_cause(built), len(causes))
        repeats[row["cause"]] += 1
        queue.append(((built.status == "ok", repeats[row["cause"]]), row, built))
    # The room for logs goes to one variant of each cause before any cause gets a second.
    for _, row, built in sorted(queue, key=lambda item: item[0]):
        _add_outcome(row, built, excerpts)
    return rows


def list_rows(inputs: PageInputs, excerpts: Excerpts) -> dict[Key, Row]:
    rows = _built_rows(inputs.built, excerpts)
    for kernel, bundled in inputs.bundle.items():
        for variant, shipped in bundled.variants.items():
            if (kernel, variant) not in rows:
                rows[kernel, variant] = _row(kernel, shipped.identity)
                rows[kernel, variant]["evidence"] = shipped.evidence
            rows[kernel, variant]["ships"] = True
    for record in inputs.records:
        for variant, result in sorted(record.results.items()):
            key = record.kernel, variant
            if key not in rows:
                rows[key] = _row(record.kernel, result)
            if result.failure:
                reason = excerpts.reason(str(result.failure), variant)
                rows[key]["faults"] += ((record.device.name, reason),)
    return rows


def by_column(rows: Sequence[Row]) -> dict[str, Any]:
    """Each field's distinct values, and for each row the index of its own among them."""
    columns = {}
    for name in rows[0] if rows else ():
        distinct: dict[Any, int] = {}
        picks = [distinct.setdefault(row[name], len(distinct)) for row in rows]
        columns[name] = {"values": list(distinct), "picks": picks}
    return {"count": len(rows), "columns": columns}
