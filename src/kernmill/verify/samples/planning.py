"""Finds the samples that a variant of a captured function is verified on."""

from ...model.artifact import Artifact
from ...model.captured import CapturedOptions
from ...samples.index import SampleIndex
from ...samples.storage import CAPTURES
from .action import CapturedBinary, SampleSet


def captured_binary(artifact: Artifact) -> CapturedBinary:
    options, spec = CapturedOptions.of(artifact.variant.implementation), artifact.call_spec
    assert artifact.compiled.memory_use is not None
    described = options.arguments, spec.launches[0], spec.needs, artifact.compiled.memory_use
    return CapturedBinary(artifact.binary_digest, *described)


def find_samples(artifact: Artifact, index: SampleIndex | None) -> SampleSet | str:
    """Returns the reason if there are none."""
    variant, captured = artifact.variant, artifact.call_spec.captured
    launched_with = CapturedOptions.of(variant.implementation).stands_for
    assert captured is not None
    if captured_binary(artifact).memory.casts_to_pointers:
        return "it casts integers to pointers, so no sample holds all of its memory"
    if not index or not index.by_path:
        return f"{CAPTURES}/ has no sample to replay; run `kernmill capture`"
    if cases := index.uses(launched_with, captured["fingerprint"]):
        return SampleSet(captured_binary(artifact), cases, is_general=not variant.hinted)
    if all(each.fingerprint != captured["fingerprint"] for each in index.by_path.values()):
        changed = "the function has changed since its samples were taken"
        advice = "run `kernmill capture` again"
        if all(each.target is None for each in index.by_path.values()):
            advice += ", and on a GPU if it reads a global whose value depends on that"
        return f"{changed}; {advice}. If a variable sets a global, build with the program's value"
    return "no sample has this specialization and config; run `kernmill capture` again"
