"""The tunables of generated code: those that are proposed, under those that the config lists."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ...errors import suggestion
from ...formula.lowering.schedules import SWITCHES, TUNABLES, Scheduler
from ...formula.lowering.tilings import Proposal
from ...model.spec import Implementation, KernelSpec, Value
from ..document import YamlNode
from ..keys import FORMULA_TUNABLES

_MOST_LANES = 1 << 16
_OF_A_TILE = frozenset(["BM", "BN", "WIDTH", "DEPTH", "ROWS", "COLUMNS", "HOLD", "num_warps"])
_ON_THE_STACK = {"BM": 64, "BN": 256, "LANES": 1024, "ROWS": 1024, "WIDTH": 8192}
_FOR_TRITON_ITSELF = ("num_warps", "num_stages", "maxnreg", "waves_per_eu", "enable_fp_fusion")


def _check(backend: str, name: str, values: Sequence[Value], node: YamlNode) -> None:
    if backend == "triton" and name in _FOR_TRITON_ITSELF:
        return
    if name not in FORMULA_TUNABLES[backend]:
        hint = suggestion(name, FORMULA_TUNABLES[backend])
        raise node.error(f"a formula has no tunable {name} in {backend}{hint}")
    most = _MOST_LANES if backend == "triton" else _ON_THE_STACK.get(name, _MOST_LANES)
    allowed: Sequence[int] = range(1, most + 1)
    wanted = f"a whole number from 1 to {most:,}"
    if name in SWITCHES:
        allowed, wanted = SWITCHES[name], " or ".join(map(str, SWITCHES[name]))
    elif name != "CHUNK" and (backend == "triton" or name == "LANES"):
        allowed, wanted = (
            [1 << n for n in range(most.bit_length())],
            f"a power of two up to {most:,}",
        )
    if wrong := [value for value in values if type(value) is not int or value not in allowed]:
        raise node.error(f"{name} is {wanted}, not {wrong[0]}")


def check_tunables(spec: KernelSpec, own: Implementation, node: YamlNode) -> None:
    for name, values in itertools.chain(*(group.items() for group in own.tunables)):
        _check(own.backend.name, name, values, node.mapping()["tunables"])
    taken = {
        *spec.signature.arguments,
        *spec.signature.sizes,
        *spec.signature.options,
        *spec.types[0],
    }
    for name in filter(taken.__contains__, FORMULA_TUNABLES[own.backend.name]):
        raise node.error(f"{name} is a tunable of generated code, so give yours another name")


def usual_values(own: Implementation) -> dict[str, Any]:
    """Of the tunables that the config's expressions read, which every variant must then have."""
    clauses = *own.constraints, *own.guards, *own.suits, *own.grid
    read = {name for clause in clauses for name in clause.expression.names}
    usual = TUNABLES[own.backend.name == "triton"]
    return {name: value for name, value in usual.items() if name in read}


def _under(
    own: Implementation, proposal: Proposal, group: Mapping[str, Sequence[Value]]
) -> Iterator[Proposal]:
    proposed = dict(proposal.tuning)
    if own.grid and proposed.get("SPLIT"):  # a grid is that of one launch
        return
    if own.backend.name == "triton" and proposal.suits and not _OF_A_TILE.isdisjoint(group):
        return  # special cases were meant for the generator's own tiles
    left = {name: values for name, values in group.items() if name not in proposal.settled}
    for values in itertools.product(*left.values()):
        chosen: dict[str, Any] = dict(zip(left, values, strict=True))
        yield proposal._replace(tuning={**usual_values(own), **proposed, **chosen})


def tunings(own: Implementation, scheduler: Scheduler) -> Iterator[Proposal]:
    for group in own.tunables:
        for proposal in scheduler.proposals(group):
            yield from _under(own, proposal, group)
