"""Runs a CPU kernel on tensors of over 2**31 elements, if its source has 32-bit offsets.

The tensors hold zeros, or the largest index that `data` allows, and the results are not compared.
A signed offset that wraps leaves its tensor, and an unsigned one never reaches the tensor's end.
"""

import bisect
import math
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from kernmill_runtime.cpu import cpu
from kernmill_runtime.device import BareTensor
from kernmill_runtime.expressions import contiguous_strides, parse, quote

from ..model.source import NarrowOffset
from .call_search import CallSearch
from .checks import HOUSEKEEPING_SECONDS, WrongResultError
from .child_process import OUT_OF_TIME, run_in_child
from .data import Domain
from .solver import Solver, Values, try_evaluate
from .sparse_memory import SparseTensor

if TYPE_CHECKING:
    from .verifier import Verifier

_MARGIN = 1.03  # the last rows, and the whole tail of the tensor, lie past the limit
_CONTROL_ELEMENTS = 1 << 18
_MAX_BYTES = 1 << 36
_CPU_SECONDS = 15  # for all calls together


class _Limit(NamedTuple):
    bits: int
    in_bytes: bool

    def exceeding(self, solver: Solver, values: Values, factor: float = 1) -> list[str]:
        """The tensors that reach the limit times `factor`."""
        return [
            name
            for name, count in solver.elements(values).items()
            if count * (solver.dtypes[name].size if self.in_bytes else 1) >= 2**self.bits * factor
        ]

    def guard(self, solver: Solver, name: str) -> str:
        size = solver.dtypes[name].size if self.in_bytes else 1
        return f"numel({name}){f' * {size}' if size > 1 else ''} < 2 ** {self.bits}"


def _limits(offset: NarrowOffset) -> Iterator[_Limit]:
    """The smallest first, so that the guard for the first failure also excludes the others."""
    for in_bytes in (True, False) if offset.may_count_bytes else (False,):
        yield from (_Limit(bits, in_bytes) for bits in (31, 32)[: 1 + offset.may_be_unsigned])


def _grown(
    solver: Solver, start: Values, names: Sequence[str], limit: _Limit, factor: float
) -> Values | None:
    """The valid call in which these sizes are equal, and just long enough."""

    def is_enough(length: int) -> bool:
        values = start | dict.fromkeys(names, length)
        return solver.has_shapes(values) and bool(limit.exceeding(solver, values, factor))

    length = bisect.bisect_left(range(1 << 33), True, key=is_enough)
    return solver.nearest_valid(start | dict.fromkeys(names, length), sign=1)


def _calls(search: CallSearch, start: Values, limit: _Limit) -> Iterator[tuple[Values, Values]]:
    """For each tensor, a small call and a similar one in which it passes the limit. Its sizes grow
    together, since a loop over a single one may well count in an int."""
    solver, done = search.solver, set[str]()
    sizes = {}
    for tensor in search.signature.given(start).tensors:
        inputs = set[str]().union(*map(solver.inputs_of, tensor.shape or ()))
        sizes[tensor.name] = [name for name in search.sizes if name in inputs]
    for tensor_name, own in sizes.items():
        if any(set(own) < set(other) for other in sizes.values()):
            continue  # the tensor with more sizes passes the limit first
        for names in (own, *([name] for name in own)) if own else ():
            if tensor_name in done:
                break
            large = _grown(solver, start, names, limit, _MARGIN)
            small = _grown(solver, start, names, limit, _CONTROL_ELEMENTS / 2**limit.bits)
            if not large or not small or not (passing := limit.exceeding(solver, large, 1.02)):
                continue
            counts = solver.elements(large)
            size = sum(count * solver.dtypes[name].size for name, count in counts.items())
            if not done.issuperset(passing) and size <= 2 * _MAX_BYTES:
                done.update(passing)
                yield small, large


def _children_seconds() -> float:
    return sum(os.times()[2:4])


def _largest_index(domain: Domain) -> bytes:
    """The bytes of the last integer in a range under `data`, or none without such a range."""
    dtype = domain.dtype
    if not dtype.is_integer or dtype.is_packed or math.isinf(domain.high):
        return b""
    largest = min(math.ceil(domain.high) - 1, dtype.bounds[1])
    return largest.to_bytes(dtype.size, sys.byteorder, signed=dtype.bounds[0] < 0)


def _run(verifier: "Verifier", values: Values, deadline: float) -> tuple[int, set[str]]:
    """Returns the child's status, and the tensors whose tails it touched."""
    solver = verifier.solver
    signature, scope = solver.signature.given(values), solver.scope(values)
    tensors = {tensor.name: SparseTensor() for tensor in signature.tensors}

    def call() -> None:
        arguments = {scalar.name: scope[scalar.name] for scalar in signature.scalars}
        for tensor in signature.tensors:
            dtype = solver.dtypes[tensor.name]
            shape, is_written = dtype.held_shape(scope[tensor.name].shape), tensor.role != "input"
            domain = Domain.of(dtype, verifier.settings.data.get(tensor.name, {}), scope)
            address = tensors[tensor.name].map(
                math.prod(shape) * dtype.size, dtype.size, is_written, _largest_index(domain)
            )
            strides = contiguous_strides(shape, dtype.size, is_transposed=tensor.is_transposed)
            arguments[tensor.name] = BareTensor(
                address, dtype.held_in, shape, verifier.device, strides
            )
        checked = verifier.subject.check(signature, arguments)
        workspace = checked.choice.plan.workspace if checked.choice.plan else {}
        addresses = {
            name: SparseTensor().map(math.prod(each.shape) * each.dtype.size, each.dtype.size, True)
            for name, each in workspace.items()
        }
        verifier.subject.run(checked, addresses)

    verifier.job.announce("verification", HOUSEKEEPING_SECONDS)
    status = run_in_child(call, max(deadline - _children_seconds(), 0.1))
    return status, {name for name, tensor in tensors.items() if tensor.close()}


def _describe(search: CallSearch, values: Values) -> str:
    return ", ".join(f"{name}={values[name]}" for name in search.all_sizes)


def _unmet_guard(solver: Solver, guards: Sequence[str], values: Values) -> str | None:
    scope = solver.scope(values)
    unmet = (each for each in map(parse, guards) if try_evaluate(each, scope) == 0)
    return next((quote(each, scope) for each in unmet), None)


def _check_listed_shapes(search: CallSearch, call: Values) -> None:
    """The guards that the build adds must not refuse a shape that the config asks for."""
    guards = search.settings.source.guards
    for values in (call | dict(shape) for shape in search.solver.shapes):
        if search.solver.accepts(values) and (unmet := _unmet_guard(search.solver, guards, values)):
            raise WrongResultError(
                f"`shapes` has {_describe(search, values)}, but the source keeps a size or an "
                f"offset in 32 bits, and so needs {unmet}\n"
                f"use int64_t for them, or add `guard: [{', '.join(guards)}]`"
            )


def check_large_offsets(verifier: "Verifier", call: Values) -> str | None:
    """`call` is any valid one. Returns a note if a large call could not be judged."""
    solver, facts = verifier.solver, verifier.settings.source
    if not facts.narrow_offset and not facts.guards:
        return None
    search = CallSearch(solver, verifier.settings, on_device=True)
    _check_listed_shapes(search, call)
    can_run = (
        verifier.device is cpu() and hasattr(os, "memfd_create") and not solver.signature.lists
    )
    if not facts.narrow_offset or not can_run or not (start := search.smallest(call)):
        return None
    deadline = _children_seconds() + _CPU_SECONDS
    for limit in _limits(facts.narrow_offset):
        for small, large in _calls(search, start, limit):
            if _unmet_guard(solver, facts.guards, large):
                continue
            guards = [limit.guard(solver, tensor.name) for tensor in search.signature.tensors]
            advice = f"use int64_t for offsets, or add `guard: [{', '.join(guards)}]`"
            status, expected = _run(verifier, small, deadline)
            status, touched = (1, expected) if status else _run(verifier, large, deadline)
            missed = [n for n in limit.exceeding(solver, large, 1.02) if n in expected - touched]
            if status == -signal.SIGBUS or (missed and not status):
                fault = "left its tensors" if status else f"never reached the end of {missed[0]}"
                raise WrongResultError(
                    f"on a call with {_describe(search, large)}, the kernel {fault}\n"
                    f"a 32-bit offset overflows, perhaps `{facts.narrow_offset.text}`; {advice}"
                )
            if status:
                verifier.has_run_out_of_time |= status in OUT_OF_TIME
                cause = "took too long" if status in OUT_OF_TIME else "could not run on zeros"
                return (
                    f"`{facts.narrow_offset.text}` may overflow, and a large call {cause}; {advice}"
                )
    return None
