"""Reads the report, the manifest and the records. One that is damaged is named and left out."""

import json
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from kernmill_runtime.expressions import Expression, parse
from kernmill_runtime.signature import Signature
from kernmill_runtime.tables import Tree

from ...errors import BuildError
from ...model.project import MANIFEST, REPORT, TUNED
from ...records.record import (
    DeviceResult,
    Record,
    flavor_text,
    is_record_name,
    parse_record,
    record_folder,
)
from ...util.files import entries

_DAMAGE = (AttributeError, KeyError, OverflowError, RecursionError, TypeError, ValueError)


class Identity(NamedTuple):
    id: str
    implementation: str
    target: str
    flavor: str
    hinted: bool
    tunables: Mapping[str, Any]

    @classmethod
    def from_json(cls, entry: Mapping[str, Any]) -> "Identity":
        names = str(entry["id"]), str(entry["implementation"]), str(entry["target"])
        return cls(*names, _flavor(entry), bool(entry["hinted"]), dict(entry["tunables"]))

    @classmethod
    def from_result(cls, result: DeviceResult) -> "Identity":
        names = result.variant, result.implementation, result.target
        return cls(*names, result.flavor, bool(result.hinted), result.tunables)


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
    flops: Expression | None
    variants: dict[str, ShippedVariant]
    dispatch: list[DispatchTable]


@dataclass
class PageInputs:
    has_report: bool = False
    built: list[ReportedVariant] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    stale: list[str] = field(default_factory=list)
    bundle: dict[str, BundledKernel] = field(default_factory=dict)
    records: dict[str, Record] = field(default_factory=dict)  # by path
    unreadable: list[str] = field(default_factory=list)


def _flavor(entry: Mapping[str, Any]) -> str:
    return flavor_text(entry["types"], entry.get("options") or {})


def _built(entry: Mapping[str, Any]) -> ReportedVariant:
    return ReportedVariant(
        str(entry["kernel"]),
        Identity.from_json(entry),
        str(entry["status"]),
        str(entry["evidence"]),
        [str(path) for path in entry["files"]],
        str(entry.get("reason") or ""),
        str(entry.get("note") or ""),
    )


def _shipped(entry: Mapping[str, Any]) -> ShippedVariant:
    binary = entry["binary"]
    return ShippedVariant(Identity.from_json(entry), str(binary["sha256"]), str(binary["evidence"]))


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
        parse(entry["flops"]) if entry.get("flops") else None,
        {each.identity.id: each for each in map(_shipped, entry["variants"])},
        [_dispatch(each) for each in entry.get("dispatch") or ()],
    )


def _read_report(inputs: PageInputs, path: str, content: bytes) -> None:
    report = json.loads(content)
    inputs.errors = [str(text) for text in report.get("errors", ())]
    inputs.stale = [str(text) for text in report.get("stale", ())]
    inputs.built = [_built(entry) for entry in report["variants"]]
    inputs.has_report = True


def _read_manifest(inputs: PageInputs, path: str, content: bytes) -> None:
    kernels = json.loads(content)["kernels"]
    inputs.bundle = {name: _bundled_kernel(entry) for name, entry in kernels.items()}


def _read_record(inputs: PageInputs, path: str, content: bytes) -> None:
    record = parse_record(path, content)
    record.kernel = path.split("/")[-2]  # the folder decides, as when a kernel was renamed
    inputs.records[path] = record


def read_inputs(root: str) -> PageInputs:
    readers: dict[str, Callable[[PageInputs, str, bytes], None]] = {
        REPORT: _read_report,
        MANIFEST: _read_manifest,
    }
    for folder in map(record_folder, entries(os.path.join(root, TUNED))):
        for name in filter(is_record_name, entries(os.path.join(root, folder))):
            readers[f"{folder}/{name}"] = _read_record
    inputs = PageInputs()
    for path, read in readers.items():
        try:
            with open(os.path.join(root, path), "rb") as file:
                read(inputs, path, file.read())
        except (FileNotFoundError, NotADirectoryError):
            pass
        except OSError as error:
            inputs.unreadable.append(f"{path}: {error.strerror}")
        except BuildError as error:
            inputs.unreadable.append(str(error))
        except _DAMAGE as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
            inputs.unreadable.append(f"{path} is damaged: {cause}")
    return inputs
