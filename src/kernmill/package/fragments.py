"""One kernel's fragments of the manifest and of the report.

They are kept as text, so that a build need not parse the kernels that it did not touch.
"""

import json
import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from kernmill_runtime.manifest import format_entry

from ..model.artifact import Artifact
from ..model.spec import KernelSpec
from ..model.variants import Variant
from ..select.untuned_order import in_untuned_order
from .abbreviated import abbreviated
from .bundle import DIGEST_IN_NAME, FILE_KINDS


class Outcome(NamedTuple):
    variant: Variant
    status: str  # "ok", "failed" or "rejected"
    evidence: str
    files: Sequence[str]
    reason: str | None = None
    note: str | None = None
    artifact: Artifact | None = None
    lds_cycles: Mapping[str, Mapping[str, int]] | None = None
    unreached: Sequence[str] = ()  # "file:line" for the code that no case reached


def _lines(entries: Iterable[Any]) -> str:
    """Keys are sorted, since facts come back from the store in another order than they went in."""
    return ",\n".join(map(json.JSONEncoder(sort_keys=True).encode, entries))


def variants_document(kernel: KernelSpec, variants: Sequence[Variant]) -> bytes:
    listed = _lines(variant.identity() for variant in variants)
    return f'{{"format": 1, "kernel": "{kernel.name}", "variants": [\n{listed}\n]}}\n'.encode()


def report_fragment(outcomes: Sequence[Outcome]) -> bytes:
    rows = []
    for outcome in outcomes:
        row = {"kernel": outcome.variant.kernel.name, **outcome.variant.identity()}
        row |= {"status": outcome.status, "evidence": outcome.evidence, "files": outcome.files}
        remarks: dict[str, Any] = {"reason": outcome.reason, "note": outcome.note}
        remarks["waived"] = outcome.variant.implementation.backend_options.waived_checks
        remarks["resources"] = outcome.artifact and outcome.artifact.compiled.resources
        remarks["lds_cycles"] = outcome.lds_cycles
        remarks["unreached"] = outcome.unreached
        rows.append(row | {key: text for key, text in remarks.items() if text})
    return _lines(rows).encode()


def _manifest_entry(artifact: Artifact, evidence: str, order: int) -> dict[str, Any]:
    variant = artifact.variant

    def shipped(file: Mapping[str, str]) -> dict[str, str]:
        """Named by its content, so that a rebuild never changes a file that is open elsewhere."""
        ending = os.path.basename(file["path"]).partition(".")[2]
        name = f"{variant.id}.{file['sha256'][:DIGEST_IN_NAME]}.{ending}"
        return {**file, "path": f"{variant.kernel.name}/{name}"}

    binary = {"path": artifact.binary_path, "sha256": artifact.binary_digest, "evidence": evidence}
    launches = artifact.launches(*FILE_KINDS)
    for launch in launches:
        launch.update({kind: shipped(launch[kind]) for kind in FILE_KINDS if kind in launch})
    own = {"order": order, "binary": shipped(binary), "launches": launches}
    if waived := variant.implementation.backend_options.waived_checks:
        own["binary"] = shipped(binary) | {"waived": list(waived)}
    if artifact.call_spec.cuda:
        own["cuda"] = artifact.call_spec.cuda
    if captured := artifact.call_spec.captured:
        own["captured"] = {key: captured[key] for key in captured if key not in ("name", "parts")}
    # Tuning records hold a digest of the launch entry, so the source's own guards stay out of it.
    entry = artifact.launch_entry()
    own["guards"] = [*entry["guards"], *artifact.code.facts.guards]
    return variant.identity() | abbreviated(entry | own, variant)


def manifest_fragment(
    kernel: KernelSpec,
    outcomes: Sequence[Outcome],
    expanded: Sequence[Variant],
    shipped: Collection[str] | None,
    tables: Sequence[Mapping[str, Any]],
    origins: Sequence[Mapping[str, Any]],
) -> bytes:
    """Lists the variants in their untuned dispatch order. It is empty if none ships."""
    entries, parts, function = [], {}, ""
    orders = {variant: order for order, variant in enumerate(expanded)}
    for position, (variant, status, evidence, _, _, _, artifact, *_) in enumerate(outcomes):
        is_shipped = status == "ok" and (shipped is None or variant.id in shipped)
        if is_shipped and isinstance(artifact, Artifact):
            entries.append(_manifest_entry(artifact, evidence, orders.get(variant, position)))
            if captured := artifact.call_spec.captured:
                function, parts[captured["fingerprint"]] = captured["name"], captured["parts"]
    if not entries:
        return b""
    about: dict[str, Any] = {"flops": kernel.flops and kernel.flops.text}
    about["description"] = kernel.description
    if kernel.captured:
        _, module, _ = kernel.captured.function
        about["captured"] = {"entry": function, "module": module, "parts": parts}
    lists = {"dispatch": list(tables), "origins": list(origins)}
    whole = kernel.signature.to_json() | about | lists | {"variants": in_untuned_order(entries)}
    return format_entry(kernel.name, whole)
