"""Builds the variants of an export, and gathers the contents of its files."""

import argparse
from collections.abc import Mapping, Sequence
from typing import Any

from ...builder.kernel import KernelBuild
from ...builder.variant import VariantBuild
from ...errors import BuildError
from ...util.files import read_or_none
from ...util.text import count
from ..generator.program import ConvProgram
from . import lists
from .export_report import ExportReport
from .opening import Reword
from .programs import backend_of, program_for

_COLUMNS = {"vgprs": "VGPRs", "agprs": "AGPRs", "sgprs": "SGPRs", "shared": "LDS"}
_COLUMNS |= {"occupancy": "waves", "instructions_per_mfma": "/MFMA"}


def _figures(resources: Sequence[Mapping[str, Any]]) -> str:
    main = next(each for each in resources if "instructions_per_mfma" in each)
    return "".join(f"{main[key]:>7}" for key in _COLUMNS)


def _evidence(variant: VariantBuild) -> str:
    verified = variant.verify.output() if variant.verify.is_done else None
    return verified.verdict.evidence if verified else "compiled"


class ExportedFiles:
    def __init__(self, kernel: KernelBuild, options: argparse.Namespace) -> None:
        self._kernel, self._options = kernel, options
        self.name = kernel.name
        self._table: list[str] = []
        self.files: dict[str, bytes] = {}
        self.entries: list[dict[str, Any]] = []
        self.rows: list[str] = []
        self._file_stems: dict[VariantBuild, str] = {}
        self._resources: dict[VariantBuild, Sequence[Mapping[str, Any]]] = {}

    def _build(self, variant: VariantBuild) -> VariantBuild:
        is_accepted = isinstance(program_for(variant), ConvProgram)
        if is_accepted and (self._options.split_kernel or not self._options.no_verify):
            (variant.compile if self._options.no_verify else variant.verify).update()
            variant.raise_project_fault()
            if variant.artifact:
                self._resources[variant] = variant.artifact.compiled.resources
        return variant

    def _print(self, line: str) -> None:
        print(line, flush=True)
        self._table.append(line)

    def _show(self, variant: VariantBuild) -> None:
        if isinstance(program := program_for(variant), str):
            self._print(f"{'':42}  rejected  {variant.variant.name}: it {program}")
        elif variant in self._resources:
            state = "failed" if variant.failure else _evidence(variant)
            figures = _figures(self._resources[variant])
            self._print(f"{figures}  {state:8}  {variant.variant.name}")

    def _collect_files(
        self, target: str, variants: Sequence[VariantBuild], is_only_target: bool
    ) -> None:
        backend, full_path = backend_of(variants[0]), self._kernel.context.outputs.full
        target_suffix = "" if is_only_target else f"_{target}"
        if self._options.split_kernel:
            for variant in variants:
                stem = backend.accepted_program(variant.variant).tiling.symbol + target_suffix
                self._file_stems[variant] = stem
                for suffix, step in ((".s", variant.render), (".hsaco", variant.compile)):
                    self.files[stem + suffix] = read_or_none(full_path(step.products[0])) or b""
            return
        stem = self._kernel.name + target_suffix
        binaries = (full_path(v.compile.products[0]) for v in variants if v.verify.is_done)
        verified = (read_or_none(path) or b"" for path in binaries)
        whole = backend.combine([each.variant for each in variants], verified)
        self.files |= {f"{stem}.s": whole.source, f"{stem}.hsaco": whole.code_object}
        self._file_stems |= dict.fromkeys(variants, stem)
        for variant, resources in zip(variants, whole.resources, strict=True):
            if variant not in self._resources:
                self._resources[variant] = resources
                self._show(variant)

    def _add_to_lists(self, variant: VariantBuild) -> None:
        own, program = variant.variant, program_for(variant)
        entry = {"id": own.id, "target": own.target.name, "tunables": own.tunables}
        if isinstance(program, str) or variant.failure:
            reason = variant.failure.message if variant.failure else program
            status = "failed" if variant.failure else "rejected"
            self.entries.append(entry | {"status": status, "reason": reason})
            return
        entry |= {"status": "ok", "evidence": _evidence(variant)}
        entry |= {"code_object": f"{self._file_stems[variant]}.hsaco", "guards": program.guards}
        entry |= {"alignments": program.alignments, "types": own.types}
        launches = lists.launches_of(program, self._resources[variant])
        self.entries.append(entry | {"launches": launches})
        self.rows.append(lists.c_row(own.tunables, program))

    @property
    def is_final(self) -> bool:
        """Whether another export with the same inputs would only skip the same variants."""
        return all(each.failure.is_final for each in self._kernel.variants if each.failure)

    def build(self, reword: Reword) -> ExportReport:
        """Fills `files`, `entries` and `rows`, and prints the table of variants as it goes."""
        variants, unchanged = self._kernel.variants, f"nothing in {self._options.dir} was changed"
        self._print("".join(f"{title:>7}" for title in _COLUMNS.values()) + "  evidence  variant")
        for variant in self._kernel.scheduler.map(self._build, variants):
            self._show(variant)
        failures = [reword(f"{v.variant.name}: {v.failure.message}") for v in variants if v.failure]
        if any(variant.failure and not variant.failure.is_skipped for variant in variants):
            raise BuildError("\n".join([*failures, unchanged]))
        by_target: dict[str, list[VariantBuild]] = {}
        for each in variants:
            if not each.failure and isinstance(program_for(each), ConvProgram):
                by_target.setdefault(each.variant.target.name, []).append(each)
        if variants and not by_target:
            cause = f"every variant of {self._options.config} is rejected or has failed"
            raise BuildError("\n".join([*failures, f"{cause}, so {unchanged}"]))
        for target, own in by_target.items():
            self._collect_files(target, own, len(by_target) == 1)
        for variant in variants:
            self._add_to_lists(variant)
        notes = self._kernel.remarks(each.variant for each in variants).values()
        summary = f"{count(len(self.rows), 'variant')} in {self._options.dir}"
        if left_out := len(self.entries) - len(self.rows):
            summary += f", and {left_out} left out"
        return ExportReport(self._table, failures, list(dict.fromkeys(notes)), summary)
