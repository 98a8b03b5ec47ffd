"""Chooses the binaries of a launch: those that Triton's JIT would compile for the config's shapes,
and a general one for the variant's other calls. Runs in a worker."""

import collections
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from ..parameters import in_parens
from .arguments import IS_ONE, Bindings, Constexpr, TritonArgument
from .divisors import JIT_DIVISOR

# Returns what `triton.compile` does. Unless the binary is required, it returns None for one that
# does not compile or fit.
Compiler = Callable[[Bindings, bool], Any]
Hints = Mapping[str, int]  # for some integer parameters, IS_ONE or a divisor

_MAX_SPECIAL = 8  # binaries of one launch
_MAX_BINARIES = 32  # of a variant
_VECTOR_ACCESS = re.compile(r"\.global\S*\.v\d|cp\.async|_(?:dwordx[24]|b64|b128)\b")
# What differs between two binaries if only an unused parameter has become a constant.
_PARAMETERS = re.compile(r"(?m)^\s*\.param .*|_param_\d+")


class Binary(NamedTuple):
    bindings: Bindings
    compiled: Any

    @property
    def code(self) -> str:
        assembly = self.compiled.asm
        return _PARAMETERS.sub("", assembly["ptx"]) if "ptx" in assembly else assembly["amdgcn"]


def _with_hints(bindings: Bindings, hints: Hints, uses_buffers: bool = False) -> Bindings:
    passed, constants = [], dict(bindings.constants)
    for each in bindings.passed:
        hint = hints.get(each.parameter, each.divisor)
        if hint == IS_ONE:
            guard = None if each.constant else f"{in_parens(each.text)} == 1"
            constants[each.parameter] = Constexpr(1, guard=guard)
        else:
            is_buffer = uses_buffers and each.buffer_condition is not None
            passed.append(each._replace(divisor=hint, is_buffer=is_buffer))
    return Bindings(passed, constants)


def _hint_in_shape(argument: TritonArgument, seen: int) -> int:
    """The JIT's hint, or else the variant's own if the shape meets it."""
    if seen in (IS_ONE, JIT_DIVISOR):
        return seen
    return argument.divisor if seen % argument.divisor == 0 else 1


def _shape_hints(bindings: Bindings) -> list[Hints]:
    """The distinct hints of the configured shapes. Those of the most shapes come first. They are
    followed by the same with any number of rows, which often varies from call to call."""
    integers = [each for each in bindings.passed if each.seen]
    found = collections.Counter(
        tuple((a.parameter, _hint_in_shape(a, n)) for a, n in zip(integers, seen, strict=True))
        for seen in zip(*(each.seen for each in integers), strict=True)
    )
    if not found and any(each.buffer_condition for each in bindings.passed):
        return [{}]
    rows = {each.parameter for each in integers if each.counts_rows}
    exact = [hints for hints, _ in found.most_common()]
    loose = [tuple((name, 1 if name in rows else n) for name, n in hints) for hints in exact]
    return [*map(dict, dict.fromkeys([*exact, *loose]))]


def _doubtful(bindings: Bindings) -> dict[str, int]:
    """The hints that a configured shape lacks, and those on a number of rows."""
    return {
        each.parameter: each.divisor
        for each in bindings.passed
        if each.divisor > 1 and each.needs_guard and not each.pointee
        if each.counts_rows or any(n == IS_ONE or n % each.divisor for n in each.seen)
    }


def _implies(strong: Hints, weak: Hints) -> bool:
    """Whether every call that meets the first hints meets the second."""
    return all(
        hint == 1 or strong.get(name, 1) == hint or 0 < hint < strong.get(name, 1)
        for name, hint in weak.items()
    )


class _Launch:
    def __init__(self, bindings: Bindings, compiler: Compiler, room: int) -> None:
        self._compiler, self._room = compiler, room
        ones = {each.parameter: IS_ONE for each in bindings.passed if each.constant}
        folded = self._try(_with_hints(bindings, ones)) if ones else None
        self._aligned = folded or Binary(bindings, compiler(bindings, True))
        self._bindings = self._aligned.bindings
        self._doubtful = _doubtful(self._bindings)
        self._relaxed = dict.fromkeys(self._doubtful, 1)
        self._shapes = _shape_hints(self._bindings)
        self._found: dict[str, Binary | None] = {repr(self._bindings): self._aligned}

    def _try(self, bindings: Bindings) -> Binary | None:
        compiled = self._compiler(bindings, False)
        return Binary(bindings, compiled) if compiled else None

    def _binary(self, hints: Hints) -> Binary | None:
        uses_buffers = any(hints is each for each in self._shapes)
        bindings = _with_hints(self._bindings, hints, uses_buffers)
        if (key := repr(bindings)) not in self._found:
            self._found[key] = self._try(bindings)
        return self._found[key]

    def gains_without_doubtful_hints(self) -> bool:
        """Whether a call that lacks one can still have vector loads or stores, which the unhinted
        twin has not."""
        lacking = [each for each in self._shapes if not _implies(each, self._doubtful)]
        tried = map(self._binary, [self._relaxed, *lacking[: self._room]] if self._doubtful else ())
        return any(each and _VECTOR_ACCESS.search(each.code) for each in tried)

    def binaries(self, is_relaxed: bool) -> list[Binary]:
        """A binary with more hints comes before one with fewer, and is kept if its code differs."""
        relaxed = self._binary(self._relaxed) if is_relaxed else None
        shapes = [each for each in self._shapes if relaxed or _implies(each, self._doubtful)]
        own = {each.parameter: each.divisor for each in self._bindings.passed if not each.pointee}
        general = own | self._relaxed if relaxed else own
        kept = [(general, relaxed or self._aligned)]

        def strength(hints: Hints) -> int:
            return sum((JIT_DIVISOR if n == IS_ONE else n) - 1 for n in {**own, **hints}.values())

        for hints in sorted([own, *reversed(shapes[: self._room])], key=strength):
            otherwise = next(each for weak, each in kept if _implies({**own, **hints}, weak))
            if (binary := self._binary(hints)) and binary.code != otherwise.code:
                kept.insert(0, ({**own, **hints}, binary))
        return [binary for _, binary in kept]


def compile_specializations(launches: Sequence[tuple[Bindings, Compiler]]) -> list[list[Binary]]:
    """For each launch, its binaries in the order in which a call tries them."""
    room = max(min(_MAX_SPECIAL, _MAX_BINARIES // len(launches) - 2), 0)
    compiled = [_Launch(bindings, compiler, room) for bindings, compiler in launches]
    is_relaxed = room > 0 and any(each.gains_without_doubtful_hints() for each in compiled)
    return [each.binaries(is_relaxed) for each in compiled]
