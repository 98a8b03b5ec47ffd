"""Finds the 32-bit integers in C and C++ that may overflow when a tensor is large."""

import collections
import functools
import re
from collections.abc import Collection, Iterator

from ..model.source import NarrowOffset
from .source_text import NAME

_TYPE = r"unsigned\s+int|unsigned(?!\s+(?:long|char|short))|(?<!long )(?<!short )int|u?int32_t|uint"
_WIDE_TYPE = r"u?int64_t|long(?: int)?|s?size_t|ptrdiff_t|auto"
_KEYWORDS = "const|int|long|char|short"
_OPERAND = r"(?:\w+|\([^()]*\))"
_PRODUCT = re.compile(rf"(?<![\w)])(?=({_OPERAND})\s*(?:\*|<<)\s*({_OPERAND})(?![\w(\[]))")
_HAS_PRODUCT = re.compile(r"[\w)\]]\s*(?:\*|<<)\s*[\w(]")
_WIDE_CAST = re.compile(r"\([\w ]*(?:64_t|long|size_t|ptrdiff_t|ptr_t|float|double)\)\s*(?=\w)")
_ASSIGNMENT = re.compile(
    r"(?<![\w.])(\w+)\s*([-+*]?)=(?!=)((?:[^,;(){}]|\((?:[^()]|\([^()]*\))*\))+)"
)
_LOOP = re.compile(r"\bfor\s*\(([^;]*);\s*(\w+)(?:\s*\+[^<>;]+)?\s*(?:<=?|!=)([^;]+);([^{;)]*)")
_COUNTS_DOWN = re.compile(r"\bfor\s*\([^;=]*?(\w+)\s*=([^;,]+);[^;]*>[^;]*;")
_FUNCTION = re.compile(r"(\w+)\s*\([^()]*\)[\w\s]*\{[^{}]*?\breturn\b([^;]+);")
_MACRO = re.compile(r"#\s*define\s+(\w+)\([^()]*\)(.+)")
_CHECKS_THE_LIMIT = re.compile(
    r"\bU?INT(?:32)?_MAX\b|<<\s*3[12]\b|214748364[78]|0x7[fF]{7}(?![fF])"
)


def _numbered(code: str, narrow_type: str, sizes: Collection[str]) -> str:
    """Gives each integer variable a name of its own, which holds until the next declaration of
    that name. The 64-bit sizes keep theirs."""
    current: dict[str, str] = {}

    def rename(found: re.Match[str]) -> str:
        narrow, wide, name = found.groups()
        if narrow or wide:
            current[name] = name if wide and name in sizes else f"{name}__{found.start()}"
        return (narrow or wide or "") + current.get(name, name)

    name = rf"(?<![\w.])(?!(?:{_KEYWORDS})\b)([A-Za-z_]\w*)\b(?!\s*\()"
    return re.sub(rf"(?:({narrow_type}\s+)|(\b(?:{_WIDE_TYPE})\s+))?{name}", rename, code)


class _Variables:
    """What the code says about each name."""

    def __init__(self, code: str, sizes: Collection[str]) -> None:
        aliases = [
            *re.findall(rf"\btypedef\s+(?:{_TYPE})\s+(\w+)\s*;", code),
            *re.findall(rf"\b(?:using|define)\s+(\w+)[ =]+(?:std::)?(?:{_TYPE})\b", code),
        ]
        self.type = rf"\b(?:{'|'.join([_TYPE, *aliases])})\b"
        code = _numbered(re.sub(r"\btypedef\b[^;{]*;", "", code), self.type, sizes)
        # A cast variable becomes a name of its own, which then has the type of the cast.
        code = re.sub(rf"\(\s*{self.type}\s*\)\s*(?=\w)", " narrow__", code)
        self.code = code = _WIDE_CAST.sub(" wide__", code)
        self.narrow = set(re.findall(r"\bnarrow__\w+", code))
        for first, rest in re.findall(rf"{self.type}\s+(?:const\s+)?(\w+)\b(?=([^;{{]*))", code):
            rest = re.sub(r"\([^()]*\)", "", rest).partition(")")[0]
            self.narrow.update([first, *re.findall(r",\s*(\w+)\s*(?=[=,]|$)", rest)])
        self.values = collections.defaultdict(list)
        self.loops = collections.defaultdict(list)  # the limits of each loop counter
        for _, name, limit, _ in _LOOP.findall(code):
            self.loops[name].append(limit.partition("&&")[0].strip())
        for name, start in _COUNTS_DOWN.findall(code):
            self.loops[name].append(start.strip())
        self.growing = {a or b for a, b in re.findall(r"(\w+)\s*\+\+|\+\+\s*(\w+)", code)}
        for name, operator, value in _ASSIGNMENT.findall(code):
            self.values[name].append(value.strip())
            self.growing.update([name] if operator else [])
        self.growing -= self.loops.keys()
        for name, result in (*_FUNCTION.findall(code), *_MACRO.findall(code)):
            if name not in ("if", "while", "switch"):  # a helper may compute the offset
                self.values[name].append(result.strip())
        self._sizes = sizes
        self._macros = set(re.findall(r"#\s*define\s+(\w+)", code))

    def _sources(self, name: str) -> list[str]:
        return self.loops.get(name) or self.values.get(name, [])

    def is_large(self, text: str, seen: Collection[str] = ()) -> bool:
        """Whether an expression may grow with the sizes. A value that is loaded does not."""
        text = re.sub(r"\w+\s*\[[^\]]*\]|sizeof\s*\([^()]*\)", "1", text)
        if re.search(r"[%&]\s*\d+\w*$", text):
            return False
        names = {
            re.sub("^(narrow|wide)__", "", name)
            for name in re.findall(r"\b(?!\d)\w+\b(?!\()", text)
        }
        return any(
            name in self._sizes
            or name in self.growing
            or not self._sources(name)
            or any(self.is_large(each, {*seen, *names}) for each in self._sources(name))
            for name in names.difference(seen, self._macros)
            if not name.isupper()
            or name in self.narrow
            or name in self._sizes
            or name in self.values
        )

    def is_product(self, text: str, seen: Collection[str] = ()) -> bool:
        """Whether an expression may exceed every size."""
        text = re.sub(r"\[[^\]]*\]|/\s*\w+\s*\)?\s*\*\s*\w+", "", text)  # n / 8 * 8 is at most n
        if _HAS_PRODUCT.search(text) and self.is_large(text):
            return True
        names = {re.sub("^(narrow|wide)__", "", name) for name in NAME.findall(text)}
        names = names.difference(seen, self._sizes)
        return any(
            name in self.growing
            or any(self.is_product(each, {*seen, *names}) for each in self._sources(name))
            for name in names
        )

    def addressing(self) -> tuple[list[str], set[str]]:
        """The expressions that addresses and loop limits are computed from, and their names."""
        pointers = re.findall(r"\*\s*(?:(?:const|\w*restrict\w*)\s+)*(\w+)\s*[,)=]", self.code)
        texts = re.findall(r"\[(?=((?:[^\[\]]|\[[^\]]*\])*)\])", self.code)
        texts += re.findall(rf"\b(?:{'|'.join(pointers) or '$^'})\s*\+=?([^;,=]*)", self.code)
        texts += re.findall(r"\bmem(?:cpy|set|move)\s*\(([^;]*)", self.code)
        texts += (limit for limits in self.loops.values() for limit in limits)
        names: set[str] = set()
        for text in texts:  # the list grows
            for name in set(NAME.findall(text)) - names:
                names.add(name)
                texts += self.values.get(name, ())
        return texts, names


def _suspects(variables: _Variables, sizes: Collection[str]) -> Iterator[str]:
    texts, names = variables.addressing()
    parameters = set(re.findall(rf"{variables.type}\s+(\w+)\s*[,)]", variables.code))
    for name in sorted(variables.narrow & names):
        original = name.removeprefix("narrow__")
        if name in variables.growing or (name != original and variables.is_product(original)):
            yield original
        for value in variables.values.get(name, ()):
            yield from [f"{name} = {value}"] if variables.is_product(value) else []
        for limit in variables.loops.get(name, ()):
            # A 64-bit parameter that no size is named after may be one, or their product.
            is_known = limit in sizes or limit in variables.narrow or limit in variables.values
            is_unknown = limit.isidentifier() and not is_known and variables.is_large(limit)
            yield from [f"{name} < {limit}"] if is_unknown or variables.is_product(limit) else []
        if name in parameters and name not in sizes:  # the caller may pass a product
            for function in re.findall(
                rf"(\w+)\s*\([^()]*{variables.type}\s+{name}\s*[,)]", variables.code
            ):
                calls = re.findall(rf"\b{function}\s*\(([^;{{]*)\);", variables.code)
                passed = (each.strip() for call in calls for each in call.split(","))
                yield from (e for e in passed if "+" not in e and variables.is_product(e))
    for text in texts:
        for operands in _PRODUCT.findall(text):
            used = NAME.findall(product := " * ".join(operands))
            is_narrow = all(name in variables.narrow or name.isupper() for name in used)
            yield from [product] if is_narrow and variables.is_large(product) else []
        for cast in re.findall(rf"{variables.type}\s*[)>]\s*(\((?:[^()]|\([^()]*\))*\))", text):
            yield from [cast] if variables.is_product(cast) else []


@functools.lru_cache(maxsize=64)
def find_narrow_offset(code: str, sizes: tuple[str, ...]) -> NarrowOffset | None:
    """The first offset that may be computed in 32 bits. Only a run can show that it overflows."""
    if not re.search(rf"\b(?:{_TYPE})\b", code):
        return None
    if (text := next(_suspects(_Variables(code, sizes), sizes), None)) is None:
        return None
    return NarrowOffset(
        " ".join(re.sub(r"(narrow|wide)__|__\d+", "", text).split()),
        may_be_unsigned=bool(
            re.search(r"\b(?:unsigned(?!\s+(?:long|char))|uint32_t|uint)\b", code)
        ),
        may_count_bytes=bool(re.search(r"\bsizeof\b|\b(?:char|uint8_t)\s*\*\s*\)|\bmem\w+", code)),
    )


@functools.lru_cache(maxsize=64)
def find_narrow_sizes(code: str, sizes: tuple[str, ...]) -> list[str]:
    """The 64-bit sizes that the code keeps in 32 bits, as in `for (int i = 0; i < n; i++)`."""
    if not re.search(rf"\b(?:{_TYPE})\b", code) or _CHECKS_THE_LIMIT.search(code):
        return []
    variables = _Variables(code, sizes)
    declared = rf"{variables.type}\s+(\w+)\s*=\s*([^;,]+)[;,](?:\s*\1\b[^<>;]*<=?([^;&]+)[;&])?"
    held = [text for _, *texts in re.findall(declared, variables.code) for text in texts]
    held += (name[8:] for name in variables.narrow if name.startswith("narrow__"))
    held += (text for name in variables.narrow for text in variables.values.get(name, ()))
    found = {re.sub(r"\s*[-+]\s*\d+$", "", text.strip()) for text in held}
    return [size for size in sizes if size in found and size not in variables.narrow]
