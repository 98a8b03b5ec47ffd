"""Finds the constants in a source at which its behaviour may change, such as in `n > 1 << 13`."""

import collections
import functools
import math
import operator
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

from ..model.source import Threshold
from .source_text import NAME

_MAX_THRESHOLDS = 48
_MAX_BLOCK = 1 << 20  # a larger constant that nothing is compared with is a mask or a hash
_MIN_BLOCK = 9  # the fixed patterns of sizes cover smaller ones
_NESTING = 6  # how deeply definitions may refer to each other

_LITERAL = re.compile(
    r"(?<![\w.])(0[xX][\da-fA-F']+|(?:\d[\d_']*\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)[uUlLfF]*(?![\w.])"
)
_NUMBER = r"(?<![\w.])(\d+(?:\.\d+)?(?:e[-+]\d+)?)(?![\w.])"
_SIZEOF = re.compile(r"sizeof\s*\(([^()]*)\)")
_BYTES = {"double|64|long|size_t": 8, "16|short|half": 2, "8|char|bool": 1}
_CONVERSION = re.compile(
    r"\((?:unsigned|signed|long|int|float|double|size_t|u?int\d+_t|\s)+\)"
    r"|static_cast<[^<>]*>|\bU?INT\d+_C|\b(?:tl\.)?constexpr(?=\()"
)
_DEFINITION = re.compile(
    r"^#\s*define\s+(\w+)\s+(.+)|(?<![\w.])(\w+)(?:\s*:\s*[\w.]+)?\s*=(?!=)([^,;{}]+)"
)
_CHANGE = re.compile(r"(\w+)\s*(?:[-+*/|&^]=|<<=|>>=|\+\+|--)|(?:\+\+|--)(\w+)")
_SHORT_TYPE = re.compile(r"\b(?:short|u?int16_t)\s+\w+\s*=|\btl\.u?int16\b")
_COMPARISON = r"(?:(?<![<>-])[<>](?![<>])=?|[=!]=)"
_OPERATORS: dict[str, Callable[[float, float], float]] = {
    "**": operator.pow,
    "*": operator.mul,
    "//": operator.floordiv,
    "/": operator.truediv,
    "+": operator.add,
    "-": operator.sub,
    "<<": lambda value, bits: value * 2**bits,
    ">>": lambda value, bits: value // 2**bits,
}
_FOLDS = [  # by precedence
    re.compile(rf"{_NUMBER}\s*({operators})\s*{_NUMBER}")
    for operators in (r"\*\*", r"\*|//|/", r"\+|-", "<<|>>")
]
_PARENTHESES = re.compile(rf"(?<![\w\]])\(\s*{_NUMBER}\s*\)")


def _spelled(value: float) -> str:
    return str(int(value)) if value % 1 == 0 else repr(value)


def _literal(found: re.Match[str]) -> str:
    text = re.sub("['_]", "", found[1]).lower()
    value = float(int(text[:18], 16)) if text.startswith("0x") else float(text)
    return _spelled(min(value, 2.0**64))


def _size_of(found: re.Match[str]) -> str:
    return str(next((size for words, size in _BYTES.items() if re.search(words, found[1])), 4))


def _apply(found: re.Match[str]) -> str:
    try:
        value = _OPERATORS[found[2]](float(found[1]), float(found[3]))
    except ArithmeticError:
        value = 0
    return _spelled(min(abs(value), 2.0**64))


@functools.lru_cache(maxsize=16384)
def _folded(code: str) -> str:
    """Replaces each constant expression with its value."""
    code = _CONVERSION.sub(" ", _SIZEOF.sub(_size_of, _LITERAL.sub(_literal, code)))
    while True:
        simpler = _PARENTHESES.sub(r" \1 ", code)
        for fold in _FOLDS:
            simpler = fold.sub(_apply, simpler, count=1) if simpler == code else simpler
        if simpler == code:
            return code
        code = simpler


@functools.lru_cache(maxsize=16384)
def _parse(line: str) -> tuple[frozenset[str], list[tuple[str, str]]]:
    """A line's names, and what it assigns to each. A change such as `i++` assigns "?"."""
    assigned = [(a or c, b or d) for a, b, c, d in _DEFINITION.findall(line)]
    assigned += ((before or after, "?") for before, after in _CHANGE.findall(line))
    return frozenset(NAME.findall(line)), assigned


@functools.lru_cache(maxsize=16384)
def _constants(code: str) -> list[tuple[float, bool]]:
    """Each constant in a line, and whether something is compared with it."""
    code, found = _folded(code), []
    for number in re.finditer(_NUMBER, code):
        value, before, after = float(number[1]), code[: number.start()], code[number.end() :]
        compared = re.search(rf"(?:{_COMPARISON}|\bcase)[\s(-]*$", before)
        compared = compared or re.match(rf"[\s)]*{_COMPARISON}", after)
        if re.search(r"(?:>>|<<)=?\s*$", before):
            value = 2.0 ** min(value, 64)
        elif re.search(r"(?<!&)&[=\s~]*$", before):
            value += 1
        is_negative = re.search(rf"{_COMPARISON}[\s(]*-\s*$", before)
        found.append((-value if is_negative else value, bool(compared)))
    return found


def _substituted(code: str, values: Mapping[str, str]) -> str:
    return NAME.sub(lambda name: values.get(name[0], name[0]), code)


def _resolve(
    lines: Sequence[str], known: Mapping[str, object], arguments: Collection[str]
) -> tuple[dict[str, str], dict[str, set[str]]]:
    """The value of each named constant, and the arguments that each variable is computed from."""
    assigned = collections.defaultdict(set)
    for name, value in (each for line in lines for each in _parse(line)[1]):
        assigned[name].add(value)
    single = {name: min(texts) for name, texts in assigned.items() if len(texts) == 1}
    values = {name: str(value) for name, value in known.items() if type(value) is int}
    origins = {name: {name} for name in arguments}
    for _ in range(_NESTING):
        count = len(values) + len(origins)
        for name in [name for name in single if name not in values and name not in origins]:
            used = _parse(single[name])[0]
            if read := used & origins.keys():
                origins[name] = set().union(*map(origins.__getitem__, read))
            elif re.fullmatch(
                _NUMBER, value := _folded(_substituted(single[name], values)).strip()
            ):
                values[name] = value
        if count == len(values) + len(origins):
            break
    return values, origins


def _candidates(
    lines: Sequence[str], known: Mapping[str, object], arguments: Collection[str]
) -> Iterator[Threshold]:
    values, origins = _resolve(lines, known, arguments)
    for line in lines:
        used = _parse(line)[0]
        names = tuple(sorted({name for each in used & origins.keys() for name in origins[each]}))
        code = line if values.keys().isdisjoint(used) else _substituted(line, values)
        for value, is_compared in _constants(code):
            is_block = value % 1 == 0 and _MIN_BLOCK <= value <= _MAX_BLOCK
            if is_block or (is_compared and value not in (0, 1) and math.isfinite(value)):
                yield Threshold(value, is_compared, names)
        if "16" in line or "short" in line:
            yield from [Threshold(65536.0, False, names)] if _SHORT_TYPE.search(line) else []


def find_thresholds(
    lines: Sequence[str], known: Mapping[str, object], arguments: Collection[str]
) -> list[Threshold]:
    """The likeliest come first. `known` has the config's constants, and `arguments` the names of
    the sizes and scalars."""

    def rank(each: Threshold) -> tuple[object, ...]:
        return not each.names, not each.is_compared, -each.value, each.names

    merged: dict[float, Threshold] = {}
    for each in sorted(set(_candidates(lines, known, arguments)), key=rank):
        first = merged.setdefault(each.value, each)
        names = tuple(sorted({*first.names, *each.names}))
        merged[each.value] = Threshold(each.value, first.is_compared or each.is_compared, names)
    return list(merged.values())[:_MAX_THRESHOLDS]
