"""Derives from a variant's source what verification needs to know about it."""

import re
from collections.abc import Iterator, Sequence

from kernmill_runtime.dtypes import DTYPES

from ..model.artifact import CallSpec
from ..model.source import CodeFile, SourceCode, SourceFacts
from ..model.variants import Variant
from .narrow_integers import find_narrow_offset, find_narrow_sizes
from .source_text import code_lines
from .thresholds import find_thresholds

_SMALL_SOURCE = 6000  # characters of code, with its headers and without comments or indentation
_BRANCH = re.compile(r"(?<!#)\b(?:if|for|while|case)\b|\?")
_NARROW_LIMIT = "127 * 2 ** 24"  # leaves room below 2 ** 31 for a loop's last step


def _takes_narrow_sizes(call_spec: CallSpec, sizes: Sequence[str]) -> bool:
    """Whether a prototype or a cast in `call` gives the function a size in 32 bits."""
    passed = [each for launch in call_spec.launches for each in launch["parameters"]]
    texts = [*call_spec.guards, *(text for text, kind in passed if kind.endswith("int32"))]
    return not set(sizes).isdisjoint(re.findall(r"\w+", " ".join(texts)))


def _element_limits(variant: Variant, counts_bytes: bool) -> Iterator[str]:
    for tensor in variant.signature.tensors:
        size = DTYPES[tensor.dtype(variant.types).name].size if counts_bytes else 1
        limit = f"numel({tensor.name}){f' * {size}' if size > 1 else ''} < {_NARROW_LIMIT}"
        if tensor.shape and (
            size > 1 or len(tensor.shape) > 1 or not tensor.shape[0].text.isidentifier()
        ):
            yield limit


def scan(
    variant: Variant, call_spec: CallSpec, files: Sequence[CodeFile], reached: Sequence[str] = ()
) -> SourceCode:
    """`reached` is Python that is scanned in place of the files, if there is any."""
    signature = variant.signature
    lines = [line for text in reached for line in code_lines(text, True).values()]
    lines = lines or [line for file in files for line in file.lines.values()]
    sizes = tuple(signature.sizes)
    arguments = [*sizes, *(scalar.name for scalar in signature.scalars)]
    is_small = sum(map(len, lines)) <= _SMALL_SOURCE and not variant.implementation.generated
    offset, guards, branches = None, list[str](), 0
    if variant.target.kind == "cpu" and not variant.implementation.generated:
        code = "\n".join(lines)
        branches = len(_BRANCH.findall(code))
        guards += (f"{size} < {_NARROW_LIMIT}" for size in find_narrow_sizes(code, sizes))
        takes_narrow_sizes = _takes_narrow_sizes(call_spec, sizes)
        offset = find_narrow_offset(code, sizes) if is_small or takes_narrow_sizes else None
        if offset and takes_narrow_sizes:  # such a function is not meant for large tensors
            guards += _element_limits(variant, offset.may_count_bytes)
    has_throw = any("throw" in line for line in lines)
    thresholds = find_thresholds(lines, variant.choices, arguments)
    return SourceCode(files, SourceFacts(thresholds, is_small, offset, guards, has_throw, branches))
