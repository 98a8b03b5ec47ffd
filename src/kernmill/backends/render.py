"""Expands a variant's Jinja template, or reads its plain source."""

import posixpath
import re
import threading
import traceback
import types
from collections.abc import Iterable, Mapping
from typing import Any

import jinja2
import jinja2.ext
import jinja2.lexer
import jinja2.sandbox

from kernmill_runtime.dtypes import DTYPES, DTypeName
from kernmill_runtime.expressions import FUNCTIONS, parse

from ..cache.dependency_tracker import DependencyTracker
from ..errors import BuildError
from ..model.project import KERNELS
from ..model.source import Language
from ..model.variants import Variant
from ..util.files import digest
from ..util.text import EncodingError, decode_file

MAX_CHARACTERS = 16 << 20
MAX_ITERATIONS = 1_000_000
_TOO_LONG = f"a rendered source may have at most {MAX_CHARACTERS:,} characters"

_CODE = r"\{%[-+]?\s*raw\b.*?\bendraw\s*[-+]?%\}|\{%.*?%\}|\{\{.*?\}\}"
_TAG = re.compile(_CODE + r"|\{#.*?#\}", re.DOTALL)
# A comment that shares its line with code is removed together with the spaces beside it.
_ONE_LINE = r"\{#(?!-)(?:(?!#\})[^\n])*(?<!-)#\}"
_INLINE_COMMENT = re.compile(
    rf"(?<=\S)[ \t]+{_ONE_LINE}[ \t]*$|(?<!\S){_ONE_LINE}[ \t]*(?=\S)|(?P<kept>{_TAG.pattern})",
    re.DOTALL | re.MULTILINE,
)
_MARK = re.compile("\0([^\0]*)\0")


class _TemplateObject:
    """A dtype or a target in a template. It prints as `spelling`, and equals that or its name."""

    def __init__(self, spelling: str, attributes: Mapping[str, Any]) -> None:
        self._spelling = spelling
        self.__dict__.update(attributes)

    def __str__(self) -> str:
        return self._spelling

    def __eq__(self, other: object) -> bool:
        return str(other) == self._spelling or self.__dict__["name"] == str(other)

    def __hash__(self) -> int:
        return hash(self.__dict__["name"])


def _dynamic_option(option: str) -> jinja2.Undefined:
    hint = (
        f"{option} is dynamic, so a template cannot read it; use the function's parameter, or "
        f"options.{option} for the list of its values"
    )
    return jinja2.StrictUndefined(hint)


class _WholeLines(jinja2.ext.Extension):
    """Removes each line that holds only tags, and keeps the newline of every other line.

    `trim_blocks` alone would join `#pragma x {% endif %}` to the next line.
    """

    def preprocess(self, source: str, name: str | None, filename: str | None = None) -> str:
        source = _INLINE_COMMENT.sub(lambda found: found["kept"] or "", source)
        pieces, line, position = [], "", 0
        for tag in _TAG.finditer(source):
            between, text = source[position : tag.start()], tag[0]
            line = (line + between + ("x" if text.startswith("{{") else "")).rpartition("\n")[2]
            position = tag.end()
            ends_a_line = line.strip() and source.startswith("\n", position)
            if ends_a_line and not text.startswith("{{") and text[-3] not in "+-":
                text = re.sub(r"^\{#[-+]?", "{#-", text[:-2]) + "+" + text[-2:]
            pieces += [between, text]
        return "".join(pieces) + source[position:]


class _LineMarks(jinja2.ext.Extension):
    """Starts each line of a template's literal text with its file name and line number."""

    def filter_stream(self, stream: jinja2.lexer.TokenStream) -> Iterable[jinja2.lexer.Token]:
        for token in stream:
            if token.type == "data":
                lines = re.findall(r"[^\n]*\n|[^\n]+", token.value)
                numbered = enumerate(lines, token.lineno)
                marked = "".join(f"\0{stream.name}:{number}\0{line}" for number, line in numbered)
                token = token._replace(value=marked)
            yield token


class _Environment(jinja2.sandbox.SandboxedEnvironment):
    """The sandbox keeps templates from reading anything that the build does not track."""

    intercepted_binops = frozenset(("*", "**"))

    def __init__(self, renderer: "Renderer", language: Language, marks: bool) -> None:
        extensions: list[Any] = [_WholeLines, "jinja2.ext.do", "jinja2.ext.loopcontrols"]
        super().__init__(
            loader=jinja2.FunctionLoader(renderer.template),
            undefined=jinja2.StrictUndefined,
            extensions=[*extensions, _LineMarks] if marks else extensions,
            finalize=language.spell_value,
            trim_blocks=True,
            lstrip_blocks=True,
            keep_trailing_newline=True,
            auto_reload=False,
        )
        self._exists = renderer.tracker.exists
        self.globals.update({name: FUNCTIONS[name][0] for name in ("cdiv", "next_pow2", "log2")})
        self.globals.update(min=min, max=max, abs=abs, range=self._range)
        self.counters = threading.local()  # the loop iterations of each thread's current render
        del self.globals["lipsum"], self.filters["random"]

    def _range(self, *bounds: Any) -> range:
        # `+` makes an undefined bound raise an error that names it.
        numbers = range(*(+bound for bound in bounds))
        self.counters.iterations += len(numbers)
        if self.counters.iterations > MAX_ITERATIONS:
            raise OverflowError(f"a template may loop at most {MAX_ITERATIONS:,} times")
        return numbers

    def call_binop(self, context: Any, operator: str, left: Any, right: Any) -> Any:
        if operator == "**":
            return parse("base ** exponent")({"base": +left, "exponent": +right})
        for repeated, times in ((left, right), (right, left)):
            is_repeat = isinstance(repeated, str | list | tuple) and isinstance(times, int)
            if is_repeat and len(repeated) * times > MAX_CHARACTERS:
                raise OverflowError(_TOO_LONG)
        return left * right

    def join_path(self, template: str, parent: str) -> str:
        """Looks beside the including template first, and then in kernels/."""
        beside = posixpath.normpath(posixpath.join(posixpath.dirname(parent), template))
        shared = posixpath.normpath(posixpath.join(KERNELS, template))
        return shared if not self._exists(beside) and self._exists(shared) else beside


class Renderer:
    """Renders the variants of one implementation. Each file is read once."""

    def __init__(self, tracker: DependencyTracker) -> None:
        self.tracker = tracker
        self.digests: dict[str, str] = {}
        self._texts: dict[str, str] = {}
        self._environments: dict[bool, _Environment] = {}

    def _text(self, path: str) -> str:
        if path not in self._texts:
            content = self.tracker.read(path)
            self.digests[path] = digest(content)
            self._texts[path] = decode_file(path, content)
        return self._texts[path]

    def template(self, path: str) -> tuple[str, str, None] | None:
        return (self._text(path), path, None) if self.tracker.exists(path) else None

    def _expand(self, variant: Variant, language: Language, marks: bool) -> str:
        if marks not in self._environments:
            self._environments.setdefault(marks, _Environment(self, language, marks))
        names = {
            "options": types.SimpleNamespace(**variant.kernel.signature.options),
            **{name: _dynamic_option(name) for name in variant.implementation.dynamic},
            **variant.choices,
            **language.names,
            "name": variant.symbol,
            "target": _TemplateObject(variant.target.name, variant.target.facts),
        }
        for variable, dtype in variant.types.items():
            attributes = {"name": DTypeName(dtype), "size": DTYPES[dtype].size}
            attributes |= {"bits": DTYPES[dtype].bits, **language.dtype_facts(DTYPES[dtype])}
            names[variable] = _TemplateObject(language.spell_dtype(DTYPES[dtype]), attributes)
        pieces, length = [], 0
        self._environments[marks].counters.iterations = 0
        template = self._environments[marks].get_template(variant.implementation.source)
        for piece in template.generate(names):
            pieces.append(piece)
            if (length := length + len(piece)) > MAX_CHARACTERS:
                raise OverflowError(_TOO_LONG)
        return "".join(pieces)

    def _located_error(self, error: Exception, source: str) -> BuildError:
        if isinstance(error, EncodingError):
            return error
        if isinstance(error, jinja2.TemplateSyntaxError):
            return BuildError(f"{error.filename}:{error.lineno}: {error.message}")
        frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename in self._texts]
        place = f"{frames[-1].filename}:{frames[-1].lineno}" if frames else source
        if isinstance(error, jinja2.TemplateNotFound):
            return BuildError(f"{place}: the template {error.name} does not exist")
        return BuildError(f"{place}: {error}")

    def render(self, variant: Variant, language: Language) -> str:
        source = variant.implementation.source
        if generated := variant.implementation.generated:
            return generated.source
        if module := variant.implementation.module:
            return f"import {module}\n"
        if not variant.implementation.is_template:
            return self._text(source).rstrip() + "\n"
        try:
            return self._expand(variant, language, marks=False).strip("\n").rstrip() + "\n"
        except Exception as error:  # a template can raise anything that Python can
            raise self._located_error(error, source) from None

    def origins(self, variant: Variant, language: Language) -> list[str | None]:
        """For each line of `render`'s text, the file and line that it came from, if known."""
        lines = self.render(variant, language).split("\n")[:-1]
        if not variant.implementation.is_template:
            return [f"{variant.implementation.source}:{n + 1}" for n in range(len(lines))]
        try:
            marked = self._expand(variant, language, marks=True).split("\n")
        except Exception:  # the marks can make a filter fail
            marked = []
        while marked and not _MARK.sub("", marked[0]):
            del marked[0]
        origins: list[str | None] = [None] * len(lines)
        for number, (line, marked_line) in enumerate(zip(lines, marked, strict=False)):
            if _MARK.sub("", marked_line).split() == line.split():
                origins[number] = next(reversed(_MARK.findall(marked_line)), None)
        return origins
