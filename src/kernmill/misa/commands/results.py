"""The driver's results in MISA's formats: its lines, and the rows of bench_model.csv."""

from collections.abc import Sequence
from typing import NamedTuple

from kernmill_runtime.expressions import parse

from ..config.signature import FLOPS
from ..generator.problems import ConvProblem
from ..generator.tunables import DIRECTIONS
from .driver_worker import GpuTime
from .flags import DriverOptions, layout_flags, size_flags

CSV_FILE = "bench_model.csv"
# The multiply-adds per clock of one of HIP's multiprocessors, at its peak.
_PEAKS = {
    "gfx906": {"fp32": 64, "fp16": 128, "int8": 256, "int4": 512},
    "gfx908": {"fp32": 128, "fp16": 512, "bf16": 256, "int8": 512, "int4": 512},
    "gfx90a": {"fp32": 128, "fp16": 512, "bf16": 512, "int8": 512, "int4": 512},
    "gfx942": {"fp32": 128, "fp16": 1024, "bf16": 1024, "int8": 2048, "int4": 512},
    "gfx1030": {"fp32": 128, "fp16": 256, "int8": 512, "int4": 1024},
}


class Speed(NamedTuple):
    milliseconds: float
    tflops: float
    percent: float  # of the GPU's peak

    def __str__(self) -> str:
        return f"cost:{self.milliseconds:.3f}ms, tflops:{self.tflops:.3f}({self.percent:.2f}%)"


class DriverResult(NamedTuple):
    number: int  # among the kernels of its direction
    symbol: str
    failure: str | None = None
    speed: Speed | None = None


def flops_of(problem: ConvProblem) -> int:
    return parse(FLOPS).integer(problem.sizes)


def speed_of(time: GpuTime, options: DriverOptions, target: str, clock_mhz: int | None) -> Speed:
    rate = flops_of(options.problem) / time.seconds
    per_clock = 2 * _PEAKS[target][options.precision] * time.multiprocessors
    peak = per_clock * 1e6 * (clock_mhz or time.clock_mhz)
    return Speed(1e3 * time.seconds, rate / 1e12, 100 * rate / peak)


def kernel_line(direction: str, number: int, symbol: str, fields: Sequence[str]) -> str:
    return ", ".join([f"[{direction}:{number:2}] {symbol}", *fields])


def fastest_of(results: Sequence[DriverResult]) -> DriverResult | None:
    """A kernel that failed has no speed, so it never wins."""
    timed = (result for result in results if result.speed)
    return min(timed, key=lambda result: result.speed or (), default=None)


def fastest_line(results: Sequence[DriverResult]) -> str:
    if fastest := fastest_of(results):
        return f"  fastest: [{fastest.number}]{fastest.symbol}, {fastest.speed}"
    has_passed = any(not result.failure for result in results)
    return f"  fastest: {'no kernel was timed' if has_passed else 'no suitable kernel'}"


def sizes_line(problem: ConvProblem) -> str:
    names = {"n": "batch", "c": "c", "h": "h", "w": "w", "k": "k", "y": "r", "x": "s"}
    names |= {"sy": "stride", "sx": "stride_x", "dy": "dilation", "dx": "dilation_x"}
    names |= {"py": "padding", "px": "padding_x", "ho": "ho", "wo": "wo", "group": "groups"}
    return ", ".join(f"{label}:{problem.sizes[name]}" for label, name in names.items())


def csv_row(
    command: str, options: DriverOptions, direction: str, results: Sequence[DriverResult]
) -> str:
    """The four columns of the fastest kernel are empty if none was timed."""
    flags, best = size_flags(options.problem), ["", "", "", ""]
    if (fastest := fastest_of(results)) and fastest.speed:
        milliseconds, tflops, percent = fastest.speed
        best = [f"{milliseconds:.3f}", f"{tflops:.3f}", f"{percent:.2f}%", fastest.symbol]
    words = [command, *(f"{flag} {value}" for flag, value in flags.items())]
    words += [layout_flags(options.layout), f"-F {1 << DIRECTIONS.index(direction)} -t 1"]
    gflop = f"{flops_of(options.problem) / 1e9:.2f}"
    return ",".join([*map(str, flags.values()), gflop, *best, " ".join(words)]) + "\n"
