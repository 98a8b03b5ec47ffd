"""Mistakes in a config that show once its variants are compiled: a shape that none of them takes,
and a misspelt tunable."""

import difflib
import re
from collections.abc import Callable, Iterable, Iterator, Sequence

from kernmill_runtime.errors import ExpressionError
from kernmill_runtime.expressions import parse, quote

from ..errors import BuildError
from ..model.abbreviations import shortened
from ..model.spec import Implementation, KernelSpec, Workload
from ..model.strides import layout_reads
from ..model.variants import Variant
from ..model.workloads import workload_scope
from ..package.fragments import Outcome
from ..records.record import shape_text
from ..util.text import decode
from .variant import VariantResult

_CLOSE = 0.7  # difflib's ratio; `warps` is that close to `num_warps`
_MAX_SHAPES = 8  # in one message


def _refusal(variant: Variant, shape: Workload, outcome: Outcome | None) -> str | None:
    """Why the variant surely takes no call of this shape. Empty if that is no call of its flavor.

    A shape says nothing of strides, or of the scalars and options that it leaves out.
    """
    signature = variant.signature
    if not variant.applicable_shapes([shape]):
        return ""
    unknown = {*(each.name for each in signature.scalars), *signature.options} - shape.keys()
    for name, size in signature.derived.items():
        unknown.update([name] if unknown.intersection(size.names) else ())
    for tensor in signature.tensors:
        is_open = any(unknown.intersection(size.names) for size in tensor.shape or ())
        unknown.update([tensor.name] if is_open or tensor.is_transposable else ())
    try:
        scope = workload_scope(signature, variant.types, shape)
    except BuildError:
        return ""
    if signature.given(scope).zero_sizes(scope):  # such a call may need no launch
        return None
    scope |= variant.constants(variant.implementation.call_clauses)
    guards = [each.expression.text for each in variant.guards]
    guards += outcome.artifact.call_spec.guards if outcome and outcome.artifact else ()
    for guard in guards:
        if unknown.isdisjoint(parse(guard).names) and not layout_reads([guard], signature):
            try:
                if not parse(guard)(scope):
                    short = shortened(guard, variant.implementation.abbreviations)
                    return f"{variant.name} needs {quote(parse(short), scope)}"
            except ExpressionError as error:
                return f"for {variant.name}, {error}"
    is_unfit = outcome and outcome.artifact and outcome.artifact.compiled.rejected
    return f"{variant.name} {outcome.reason}" if outcome and is_unfit else None


def uncovered_shapes(
    kernel: KernelSpec, outcomes: Sequence[Outcome], all_variants: Callable[[], Iterable[Variant]]
) -> Iterator[str]:
    """`all_variants` includes those that this build leaves out. They count by their config."""
    built = {each.variant.id: each for each in outcomes}
    if not any(each.status == "ok" for each in outcomes):
        return
    shapes = {shape_text(shape): shape for own in kernel.implementations for shape in own.shapes}
    others: list[Variant] | None = None
    count = 0
    for text, shape in shapes.items():
        if any(_refusal(each.variant, shape, each) is None for each in outcomes):
            continue
        others = list(all_variants()) if others is None else others
        reasons = []
        for variant in others:
            if (reason := _refusal(variant, shape, built.get(variant.id))) is None:
                break
            reasons += [(variant.hinted, reason)] if reason else []
        else:
            if reasons and (count := count + 1) <= _MAX_SHAPES:
                why = min(reasons, key=lambda each: each[0])[1]
                yield f"no variant takes the shape {text}: {why}"


def _misspelt(
    own: Implementation, results: Sequence[VariantResult], read: Callable[[str], bytes]
) -> Iterator[str]:
    tunables = {name: None for group in own.tunables for name in group}
    clauses = *own.call_clauses, *own.constraints
    used = {name for each in clauses for name in each.expression.names}
    used.update(name for each in own.abbreviations.values() for name in each.names)
    entries = " ".join(launch.entry or "" for launch in own.launches)
    used.update(re.findall(r"\w+", f"{entries} {own.backend_options}"))
    if used >= tunables.keys() or own.generated or own.backend.generates_source:
        return
    source = results[0].source
    compiled = [each.compiled for each in results if each.compiled]
    paths = {*source.renderer.digests, *(path for each in compiled for path in each.included)}
    code = "\n".join(decode(read(path)) for path in sorted(paths))
    names = source.backend.tunable_names(code, [each.artifact.compiled for each in compiled])
    if names is None:
        return
    tags = " ".join(re.findall(r"(?s)\{[{%].*?[%}]\}", code)) if own.is_template else ""
    used.update(re.findall(r"\w+", tags))
    real = set(re.findall(r"(\w+)\s*(?:\|\s*(?:default|d)\b|is (?:not |un)?defined)", tags))
    real = (real | {*names.settable}) - tunables.keys() | {*names.options}
    by_lower_case = {name.lower(): name for name in sorted(real)}
    for name in (each for each in tunables if each not in {*used, *names.read, *names.options}):
        for near in difflib.get_close_matches(name.lower(), by_lower_case, 1, _CLOSE):
            meant = by_lower_case[near]
            yield f"nothing reads the tunable {name} of {own.name}; did you mean {meant}?"


def misspelt_tunables(
    results: Sequence[VariantResult], read: Callable[[str], bytes]
) -> Iterator[str]:
    """Tunables that nothing reads, and whose names are close to one that could be set."""
    by_name: dict[str, list[VariantResult]] = {}
    for each in (each for each in results if each.is_ok):
        by_name.setdefault(each.source.variant.implementation.name, []).append(each)
    for own in by_name.values():
        yield from _misspelt(own[0].source.variant.implementation, own, read)
