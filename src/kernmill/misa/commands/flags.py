"""MIOpenDriver's command line for convolutions, with its defaults."""

import argparse
from collections.abc import Sequence
from typing import NamedTuple

from ...commands.help import argument_parser
from ...errors import BuildError
from ..generator.problems import ConvProblem
from ..generator.tunables import DIRECTIONS
from . import COMMANDS

# For each of MISA's layouts, the flags' words for the images and for the filters.
LAYOUT_FLAGS = {
    "nchw": ("NCHW", "NCHW"),
    "nhwc": ("NHWC", "NHWC"),
    "nchwc_kcyxc": ("NCHWC", "NCHWC"),
    "nchwc_cyxkc": ("NCHWC", "CHWNC"),
}

# Each flag's default and its least value.
_NUMBERS = {
    "-n --batchsize": (100, 1),
    "-c --in_channels": (3, 1),
    "-H --in_h": (32, 1),
    "-W --in_w": (32, 1),
    "-k --out_channels": (32, 1),
    "-y --fil_h": (3, 1),
    "-x --fil_w": (3, 1),
    "-p --pad_h": (0, 0),
    "-q --pad_w": (0, 0),
    "-u --conv_stride_h": (1, 1),
    "-v --conv_stride_w": (1, 1),
    "-l --dilation_h": (1, 1),
    "-j --dilation_w": (1, 1),
    "-g --group_count": (1, 1),
    "-i --iter": (10, 1),
}
# MIOpen's logs have these flags. Any other value would mean an operation that is not supported.
_FIXED = {
    "-m --mode": "conv",
    "-_ --spatial_dim": "2",
    "-z --pad_mode": "default",
    "-r --pad_val": "0",
    "-b --bias": "0",
    "-Z --tensor_vect": "0",
}
# These control MIOpen itself.
_IGNORED = ("-s --search", "-S --solution", "-w --wall", "-P --printconv")


class DriverOptions(NamedTuple):
    problem: ConvProblem
    precision: str
    layout: str
    directions: Sequence[str]
    needs_all: bool  # -F named the directions, so each must have a variant
    is_checked: bool
    iterations: int  # 0 if no times are wanted
    config: str | None
    targets: str | None
    vector_c: int | None  # None for any


def _parser(command: str) -> argparse.ArgumentParser:
    parser = argument_parser(command)
    add = parser.add_argument
    for names, (default, _) in _NUMBERS.items():
        add(*names.split(), type=int, default=default, metavar="N", help=f"default: {default}")
    directions = "1 fwd + 2 bwd + 4 wrw; 0 is all"
    add("-F", "--forw", type=int, choices=range(8), default=0, help=directions)
    add("-V", "--verify", type=int, choices=(0, 1), default=1, help="compare with NumPy")
    add("-t", "--time", type=int, choices=(0, 1), default=1, help="print times, from a GPU only")
    images, filters = (sorted(set(words)) for words in zip(*LAYOUT_FLAGS.values(), strict=True))
    layouts = {"-I --in_layout": images, "-f --fil_layout": filters, "-O --out_layout": images}
    for names, words in layouts.items():
        add(*names.split(), type=str.upper, choices=words, help="default: as the others, or NCHW")
    for names, value in _FIXED.items():
        add(*names.split(), choices=[value], help=argparse.SUPPRESS)
    for names in _IGNORED:
        add(*names.split(), type=int, help=argparse.SUPPRESS)
    add("--config", metavar="FILE", help="use this config's variants, and not the project's")
    add("--targets", help="use the variants for these targets, such as gfx942")
    return parser


def layout_flags(layout: str) -> str:
    images, filters = LAYOUT_FLAGS[layout]
    return f"--in_layout {images} --fil_layout {filters} --out_layout {images}"


def size_flags(problem: ConvProblem) -> dict[str, int]:
    """The flags that give this problem, in the order of MISA's logs."""
    names = {"n": "batch", "c": "c", "H": "h", "W": "w", "k": "k", "y": "r", "x": "s"}
    names |= {"p": "padding", "q": "padding_x", "u": "stride", "v": "stride_x"}
    names |= {"l": "dilation", "j": "dilation_x", "g": "groups"}
    return {f"-{flag}": problem.sizes[name] for flag, name in names.items()}


def _problem(given: argparse.Namespace) -> ConvProblem:
    for names, (_, least) in _NUMBERS.items():
        if not least <= (value := getattr(given, names.partition("--")[2])) < 2**31:
            raise BuildError(f"{names.split()[0]} takes {least} to 2**31 - 1, not {value}")
    groups = given.group_count
    for flag, channels in (("-c", given.in_channels), ("-k", given.out_channels)):
        if channels % groups:
            raise BuildError(f"{flag} {channels} cannot be shared among -g {groups} groups")
    problem = ConvProblem(
        *(given.batchsize, given.in_h, given.in_w, given.in_channels // groups, given.out_channels),
        *(given.fil_h, given.fil_w, given.conv_stride_h, given.conv_stride_w),
        *(given.pad_h, given.pad_w, given.dilation_h, given.dilation_w, groups),
    )
    if min(problem.sizes["ho"], problem.sizes["wo"]) < 1:
        raise BuildError("the filter, with its dilation, is larger than the padded image")
    return problem


def _layout(command: str, given: argparse.Namespace) -> str:
    """The first layout that agrees with the command and with all flags that are given."""
    flags = given.in_layout, given.fil_layout, given.out_layout
    fitting = [
        layout
        for layout, (images, filters) in LAYOUT_FLAGS.items()
        if all(f in (None, word) for f, word in zip(flags, (images, filters, images), strict=True))
    ]
    if not fitting:
        raise BuildError(
            "the three tensors must have one layout: NCHW, NHWC, or NCHWC with filters in NCHWC "
            "or CHWNC"
        )
    precision, vector_c = COMMANDS[command]
    if vector_c or precision == "int4":
        fitting = [layout for layout in fitting if layout.startswith("nchwc")]
    if not fitting:
        raise BuildError(f"{command} is only for --in_layout NCHWC")
    return fitting[0]


def parse_driver_options(command: str, arguments: Sequence[str]) -> DriverOptions:
    given = _parser(command).parse_args(arguments)
    precision, vector_c = COMMANDS[command]
    directions = [name for bit, name in enumerate(DIRECTIONS) if (given.forw or 7) >> bit & 1]
    return DriverOptions(
        problem=_problem(given),
        precision=precision,
        layout=_layout(command, given),
        directions=directions,
        needs_all=bool(given.forw),
        is_checked=bool(given.verify),
        iterations=given.iter if given.time else 0,
        config=given.config,
        targets=given.targets,
        vector_c=vector_c,
    )
