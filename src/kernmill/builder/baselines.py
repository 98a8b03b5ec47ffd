"""Gives the verification of a captured variant the config that the program ran, to compare with."""

from dataclasses import replace

from ..model.artifact import Artifact
from ..model.captured import CapturedOptions
from ..model.variants import Variant
from ..samples.index import SampleIndex, SampleUse, launch_key, match_key
from ..verify.action import VerifyAction
from ..verify.samples.action import Baseline, SampleSet
from ..verify.samples.planning import captured_binary
from .context import BuildContext
from .variant_source import VariantSource


def _variant_that_ran(variant: Variant, samples: SampleIndex, case: SampleUse) -> Variant:
    """It has the config's own spelling if that still lists it, so its compile is a cache hit."""
    ran = samples.by_path[case.path].ran
    listed = (CapturedOptions.of(each).arguments for each in variant.kernel.implementations)
    matching = (each for each in listed if match_key(each) == launch_key(ran))
    arguments = next(matching, ran.specialization)
    options = replace(
        CapturedOptions.of(variant.implementation), arguments=arguments, is_listed=True
    )
    return replace(variant, implementation=replace(variant.implementation, backend_options=options))


def _compile(context: BuildContext, source: VariantSource, variant: Variant) -> Baseline | None:
    runner, backend = context.runner, source.backend
    digests = " ".join(source.digests.values())
    action = backend.compile_action(variant)._replace(source_digest=digests, sources=source.texts())
    with runner.services.exclusive(key := runner.key(action)):
        known = runner.look_up(action, key) or runner.fetch(action, key)
        result, files = runner.with_files(known) or runner.perform(action, key)
    if result.failure or result.value.rejected:
        return None
    name = backend.artifact_names(variant)[0]
    call_spec = backend.call_spec(variant, result.value)
    artifact = Artifact(variant, name, result.outputs[name], result.value, call_spec)
    return Baseline(captured_binary(artifact), files[name])


def baselines_for(
    context: BuildContext, source: VariantSource, samples: SampleSet
) -> dict[str, Baseline]:
    """By the path of each sample on which the program ran another config than this variant's."""
    assert context.samples is not None
    baselines = {}
    for case in samples.cases:
        ran = _variant_that_ran(source.variant, context.samples, case)
        if CapturedOptions.of(ran.implementation).arguments == samples.binary.arguments:
            continue
        if baseline := _compile(context, source, ran):
            baselines[case.path] = baseline
    return baselines


def with_baselines(
    context: BuildContext, source: VariantSource, action: VerifyAction
) -> VerifyAction:
    """It is called only if the verification must run. The baselines follow from its key."""
    if not action.key.samples:
        return action
    baselines = baselines_for(context, source, action.key.samples)
    return action._replace(local_paths=action.local_paths._replace(baselines=baselines))
