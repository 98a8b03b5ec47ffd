"""Converts a mapping to a YAML config, and the sources and functions in it to files."""

import ast
import functools
import json
import numbers
import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ..errors import BuildError
from ..util.text import c_code, encode
from .functions import FUNCTION, module_of_function
from .generated_file import CONFIG, PREFIX, GeneratedFile, unindented

_MAX_DEPTH = 16
_FUNCTION_KEY = ("reference", "function")
_MAX_LINES = 200_000
_SUFFIXES = {"triton": "py", "cuda": "cu", "amdgcn": "s"}  # any other is the backend's name
_YAML_FLOATS = {"inf": ".inf", "-inf": "-.inf", "nan": ".nan"}
# A statement, or one name in braces. C's `{{a, b}, {c, d}}` and `{{0}}` are neither.
_JINJA = re.compile(r"\{%[-+]?\s*[a-z]+\b|\{\{-?\s*[A-Za-z_][^,;{}]*\}\}")
_CXX_ONLY = re.compile(
    r"\btemplate\s*<|\bnamespace\b[\s\w]*[{;]|(?<!\[\[)\b\w+::\w|\w_cast\s*<|\bconstexpr\b"
    r"|\bclass\s+\w+\s*[{:]|\bauto[\s&*]+\w+\s*[=:]|\bthrow\s+\w|=\s*new\s+\w|\bnullptr\b"
)
_PYTHON = re.compile(r"\n|^\s*(def\s|lambda\b.*:)")

Keys = tuple[object, ...]


def _is_cxx(text: str) -> bool:
    """Guesses for a source without a file name. One that tests __cplusplus compiles as C."""
    has_cxx_directive = re.search(r'(?m)^\s*(extern\s*"C"|#\s*include\s*<\w+>)', text)
    return "__cplusplus" not in text and bool(has_cxx_directive or _CXX_ONLY.search(c_code(text)))


def _label(keys: Keys) -> str:
    return "config" + "".join(f"[{key!r}]" for key in keys)


def _dtype_name(value: object) -> str | None:
    if isinstance(value, np.dtype):
        return str(value.name)
    if isinstance(value, type) and issubclass(value, np.generic | float | int):
        return str(np.dtype(value).name)
    is_from_torch = (type(value).__module__, type(value).__name__) == ("torch", "dtype")
    return str(value).removeprefix("torch.") if is_from_torch else None


def _function_in_text(text: str, kernel: str, label: str) -> str:
    try:
        statements = ast.parse(text).body
    except SyntaxError as error:
        raise BuildError(f"{label}:{error.lineno}: SyntaxError: {error.msg}") from None
    names = [each.name for each in statements if isinstance(each, ast.FunctionDef)]
    if not names:
        raise BuildError(f"{label}: the text defines no function")
    return next((name for name in ("reference", kernel) if name in names), names[-1])


class _ConfigWriter:
    """One value goes on each line, so an error's line number identifies the value."""

    def __init__(self, kernel: str, origin: str, inputs: Sequence[str]) -> None:
        self.files: dict[str, GeneratedFile] = {}
        self.lines: list[str] = []
        self.origins: dict[int, str] = {}
        self._kernel = kernel
        self._origin = origin
        self._inputs = inputs

    def _file(self, keys: Keys, suffix: str, file: GeneratedFile) -> str:
        """Names the file after its keys, so that edits elsewhere in the mapping keep it cached."""
        stem = re.sub(r"\W", "_", "_".join(map(str, (PREFIX, *keys))), flags=re.ASCII)[:200]
        while f"{stem}.{suffix}" in self.files:
            stem += "_"
        self.files[f"{stem}.{suffix}"] = file
        return f"{stem}.{suffix}"

    def _source(self, text: str, keys: Keys, backend: str) -> str:
        suffix = _SUFFIXES.get(backend, re.sub(r"\W", "", backend) or "c")
        if suffix == "c" and _is_cxx(text):
            suffix = "cpp"
        if _JINJA.search(text):
            suffix += ".j2"
        return self._file(keys, suffix, GeneratedFile(encode(unindented(text)), _label(keys)))

    def _python(self, text: str, keys: Keys) -> str:
        text, function = unindented(text), FUNCTION
        if re.match(r"\s*lambda\b", text):
            text = f"import numpy as np; {function} = ({text}\n)"
        else:
            function = _function_in_text(text, self._kernel, _label(keys))
        return f"{self._file(keys, 'py', GeneratedFile(encode(text), _label(keys)))}:{function}"

    def _text(self, value: object, keys: Keys, backend: str) -> str:
        key = next((key for key in reversed(keys) if isinstance(key, str)), None)
        if isinstance(value, str):
            if keys[2:3] == ("source",) and re.search(r"[\n{;]", value):
                return self._source(value, keys, backend)
            is_function = key in ("reference", "generator") or keys in (("data",), _FUNCTION_KEY)
            if is_function and _PYTHON.search(value):
                return self._python(value, keys)
            return value
        if isinstance(value, os.PathLike):
            return os.fsdecode(os.path.expanduser(value)).removeprefix(f"{self._origin}/")
        if name := _dtype_name(value):
            return name
        if callable(value) and keys[2:3] == ("source",):
            raise BuildError(f"{_label(keys)}: a source is a path or text, and not a function")
        if callable(value):
            inputs = self._inputs if keys in (("reference",), _FUNCTION_KEY) else ()
            file = module_of_function(value, _label(keys), self._origin, inputs)
            return f"{self._file(keys, 'py', file)}:{FUNCTION}"
        raise BuildError(f"{_label(keys)}: a config cannot hold a {type(value).__name__}")

    def _scalar(self, value: object, keys: Keys, backend: str) -> str:
        if value is None:
            return "null"
        if isinstance(value, bool | np.bool_):
            return "true" if value else "false"
        if isinstance(value, numbers.Integral):
            return str(int(value))
        if isinstance(value, numbers.Real):
            return _YAML_FLOATS.get(text := repr(float(value)), text)
        return json.dumps(self._text(value, keys, backend), ensure_ascii=False)

    def _line(self, text: str, keys: Keys) -> None:
        if len(self.lines) >= _MAX_LINES or len(keys) > _MAX_DEPTH:
            raise BuildError(f"{_label(keys[:4])} is too large for a config, or holds itself")
        self.lines.append("  " * (len(keys) - 1) + text)
        self.origins[len(self.lines)] = _label(keys)

    def write(self, prefix: str, value: object, keys: Keys, backend: str = "") -> None:
        """`prefix` is the value's key with its colon, or the dash of a list's item."""
        if isinstance(value, np.ndarray):
            value = value.tolist()
        if isinstance(value, set | frozenset):
            value = sorted(value, key=lambda each: (len(str(each)), str(each)))
        line = functools.partial(self._line, keys=keys)
        if isinstance(value, Mapping):
            line(prefix if value else f"{prefix} {{}}")
            for key, each in value.items():
                named = f"{json.dumps(str(key), ensure_ascii=False)}:"
                self.write(named, each, (*keys, key), str(value.get("backend", backend)).lower())
        elif isinstance(value, Iterator):
            raise BuildError(f"{_label(keys)}: an iterator can be read only once; give a list")
        elif isinstance(value, Collection) and not isinstance(value, str | bytes):
            line(prefix if len(value) else f"{prefix} []")
            for position, each in enumerate(value):
                self.write("-", each, (*keys, position), backend)
        else:
            line(f"{prefix} {self._scalar(value, keys, backend)}")


def files_of_mapping(
    config: Mapping[str, Any], kernel: str, origin: str
) -> dict[str, GeneratedFile]:
    groups = (config.get(role) for role in ("inputs", "updates"))
    inputs = [str(name) for group in groups if isinstance(group, Mapping) for name in group]
    writer = _ConfigWriter(kernel, origin, inputs)
    # Errors about the whole config point at line 1, so that line must not be a key of the caller's.
    writer.lines.append("_:")
    for key, value in config.items():
        if key != "name":
            writer.write(f"{json.dumps(str(key), ensure_ascii=False)}:", value, (key,))
    text = "\n".join([*writer.lines, ""])
    return writer.files | {CONFIG: GeneratedFile(encode(text), "config", writer.origins)}
