"""`kernmill misa`: builds a config, and lays out its kernels in a folder as MISA does."""

import argparse
import os
import shlex
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from ...builder.kernel import KernelBuild
from ...builder.variant import VariantBuild
from ...commands.help import argument_parser
from ...errors import BuildError
from ...util.files import entries, read_or_none, remove, write_atomically
from ...util.text import count
from ..generator.program import ConvProgram
from . import lists
from .flags import COMMANDS
from .opening import Reword, backend_of, open_convolutions, program_for, warn

DRIVER = "conv_driver.exe"  # a script, under the name that MISA's users type
_DRIVER_START = "#!/bin/sh\n# Written by kernmill misa."
_COLUMNS = {"vgprs": "VGPRs", "agprs": "AGPRs", "sgprs": "SGPRs", "shared": "LDS"}
_COLUMNS |= {"occupancy": "waves", "instructions_per_mfma": "/MFMA"}


def _parser() -> argparse.ArgumentParser:
    parser = argument_parser("misa")
    parser.add_argument("config", help="one of MISA's files, or YAML with backend: igemm")
    parser.add_argument("-d", "--dir", default="out", help="the output folder (default: out)")
    parser.add_argument("-s", "--split_kernel", action="store_true", help="files for each kernel")
    parser.add_argument(
        "-output", "--output", nargs="?", const="tunable_parameter_list.txt", metavar="FILE",
        help="also list the tunables as C rows, with their JSON beside that file",
    )  # fmt: skip
    parser.add_argument("--targets", help="build for these in place of the config's arch")
    parser.add_argument("--no-verify", action="store_true", help="only generate and assemble")
    return parser


def _figures(resources: Sequence[Mapping[str, Any]]) -> str:
    main = next(each for each in resources if "instructions_per_mfma" in each)
    return "".join(f"{main[key]:>7}" for key in _COLUMNS)


def _evidence(variant: VariantBuild) -> str:
    verified = variant.verify.output() if variant.verify.is_done else None
    return verified.verdict.evidence if verified else "compiled"


class _Export:
    def __init__(self, kernel: KernelBuild, options: argparse.Namespace) -> None:
        self._kernel, self._options = kernel, options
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

    def _show(self, variant: VariantBuild) -> None:
        if isinstance(program := program_for(variant), str):
            print(f"{'':42}  rejected  {variant.variant.name}: it {program}")
        elif variant in self._resources:
            state = "failed" if variant.failure else _evidence(variant)
            figures = _figures(self._resources[variant])
            print(f"{figures}  {state:8}  {variant.variant.name}", flush=True)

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

    def run(self, reword: Reword) -> None:
        variants = self._kernel.variants
        print("".join(f"{title:>7}" for title in _COLUMNS.values()) + "  evidence  variant")
        for variant in self._kernel.scheduler.map(self._build, variants):
            self._show(variant)
        failures = [reword(f"{v.variant.name}: {v.failure.message}") for v in variants if v.failure]
        if any(variant.failure and not variant.failure.is_skipped for variant in variants):
            raise BuildError("\n".join([*failures, f"nothing in {self._options.dir} was changed"]))
        for failure in failures:
            warn(failure)
        by_target: dict[str, list[VariantBuild]] = {}
        for each in variants:
            if not each.failure and isinstance(program_for(each), ConvProgram):
                by_target.setdefault(each.variant.target.name, []).append(each)
        for target, own in by_target.items():
            self._collect_files(target, own, len(by_target) == 1)
        for variant in variants:
            self._add_to_lists(variant)


def _write_if_changed(path: str, content: bytes) -> bool:
    """Leaves a file that is already right alone, so that `make` sees no change."""
    if read_or_none(path) == content:
        return False
    if os.path.isdir(path):
        raise BuildError(f"{path} is a folder, so it was not replaced")
    os.makedirs(folder := os.path.dirname(os.path.abspath(path)), exist_ok=True)
    write_atomically(path, content, folder)
    return True


def _driver_script(options: argparse.Namespace) -> bytes:
    chosen = ["--config", os.path.abspath(options.config)]
    chosen += ["--targets", options.targets] if options.targets else []
    command = shlex.join([sys.executable, "-P", "-m", "kernmill"])
    lines = (
        _DRIVER_START,
        'case "${1:---help}" in',
        "-h | --help) set -- conv --help ;;",
        f"{' | '.join(COMMANDS)}) ;;",
        f'*) echo "error: start with one of {", ".join(COMMANDS)}, not $1" >&2; exit 2 ;;',
        "esac",
        f'exec {command} "$@" {shlex.join(chosen)}\n',
    )
    return os.fsencode("\n".join(lines))


def _destinations(options: argparse.Namespace) -> list[str]:
    """The paths for the C rows and for their JSON, or none without -output."""
    if os.path.isdir(options.config):
        raise BuildError(f"{options.config} is a folder; name one config")
    if not options.dir or (os.path.exists(options.dir) and not os.path.isdir(options.dir)):
        raise BuildError(f"-d {options.dir!r} is no folder")
    if not options.output:
        return []
    stem, suffix = os.path.splitext(options.output)
    paths = [f"{stem}.txt" if suffix == ".json" else options.output, f"{stem}.json"]
    for path in paths:
        if os.path.isdir(path) or os.path.realpath(path) == os.path.realpath(options.config):
            raise BuildError(f"-output would replace {path}")
        if path.endswith((".config", ".s", ".hsaco", DRIVER)):
            raise BuildError(f"-output names a list of tunables, so it cannot be {path}")
    return paths


def _check_replaceable(files: Mapping[str, bytes], folder: str) -> None:
    """Raises BuildError if one of these would replace a file that an export did not write."""
    names = (name for name in entries(folder) if name.endswith(".json"))
    indexes = (read_or_none(f"{folder}/{name}") for name in names)
    listed = {f"{folder}/{name}" for index in indexes for name in lists.files_listed(index)}
    for path, content in files.items():
        if not (old := read_or_none(path)) or old == content or path in listed:
            continue
        is_list = lists.is_document(old) or lists.is_list_of_rows(old)
        if not is_list and not old.startswith(_DRIVER_START.encode()):
            raise BuildError(f"{path} was not written by kernmill misa, so nothing was written")


def export(arguments: Sequence[str]) -> int:
    options = _parser().parse_args(arguments)
    destinations = _destinations(options)
    with open_convolutions(options.config, options.targets) as ((kernel,), reword):
        (made := _Export(kernel, options)).run(reword)
        remarks = kernel.remarks(each.variant for each in kernel.variants)
    index, folder = f"{kernel.name}.json", options.dir
    listed = lists.document(kernel.name, list(made.files), made.entries)
    earlier = set(lists.files_listed(read_or_none(f"{folder}/{index}")))
    files = made.files | {DRIVER: _driver_script(options), index: listed}
    files = {f"{folder}/{name}": content for name, content in files.items()}
    extras = dict(zip(destinations, ("".join(made.rows).encode(), listed), strict=False))
    _check_replaceable(files | extras, folder)
    if made.files.keys() - earlier:  # so that the next run knows them if this one is killed
        names = sorted({*earlier, *made.files})
        _write_if_changed(f"{folder}/{index}", lists.document(kernel.name, names, []))
    for name in earlier.difference(made.files):
        if os.path.isfile(path := f"{folder}/{name}"):
            remove(path)
    written = sum(_write_if_changed(path, content) for path, content in files.items())
    os.chmod(f"{folder}/{DRIVER}", 0o755)
    for path, content in extras.items():
        _write_if_changed(path, content)
    for remark in dict.fromkeys(remarks.values()):
        print(f"note: {remark}")
    left_out = len(made.entries) - len(made.rows)
    others = f", and {left_out} left out" if left_out else ""
    exported = count(len(made.rows), "variant")
    print(f"{exported} in {folder}{others}; {count(written, 'file')} changed")
    return 0
