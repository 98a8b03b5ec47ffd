"""Compares a call with the function's real prototype, in the compile that builds it.

C cannot name a parameter's type, and C++ cannot where the function is overloaded. But both warn
when an argument changes on its way in. So the unit ends with trial calls that are never emitted,
one on a line, and the lines that draw a warning tell what the function takes.
"""

import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from kernmill_runtime.dtypes import DTYPES

from .calls import PassedArgument, WrapperCall, c_type
from .languages import C
from .storage import is_supplied

_MARK = "<trial"
_LOSSES = ("conversion", "sign-conversion", "float-conversion", "overflow")
_WRONG_POINTERS = ("incompatible-pointer-types", "pointer-sign")
_NOISE = (
    "pragmas", "unknown-warning-option", "useless-cast", "old-style-cast", "c++-compat", "vla",
    "cast-align", "cast-qual", "unused-result", "unused-function", "unused-parameter",
    "double-promotion", "missing-prototypes", "missing-declarations", "restrict", "long-long",
    "deprecated-declarations",
)  # fmt: skip
_COUNTS = re.compile(r"\[-W[\w-]*(conversion|overflow|pointer|shorten)[\w-]*=?\]")
_PLACE = re.compile(rf"{_MARK} (\d+)>:(\d+):")
_GREATEST = [(1 << bits) - 1 for bits in (7, 8, 15, 16, 31, 32, 63, 64)]
# Other names for the same bytes.
_ALIKE = {
    "bool": ("unsigned char", "char"),
    "int8": ("char",),
    "uint8": ("char",),
    "int64": ("long", "long long"),
    "uint64": ("unsigned long", "unsigned long long"),
}
_AS_PASSED = "as passed"


def _pragmas(action: str, warnings: Sequence[str]) -> list[str]:
    return [f'#pragma GCC diagnostic {action} "-W{name}"' for name in warnings]


def quiet() -> list[str]:
    """For the real call, since the trials judge it."""
    return _pragmas("ignored", (*_NOISE, *_LOSSES, *_WRONG_POINTERS))


def _constant(passed: PassedArgument, value: int | str) -> str:
    suffix = "u" if isinstance(value, int) and value >= 1 << 63 else ""
    return f"({c_type(DTYPES[passed.dtype])}){value}{suffix}"


def _as_written(literal: str) -> str:
    """Whoever writes 1e-5 for a `float` means the nearest one, as in C. Only its range counts."""
    if literal.lstrip("-").isdigit() or not 2**-126 <= abs(value := float(literal)) < 2**127:
        return literal
    fraction, exponent = math.frexp(value)
    nearest = math.ldexp(round(fraction * 2**24), exponent - 24)
    return repr(nearest) if nearest.is_integer() == value.is_integer() else literal


def _pointer_trials(passed: PassedArgument, real: str) -> dict[int | str, str]:
    held = c_type(DTYPES[passed.dtype])
    types = [f"{each} *" for each in (held, *_ALIKE.get(passed.dtype, ()))]
    # Rows whose length is not known suit rows of any length.
    types += [f"{held} (*){'[kernmill_row]' * depth}" for depth in {1, (passed.rank or 0) - 1}]
    return {each: f"({each})(void *){real}" for each in types if not each.endswith("(*)")}


def _trials(passed: PassedArgument, real: str, language: str) -> dict[int | str, str]:
    """What to try in one argument's place, by the name of each attempt."""
    dtype = DTYPES[passed.dtype]
    if passed.rank is not None:  # C++ refuses wrong pointers by itself
        return _pointer_trials(passed, real) if language == C and not passed.is_opaque else {}
    if is_supplied(dtype) or dtype.name == "bool":
        return {}
    if passed.literal:
        return {_AS_PASSED: _constant(passed, _as_written(passed.literal))}
    if dtype.is_float:
        return {_AS_PASSED: real}
    least, most = dtype.bounds
    values = [*(value for value in _GREATEST if value <= most), most // 2 + 1]
    if least < 0:
        values.append(-1)
    return {value: _constant(passed, value) for value in values}


def _lines(call: WrapperCall, language: str) -> Iterator[tuple[tuple[int, int | str], str]]:
    """Each trial call, after its argument's position and its attempt. No other argument warns."""
    real = call.arguments(language)
    harmless = [
        f"({passed.spelling(language).strip()})1" if passed.rank is None
        else f"(void *){value}" if language == C
        else value
        for passed, value in zip(call.passed, real, strict=True)
    ]  # fmt: skip
    yield (-1, ""), f"{call.function}({', '.join(harmless)})"
    for position, passed in enumerate(call.passed):
        for attempt, value in _trials(passed, real[position], language).items():
            arguments = [*harmless[:position], value, *harmless[position + 1 :]]
            yield (position, attempt), f"{call.function}({', '.join(arguments)})"


def _canary(name: str) -> list[str]:
    """Always warns, which shows that warnings get through, and where the trials' own end."""
    body = f" static __inline__ char kernmill_{name}(long kernmill_it) {{ return kernmill_it; }}"
    return [f'#line 1 "{_MARK}s {name}>"', body]


def trials(calls: Sequence[WrapperCall], language: str) -> str:
    """The text that goes at the unit's end."""
    lines = [*_pragmas("warning", (*_LOSSES, *_WRONG_POINTERS)), *_canary("begin")]
    for call in calls:
        lines += [
            f'#line 1 "{_MARK} {call.launch}>"',
            f" static __inline__ void kernmill_try_{call.launch}"
            "(void **kernmill_args, int kernmill_row) {",
            *(f" (void){text};" for _, text in _lines(call, language)),
            " }",
        ]
    return "\n".join([*lines, *_canary("end"), ""])


def with_warnings(flags: Sequence[str]) -> list[str]:
    audible = ("-Wno-error" if flag in ("-w", "--no-warnings") else flag for flag in flags)
    return [*audible, "-fdiagnostics-show-option"]


class Heard(NamedTuple):
    rest: str  # the compiler's output without the trials' share
    warned: set[tuple[int, int]]  # launches and lines
    refused: set[int]  # the launches whose calls did not compile
    is_whole: bool


def listen(output: str) -> Heard:
    lines = output.splitlines(keepends=True)
    start = next((n for n, line in enumerate(lines) if line.startswith(_MARK)), len(lines))
    ends = [n for n, line in enumerate(lines) if line.startswith(f"{_MARK}s end>")]
    end = ends[-1] + 1 if ends else len(lines)
    while end < len(lines) and lines[end].startswith(" "):
        end += 1
    warned, refused, diagnostic = set(), set(), ""
    for line in lines[start:end]:
        if re.search(": (warning|error): ", line):  # else it is a note on the last of these
            diagnostic = line
        if place := _PLACE.match(line):
            if ": error: " in diagnostic:
                refused.add(int(place[1]))
            elif _COUNTS.search(diagnostic):
                warned.add((int(place[1]), int(place[2])))
    rest = re.sub(r"(?m)^\d+ warnings? .*generated\.\n", "", "".join(lines[:start] + lines[end:]))
    rest = re.sub(r"(?m)^.*: At (top level|global scope):\n(?!.*(error|warning): )", "", rest)
    return Heard(rest, warned, refused, bool(ends))


class PrototypeCheck(NamedTuple):
    guards: list[str]
    objections: list[str]


def _judge_integer(
    passed: PassedArgument, fits: Mapping[int | str, bool], verdict: PrototypeCheck
) -> None:
    least, most = DTYPES[passed.dtype].bounds
    if fits[most // 2 + 1] and not fits[most]:  # a float, which holds any power of two
        if not fits.get(_GREATEST[4], False):
            verdict.objections.append(_advice_on_rounding(passed))
        return
    greatest = max((value for value in _GREATEST if fits.get(value)), default=0)
    value = passed.text if re.fullmatch(r"\w+(\([^()]*\))?", passed.text) else f"({passed.text})"
    if greatest < most:
        verdict.guards.append(f"{value} <= {greatest}")
    if least < 0 and not passed.is_size and (lowest := -greatest - 1 if fits[-1] else 0) > least:
        verdict.guards.append(f"{value} >= {lowest}")


def _advice_on_rounding(passed: PassedArgument) -> str:
    return (
        f"{passed.text} is passed as {passed.dtype}, and its parameter cannot hold that; "
        f"in `call`, cast it to the parameter's type, as in float32({passed.text})"
    )


def judge(call: WrapperCall, language: str, warned: Collection[tuple[int, int]]) -> PrototypeCheck:
    """An integer that may not fit gets guards. Any other disagreement is an objection."""
    fits: dict[int, dict[int | str, bool]] = {}
    for line, ((position, attempt), _) in enumerate(_lines(call, language), 2):
        fits.setdefault(position, {})[attempt] = (call.launch, line) not in warned
    verdict = PrototypeCheck([], [])
    for position, passed in enumerate(call.passed):
        if all((attempts := fits.get(position, {})).values()):
            continue
        if passed.rank is None and _AS_PASSED not in attempts:
            _judge_integer(passed, attempts, verdict)
        elif passed.rank is None:
            verdict.objections.append(_advice_on_rounding(passed))
        elif not any(attempts.values()):
            verdict.objections.append(
                f"{passed.text} holds {passed.dtype}, and parameter {position + 1} "
                "points to another type"
            )
    return verdict
