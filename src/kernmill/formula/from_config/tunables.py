"""The tunables of generated code: the scheduler's proposals, overridden by the config."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from ...config.document import YamlNode
from ...config.keys import FORMULA_TUNABLES
from ...errors import suggestion
from ...model.spec import Implementation, KernelSpec, Value
from ..lowering.schedules import SWITCHES, Scheduler
from ..lowering.tilings import Proposal

_MAX_LANES = 1 << 16
_TILE_TUNABLES = frozenset(["BM", "BN", "WIDTH", "DEPTH", "ROWS", "COLUMNS", "HOLD", "num_warps"])
_C_STACK_LIMITS = {"BM": 64, "BN": 256, "LANES": 1024, "ROWS": 1024, "WIDTH": 8192}
_TRITON_OPTIONS = ("num_warps", "num_stages", "maxnreg", "waves_per_eu", "enable_fp_fusion")


def _check(backend: str, name: str, values: Sequence[Value], node: YamlNode) -> None:
    if backend == "triton" and name in _TRITON_OPTIONS:
        return
    if name not in FORMULA_TUNABLES[backend]:
        hint = suggestion(name, FORMULA_TUNABLES[backend])
        raise node.error(f"a formula has no tunable {name} in {backend}{hint}")
    most = _MAX_LANES if backend == "triton" else _C_STACK_LIMITS.get(name, _MAX_LANES)
    allowed: Sequence[int] = range(1, most + 1)
    wanted = f"a whole number from 1 to {most:,}"
    if name in SWITCHES:
        allowed, wanted = SWITCHES[name], " or ".join(map(str, SWITCHES[name]))
    elif name != "CHUNK" and (backend == "triton" or name == "LANES"):
        allowed = [1 << n for n in range(most.bit_length())]
        wanted = f"a power of two up to {most:,}"
    if wrong := [value for value in values if type(value) is not int or value not in allowed]:
        raise node.error(f"{name} is {wanted}, not {wrong[0]}")


def check_tunables(spec: KernelSpec, declared: Implementation, node: YamlNode) -> None:
    for name, values in itertools.chain(*(group.items() for group in declared.tunables)):
        _check(declared.backend.name, name, values, node.mapping()["tunables"])
    signature = spec.signature
    taken = {*signature.arguments, *signature.sizes, *signature.options, *spec.types[0]}
    for name in filter(taken.__contains__, FORMULA_TUNABLES[declared.backend.name]):
        raise node.error(f"{name} is a tunable of generated code, so give yours another name")


def default_values(declared: Implementation) -> dict[str, Any]:
    """Defaults for the tunables that the config's expressions read, which each variant needs."""
    clauses = *declared.constraints, *declared.guards, *declared.suits, *declared.launches[0].grid
    read = {name for clause in clauses for name in clause.expression.names}
    defaults = FORMULA_TUNABLES[declared.backend.name]
    return {name: value for name, value in defaults.items() if name in read}


def tunings(declared: Implementation, scheduler: Scheduler) -> Iterator[Proposal]:
    defaults = default_values(declared)
    for group in declared.tunables:
        sets_tile = declared.backend.name == "triton" and not _TILE_TUNABLES.isdisjoint(group)
        for proposal in scheduler.proposals(group):
            if declared.launches[0].grid and proposal.tuning.get("SPLIT"):
                continue  # SPLIT needs two launches
            if sets_tile and proposal.suits:
                continue  # special cases were meant for the generator's own tiles
            left = {name: values for name, values in group.items() if name not in proposal.settled}
            for values in itertools.product(*left.values()):
                chosen: dict[str, Any] = dict(zip(left, values, strict=True))
                yield proposal._replace(tuning={**defaults, **proposal.tuning, **chosen})
