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

from ...model.composites import Member
from ...model.strides import narrow_stride_guards
from .calls import PassedArgument, WrapperCall, c_type
from .composites import assemble
from .languages import C
from .storage import is_storage_type

_MARK = "<trial"
_LOSS_WARNINGS = ("conversion", "sign-conversion", "float-conversion", "overflow")
_POINTER_WARNINGS = ("incompatible-pointer-types", "pointer-sign")
_IGNORED_WARNINGS = (
    "pragmas", "unknown-warning-option", "useless-cast", "old-style-cast", "c++-compat", "vla",
    "cast-align", "cast-qual", "unused-result", "unused-function", "unused-parameter",
    "double-promotion", "missing-prototypes", "missing-declarations", "restrict", "long-long",
    "deprecated-declarations",
)  # fmt: skip
_RELEVANT_WARNING = re.compile(r"\[-W[\w-]*(conversion|overflow|pointer|shorten)[\w-]*=?\]")
_PLACE = re.compile(rf"{_MARK} (\d+)>:(\d+):")
_INTEGER_MAXIMA = [(1 << bits) - 1 for bits in (7, 8, 15, 16, 31, 32, 63, 64)]
# Other names for the same bytes.
_EQUIVALENT_TYPES = {
    "bool": ("unsigned char", "char"),
    "int8": ("char",),
    "uint8": ("char",),
    "int64": ("long", "long long"),
    "uint64": ("unsigned long", "unsigned long long"),
}
_AS_PASSED = "as passed"


def _pragmas(action: str, warnings: Sequence[str]) -> list[str]:
    return [f'#pragma GCC diagnostic {action} "-W{name}"' for name in warnings]


def silencing_pragmas() -> list[str]:
    """Silences the real call's warnings, since the trial calls report the same."""
    return _pragmas("ignored", (*_IGNORED_WARNINGS, *_LOSS_WARNINGS, *_POINTER_WARNINGS))


def _typed_literal(passed: PassedArgument, value: int | str) -> str:
    suffix = "u" if isinstance(value, int) and value >= 1 << 63 else ""
    return f"({c_type(DTYPES[passed.dtype])}){value}{suffix}"


def _rounded_literal(literal: str) -> str:
    """As in C, 1e-5 for a `float` means the nearest float, so only its range is checked."""
    if literal.lstrip("-").isdigit() or not 2**-126 <= abs(value := float(literal)) < 2**127:
        return literal
    fraction, exponent = math.frexp(value)
    nearest = math.ldexp(round(fraction * 2**24), exponent - 24)
    return repr(nearest) if nearest.is_integer() == value.is_integer() else literal


def _pointer_trials(passed: PassedArgument, real: str) -> dict[int | str, str]:
    held = c_type(DTYPES[passed.dtype])
    types = [f"{each} *" for each in (held, *_EQUIVALENT_TYPES.get(passed.dtype, ()))]
    # A pointer to variable-length rows is compatible with rows of any length.
    types += [f"{held} (*){'[kernmill_row]' * depth}" for depth in {1, (passed.rank or 0) - 1}]
    return {each: f"({each})(void *){real}" for each in types if not each.endswith("(*)")}


def _trials(passed: PassedArgument, real: str, language: str) -> dict[int | str, str]:
    """The values to try for one argument, by the name of each attempt."""
    dtype = DTYPES[passed.dtype]
    if passed.rank is not None:  # C++ refuses wrong pointers by itself
        return _pointer_trials(passed, real) if language == C and not passed.is_opaque else {}
    if is_storage_type(dtype) or dtype.name == "bool" or passed.is_null:
        return {}
    if passed.literal:
        return {_AS_PASSED: _typed_literal(passed, _rounded_literal(passed.literal))}
    if dtype.is_float:
        return {_AS_PASSED: real}
    least, most = dtype.bounds
    values = [*(value for value in _INTEGER_MAXIMA if value <= most), most // 2 + 1]
    if least < 0:
        values.append(-1)
    return {value: _typed_literal(passed, value) for value in values}


def _harmless(passed: PassedArgument, real: str, member: Member, language: str) -> str | None:
    """A value that draws no warning. A struct's members need none."""
    if member.path:
        return None
    if passed.is_null or member.enumerators:
        return real
    if passed.rank is None:
        return f"({passed.spelling(language).strip()})1"
    return f"(void *){real}" if language == C else real


def _trial_lines(call: WrapperCall, language: str) -> Iterator[tuple[tuple[int, int | str], str]]:
    """Each trial call, with its argument's position and attempt. No other argument can warn."""

    def trial(values: Sequence[str | None]) -> str:
        statements, arguments = assemble(call, language, values)
        text = f"(void){call.function}({', '.join(arguments)});"
        return f"{{ {' '.join(statements)} {text} }}" if statements else text

    members = [member for _, member in call.destinations()]
    described = [*zip(call.passed, call.arguments(language), members, strict=True)]
    harmless = [_harmless(*each, language) for each in described]
    yield (-1, ""), trial(harmless)
    for position, (passed, real, member) in enumerate(described):
        attempts = _trials(passed, real, language)
        if member.enumerators:  # C++ refuses those of another enum by itself
            attempts = {name: name for name in member.enumerators if language == C}
        for attempt, value in attempts.items():
            yield (
                (position, attempt),
                trial([*harmless[:position], value, *harmless[position + 1 :]]),
            )


def _marker(name: str) -> list[str]:
    """Code that always warns, to mark where the trials' warnings begin and end in the output."""
    body = f" static __inline__ char kernmill_{name}(long kernmill_it) {{ return kernmill_it; }}"
    return [f'#line 1 "{_MARK}s {name}>"', body]


def trial_calls(calls: Sequence[WrapperCall], language: str) -> str:
    """The text that is appended to the unit."""
    lines = [
        *_pragmas("warning", (*_LOSS_WARNINGS, *_POINTER_WARNINGS)),
        *_pragmas("warning", ["enum-conversion"] if any(c.composites for c in calls) else []),
        *_marker("begin"),
    ]
    for call in calls:
        lines += [
            f'#line 1 "{_MARK} {call.launch}>"',
            f" static __inline__ void kernmill_try_{call.launch}"
            "(void **kernmill_args, int kernmill_row) {",
            *(f" {text}" for _, text in _trial_lines(call, language)),
            " }",
        ]
    return "\n".join([*lines, *_marker("end"), ""])


def with_warnings(flags: Sequence[str]) -> list[str]:
    enabled = ("-Wno-error" if flag in ("-w", "--no-warnings") else flag for flag in flags)
    return [*enabled, "-fdiagnostics-show-option"]


class TrialWarnings(NamedTuple):
    rest: str  # the compiler's output without the trials' messages
    warned: set[tuple[int, int]]  # the launch and line of each trial that warned
    refused: set[int]  # the launches whose calls did not compile
    is_complete: bool


def parse_warnings(output: str) -> TrialWarnings:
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
            elif _RELEVANT_WARNING.search(diagnostic):
                warned.add((int(place[1]), int(place[2])))
    rest = re.sub(r"(?m)^\d+ warnings? .*generated\.\n", "", "".join(lines[:start] + lines[end:]))
    rest = re.sub(r"(?m)^.*: At (top level|global scope):\n(?!.*(error|warning): )", "", rest)
    return TrialWarnings(rest, warned, refused, bool(ends))


def _range_guards(passed: PassedArgument, fits: Mapping[int | str, bool]) -> Iterator[str]:
    least, most = DTYPES[passed.dtype].bounds
    greatest = max((value for value in _INTEGER_MAXIMA if fits.get(value)), default=0)
    value = passed.text if re.fullmatch(r"\w+(\([^()]*\))?", passed.text) else f"({passed.text})"
    if greatest < most:
        yield f"{value} <= {greatest}"
        yield from narrow_stride_guards(passed.offset_ranges, greatest)
    if least < 0 and not passed.is_size and (lowest := -greatest - 1 if fits[-1] else 0) > least:
        yield f"{value} >= {lowest}"


def _narrowing_error(passed: PassedArgument) -> str:
    return (
        f"{passed.text} is passed as {passed.dtype}, and its parameter cannot hold that; in "
        f"`call`, cast it to the parameter's type, as in float32({passed.text})"
    )


def check_call(
    call: WrapperCall, language: str, warned: Collection[tuple[int, int]]
) -> tuple[list[str], list[str]]:
    """Returns guards for integers that may not fit their parameters, and errors for the rest."""
    fits: dict[int, dict[int | str, bool]] = {}
    for line, ((position, attempt), _) in enumerate(_trial_lines(call, language), 2):
        fits.setdefault(position, {})[attempt] = (call.launch, line) not in warned
    guards, errors = list[str](), list[str]()
    for index, (position, member) in enumerate(call.destinations()):
        passed, parameter = call.passed[index], f"parameter {position + 1}{member.path}"
        if all((attempts := fits.get(index, {})).values()):
            continue
        if member.enumerators:
            wrong = next(name for name, fit in attempts.items() if not fit)
            errors.append(f"{wrong} is not a value of the type of {parameter}")
        elif passed.rank is not None:
            if not any(attempts.values()):
                problem = f"{parameter} points to another type"
                errors.append(f"{passed.text} holds {passed.dtype}, and {problem}")
        elif _AS_PASSED in attempts:
            errors.append(_narrowing_error(passed))
        elif attempts[(most := DTYPES[passed.dtype].bounds[1]) // 2 + 1] and not attempts[most]:
            # The parameter is a float, which holds powers of two. It must hold all of int32.
            if not attempts.get(2**31 - 1):
                errors.append(_narrowing_error(passed))
        else:
            guards += _range_guards(passed, attempts)
    return guards, errors
