"""MISA's command line on kernmill's build, as entry points in `kernmill.commands`.

`kernmill --help` imports this module, so each command imports its code only when it runs.
"""

from collections.abc import Sequence

from ...commands.help import PluginCommand, Topic


def _export(name: str, arguments: Sequence[str]) -> int:
    from .export import export

    return export(arguments)


def _run_driver(name: str, arguments: Sequence[str]) -> int:
    from .driver import run_driver

    return run_driver(name, arguments)


def _driver_command(name: str, dtype: str) -> PluginCommand:
    summary = f"check the generated {dtype} convolutions, with MIOpenDriver's flags"
    example = f"{name} -n 2 -c 64 -H 14 -W 14 -k 64 -F 1 --in_layout NHWC"
    return PluginCommand(Topic(" [FLAG...]", summary, example), _run_driver)


MISA = PluginCommand(
    Topic(
        " FILE",
        "build one of MISA's configs, and lay out its kernels as MISA does",
        "misa igemm_fwd.config -d out -output",
    ),
    _export,
)
CONV = _driver_command("conv", "fp32")
CONV_FP16 = _driver_command("convfp16", "fp16")
CONV_BF16 = _driver_command("convbfp16", "bf16")
CONV_INT8 = _driver_command("convint8", "int8")
