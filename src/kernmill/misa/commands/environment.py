"""The `IGEMM_*` variables that MISA's scripts set for its driver. None is ignored in silence."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from ...errors import BuildError

HSACO, CONFIG_FILE, ONLY_KERNEL = "IGEMM_HSACO", "IGEMM_CONFIG_FILE", "IGEMM_RUN_ONLY_KERNEL"
_CSV, _LOG_FASTEST, _CLOCK = "IGEMM_BENCH_CSV", "IGEMM_LOG_FASTEST_CONFIG", "IGEMM_SCLK_MHZ"
_BLOCK_LIMITS = {f"IGEMM_MAX_{axis.upper()}PB": f"gemm_{axis}_per_block" for axis in "mnk"}
_HONOURED = (HSACO, CONFIG_FILE, ONLY_KERNEL, *_BLOCK_LIMITS, _CSV, _LOG_FASTEST, _CLOCK)
_SPLITS = "the number of parts of a split gemm_k follows from the problem"
# What this driver does in place of each of MISA's other variables.
_REFUSED = {
    "IGEMM_GPU_NAIVE_CONV_HSACO": "NumPy computes the reference",
    "IGEMM_TENSOR_CAST_HSACO": "the kernels that cast are in the variants' own code object",
    "IGEMM_REPEAT": "-i sets the number of timed runs",
    "IGEMM_WARMUP": "the timer does its own warm-up",
    "IGEMM_SLEEP_MS": "the driver never pauses; add `sleep` to the script",
    "IGEMM_ASSERT_WHEN_INVALID": "a wrong result always gives exit status 1",
    "IGEMM_RAND_INT": "the inputs are whole numbers only for int8 and int4",
    "IGEMM_SKIP_CPU_CONV": "-V 0 skips the reference",
    "IGEMM_MODE": "no heuristic picks a kernel, and all that apply are run",
    "IGEMM_SILENT_NA_L0": "kernels of other directions and layouts are never listed",
    "IGEMM_VERBOSE": "KERNMILL_DEBUG=1 prints each launch",
    "IGEMM_DUMP_GMAP": "the emulator checks every access, and writes no map of them",
    "IGEMM_GKS_ITERATIVE": _SPLITS,
    "IGEMM_MAX_GKS": _SPLITS,
}


class DriverEnvironment(NamedTuple):
    hsaco: str | None  # a code object, or the folder of an export
    config: str | None
    only_kernel: str | None
    block_limits: Mapping[str, int]  # the largest value of each of these tunables
    writes_csv: bool
    logs_fastest: bool
    clock_mhz: int | None  # None for the GPU's own peak clock


def _refusal(name: str) -> str:
    return _REFUSED.get(name) or f"the driver takes only {', '.join(_HONOURED)}"


def read_environment(variables: Mapping[str, str]) -> DriverEnvironment:
    """An empty variable counts as unset. Raises BuildError for those that are not honoured."""
    given = {name: text for name, text in variables.items() if name.startswith("IGEMM_") and text}
    if refused := sorted(given.keys() - set(_HONOURED)):
        lines = (f"{name} is not supported: {_refusal(name)}" for name in refused)
        raise BuildError("\n".join([*lines, f"to go on without: unset {' '.join(refused)}"]))

    def number(name: str, default: int, least: int) -> int:
        if name not in given:
            return default
        if not re.fullmatch(r"-?[0-9]{1,9}", given[name].strip()) or int(given[name]) < least:
            raise BuildError(f"{name} is a whole number of at least {least}, not {given[name]!r}")
        return int(given[name])

    limits = {key: number(name, -1, -1) for name, key in _BLOCK_LIMITS.items()}
    return DriverEnvironment(
        hsaco=given.get(HSACO),
        config=given.get(CONFIG_FILE),
        only_kernel=None if given.get(ONLY_KERNEL) == "off" else given.get(ONLY_KERNEL),
        block_limits={key: limit for key, limit in limits.items() if limit != -1},
        writes_csv=bool(number(_CSV, 0, 0)),
        logs_fastest=bool(number(_LOG_FASTEST, 0, 0)),
        clock_mhz=number(_CLOCK, 0, 1) or None,
    )
