"""Prepares a verification to measure which lines of the variant's source its cases reach."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace

from ..errors import BuildError
from ..execute.action import HERE, source_mark
from ..model.artifact import Artifact
from ..model.source import SourceCode
from ..util.files import digest_json
from ..verify.action import TracedCopy, VerifyAction
from .context import BuildContext
from .variant_source import VariantSource

_BRANCH = re.compile(r"(?<!#)\b(?:if|switch|while|goto)\b")
_NO_STATEMENT = re.compile(r"[{}\s;]*(?:else)?[{\s]*")


def with_coverage(action: VerifyAction, artifact: Artifact) -> VerifyAction:
    """Coverage costs a second compile, so a large source gets it only with `cases=full`."""
    key, code = action.key, artifact.code
    lines = [line for file in code.files for line in file.lines.values()]
    is_native = artifact.variant.target.system == "linux" and not key.machine.stand_in
    is_traceable = is_native and artifact.variant.target.kind == "cpu" and HERE in action.devices
    is_wanted = code.facts.is_small or key.verification.memory
    if not (is_traceable or key.machine.evidence == "interpreted") or not is_wanted:
        return action
    if (
        key.calls
        or artifact.variant.implementation.generated
        or not any(map(_BRANCH.search, lines))
    ):
        return action
    return action._replace(key=replace(key, covered_code=digest_json(lines)))


def _line_positions(code: SourceCode) -> dict[str, int]:
    lines = ((file, number, text) for file in code.files for number, text in file.lines.items())
    return {
        f"{file.compiled_as}:{number + file.line_offset}": position
        for position, (file, number, text) in enumerate(lines)
        if not _NO_STATEMENT.fullmatch(text)
    }


def _traced_library(context: BuildContext, source: VariantSource) -> bytes:
    if (action := source.backend.traced(source.variant, source.texts())) is None:
        return b""
    product = context.composites.run_as_subactions(
        action._replace(source_digest=digest_json(action.sources))
    )
    if product.failure:
        raise BuildError(product.failure.message)
    return product.files[source.backend.artifact_names(source.variant)[0]]


def with_traced_copy(
    context: BuildContext, source: VariantSource, code: SourceCode, action: VerifyAction
) -> VerifyAction:
    """Adds what the worker needs for coverage. It is called only if the verification must run."""
    if not action.key.covered_code:
        return action
    traced = TracedCopy(_line_positions(code))
    try:
        if not action.key.machine.stand_in:
            library = _traced_library(context, source)
            if blocks := library and source.backend.traced_blocks(library, traced.lines):
                traced = traced._replace(library=library, blocks=sorted(blocks.items()))
            elif library:
                traced = traced._replace(trouble="the library has no symbols or no line table")
    except BuildError:
        traced = traced._replace(trouble="the source does not build with -O0 -fsanitize-coverage")
    return action._replace(local_paths=action.local_paths._replace(traced=traced))


def unreached_places(
    source: VariantSource, code: SourceCode, positions: Sequence[int]
) -> list[str]:
    """Each as "file:line", in a template or a header. A verdict holds only positions among the
    lines of code, so that it outlives an edit to a comment."""
    if not positions:
        return []
    lines = [(file, number) for file in code.files for number in file.lines]
    places = []
    for file, number in map(lines.__getitem__, positions):
        if file.source_number is None:
            places.append(f"{os.path.normpath(file.compiled_as)}:{number}")
        else:
            skipped = source.render()[file.source_number].lines_before
            places.append(f"{source_mark(file.source_number)}:{number + skipped}")
    return list(dict.fromkeys(source.point_at_origins("\n".join(places)).split("\n")))
