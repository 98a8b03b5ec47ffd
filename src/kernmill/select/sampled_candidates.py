"""The candidates of a captured kernel. Their shapes are the autotuner's keys in its samples."""

import collections
from collections.abc import Sequence

from ..model.captured import CapturedOptions
from ..model.variants import Variant
from ..samples.index import SampleIndex, SampleUse
from .candidates import Candidate
from .captured import key_as_shape

TimedSamples = dict[str, SampleUse]  # by shape


def timed_samples(variants: Sequence[Variant], samples: SampleIndex) -> dict[str, TimedSamples]:
    """For each variant, what it is timed on.

    Those of one specialization are compared on the largest sample of each key, if pruning kept them
    there. A variant that has no rival is not timed.
    """

    def size(use: SampleUse) -> tuple[int, str]:
        return sum(each.size for each in samples.by_path[use.path].buffers), use.path

    rivals: dict[tuple[str, str], dict[str, list[SampleUse]]] = collections.defaultdict(dict)
    for variant in variants:
        if (options := CapturedOptions.of(variant.implementation)).is_listed:
            uses = samples.uses([options.arguments])
            rivals[variant.implementation.name, variant.target.name][variant.id] = uses
    timed: dict[str, TimedSamples] = {variant.id: {} for variant in variants}
    for group in (group for group in rivals.values() if len(group) > 1):
        by_size = sorted((use for uses in group.values() for use in uses), key=size)
        largest = {key_as_shape(samples.by_path[use.path].key): use.path for use in by_size}
        shapes = {path: shape for shape, path in largest.items()}
        for name, uses in group.items():
            timed[name] = {shapes[use.path]: use for use in uses if use.path in shapes}
    return timed


def describe_sampled(variant: Variant, timed: TimedSamples) -> Candidate:
    names = variant.id, variant.implementation.name, variant.target.name, variant.hinted
    choices = variant.types, variant.options, variant.tunables
    return Candidate(*names, *choices, (), (), (), sorted(timed), name=variant.name)
