"""MISA's command line on kernmill's build, as entry points in `kernmill.commands`.

`kernmill --help` imports this module, so each command imports its code only when it runs.
"""

from collections.abc import Sequence
from types import SimpleNamespace

from ...commands.help import PluginCommand, Topic

DRIVER = "conv_driver.exe"  # a script, under the name that MISA's users type
# The driver's command for each precision, and the values of vector_c that may follow it after x.
_DRIVER_COMMANDS = {
    "fp32": ("conv", ()),
    "fp16": ("convfp16", (4, 8)),
    "bf16": ("convbfp16", ()),
    "int8": ("convint8", (4, 8, 16)),
    "int4": ("convint4", (8, 16, 32)),
}
# Each command's precision and vector_c. With None, it runs the variants of every vector_c.
COMMANDS = {
    f"{name}x{vector_c}" if vector_c else name: (precision, vector_c)
    for precision, (name, vectors) in _DRIVER_COMMANDS.items()
    for vector_c in (None, *vectors)
}


def _export(name: str, arguments: Sequence[str]) -> int:
    from .export import export

    return export(arguments)


def _run_driver(name: str, arguments: Sequence[str]) -> int:
    from .driver import run_driver

    return run_driver(name, arguments)


def _driver_command(command: str) -> PluginCommand:
    precision, vector_c = COMMANDS[command]
    summary = f"check the generated {precision} convolutions, with MIOpenDriver's flags"
    if vector_c:
        summary = f"the same as {command.partition('x')[0]}, for NCHWc with vector_c = {vector_c}"
    layout = "NCHWC" if vector_c or precision == "int4" else "NHWC"
    example = f"{command} -n 2 -c 64 -H 14 -W 14 -k 64 -F 1 --in_layout {layout}"
    return PluginCommand(Topic(" [FLAG...]", summary, example), _run_driver)


MISA = PluginCommand(
    Topic(
        " FILE",
        "build one of MISA's configs, and lay out its kernels as MISA does",
        "misa igemm_fwd.config -d out -output",
    ),
    _export,
)
DRIVERS = SimpleNamespace(**{command: _driver_command(command) for command in COMMANDS})
