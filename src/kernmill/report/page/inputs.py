"""Reads the report, the manifest and the records. One that is damaged is named and left out."""

import contextlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from kernmill_runtime.expressions import parse
from kernmill_runtime.signature import Signature
from kernmill_runtime.tables import Tree

from ...errors import BuildError
from ...model.project import MANIFEST, REPORT, TUNED
from ...records.record import Record, flavor_text, is_record_name, parse_record, record_folder
from ...util.files import entries

_DAMAGE = (AttributeError, KeyError, OverflowError, RecursionError, TypeError, ValueError)


class Identity(NamedTuple):
    """A record's DeviceResult has these fields too."""

    variant: str
    implementation: str
    target: str
    flavor: str
    hinted: bool
    tunables: Mapping[str, Any]


class ReportedVariant(NamedTuple):
    kernel: str
    identity: Identity
    status: str
    evidence: str
    files: list[str]
    reason: str
    note: str


class ShippedVariant(NamedTuple):
    identity: Identity
    sha256: str
    evidence: str


class DispatchTable(NamedTuple):
    device: str
    architecture: str
    flavor: str
    targets: list[str]
    tree: Tree


class BundledKernel(NamedTuple):
    signature: Signature
    flops: str | None
    variants: dict[str, ShippedVariant]
    dispatch: list[DispatchTable]


@dataclass
class PageInputs:
    has_report: bool = False
    built: list[ReportedVariant] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    stale: list[str] = field(default_factory=list)
    bundle: dict[str, BundledKernel] = field(default_factory=dict)
    records: list[Record] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)


def _flavor(entry: Mapping[str, Any]) -> str:
    return flavor_text(entry["types"], entry.get("options") or {})


def _identity(entry: Mapping[str, Any]) -> Identity:
    names = str(entry["id"]), str(entry["implementation"]), str(entry["target"])
    return Identity(*names, _flavor(entry), entry["hinted"], dict(entry["tunables"]))


def _built(entry: Mapping[str, Any]) -> ReportedVariant:
    return ReportedVariant(
        str(entry["kernel"]),
        _identity(entry),
        str(entry["status"]),
        str(entry["evidence"]),
        [str(path) for path in entry["files"]],
        str(entry.get("reason") or ""),
        str(entry.get("note") or ""),
    )


def _shipped(entry: Mapping[str, Any]) -> ShippedVariant:
    binary = entry["binary"]
    return ShippedVariant(_identity(entry), str(binary["sha256"]), str(binary["evidence"]))


def _checked_tree(node: Any) -> Tree:
    """Raises KeyError, TypeError or ValueError for a damaged one."""
    if isinstance(node, list):
        return [str(variant) for variant in node]
    if not abs(node["below"]) < 1e300:
        raise ValueError(f"{node['below']} is not a size")
    branches = {key: _checked_tree(node[key]) for key in ("then", "else")}
    return {"size": parse(node["size"]).text, "below": node["below"], **branches}


def _dispatch(entry: Mapping[str, Any]) -> DispatchTable:
    device = str(entry["device"]), str(entry["architecture"])
    targets = [str(target) for target in entry["targets"]]
    return DispatchTable(*device, _flavor(entry), targets, _checked_tree(entry["tree"]))


def _bundled_kernel(entry: Mapping[str, Any]) -> BundledKernel:
    return BundledKernel(
        Signature.from_json(entry),
        parse(entry["flops"]).text if entry.get("flops") else None,
        {each.identity.variant: each for each in map(_shipped, entry["variants"])},
        [_dispatch(each) for each in entry.get("dispatch") or () if "captured" not in entry],
    )


@contextlib.contextmanager
def _noting_damage(path: str, unreadable: list[str]) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, NotADirectoryError):
        pass
    except OSError as error:
        unreadable.append(f"{path}: {error.strerror}")
    except BuildError as error:
        unreadable.append(str(error))
    except _DAMAGE as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        unreadable.append(f"{path} is damaged: {cause}")


def read_inputs(root: Path) -> PageInputs:
    inputs = PageInputs()
    with _noting_damage(REPORT, inputs.unreadable):
        report = json.loads((root / REPORT).read_bytes())
        inputs.errors = [str(text) for text in report.get("errors", ())]
        inputs.stale = [str(text) for text in report.get("stale", ())]
        inputs.built = [_built(entry) for entry in report["variants"]]
        inputs.has_report = True
    with _noting_damage(MANIFEST, inputs.unreadable):
        kernels = json.loads((root / MANIFEST).read_bytes())["kernels"]
        inputs.bundle = {name: _bundled_kernel(entry) for name, entry in kernels.items()}
    for kernel in entries(f"{root}/{TUNED}"):
        for name in filter(is_record_name, entries(f"{root}/{record_folder(kernel)}")):
            with _noting_damage(path := f"{record_folder(kernel)}/{name}", inputs.unreadable):
                record = parse_record(path, (root / path).read_bytes())
                record.kernel = kernel  # the folder decides, as when a kernel was renamed
                inputs.records.append(record)
    return inputs
