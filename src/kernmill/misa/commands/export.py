"""`kernmill misa`: builds a config, and lays out its kernels in a folder as MISA does.

A run with nothing to do ends at its stamp, so this module imports neither the generator nor NumPy.
"""

import argparse
import contextlib
import os
import sys
from collections.abc import Sequence

from ...commands.help import argument_parser
from ...errors import BuildError
from ...model.project import STATE
from ...util.files import digest_json, write_atomically
from . import DRIVER
from .export_report import ExportReport
from .opening import load_convolutions, open_build

_STAMP = f"{STATE}/misa-export"  # in the build's private folder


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


def export(arguments: Sequence[str]) -> int:
    options = _parser().parse_args(arguments)
    destinations = _destinations(options)
    with open_build(options.config, options.targets) as (build, reword):
        context = digest_json([build.stamp_context, vars(options), os.getcwd(), sys.executable])
        if stamped := build.stamps.check(_STAMP, context):
            report = ExportReport(*stamped)
            print(*report.table, sep="\n")
            report.print_summary(0)
            return 0
        from .export_files import ExportedFiles
        from .export_writing import write_export

        (kernel,) = load_convolutions(build, options.config)
        report = (made := ExportedFiles(kernel, options)).build(reword)
    tracker, remote = kernel.context.runner.tracker, build.services.remote
    report.print_summary(write_export(made, options, destinations, tracker))
    # As in a project, an upload that has not finished must be tried again.
    if made.is_final and tracker.inputs_unchanged and not (remote and remote.pending_uploads):
        stamp = build.stamps.make(context, tracker.watched, report)
        with contextlib.suppress(OSError):  # then the next run compares contents
            write_atomically(f"{build.root}/{_STAMP}", stamp, f"{build.root}/{STATE}")
    return 0
