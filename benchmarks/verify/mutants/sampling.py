"""Puts all mutants in a seeded order, any start of which is an even sample."""

import collections
import itertools
import random
from collections.abc import Iterable
from typing import NamedTuple

from .mutations import KINDS, Mutation

# How many mutants a kernel gets, relative to the others. These follow from what one costs.
_SHARES = {"library": 10, "gallery C": 7, "gallery Triton": 3}
_SLOW_TO_COMPILE = {("library", "matmul"): 3, ("library", "conv2d"): 2}


class Subject(NamedTuple):
    """A right variant."""

    project: str
    kernel: str
    variant: str
    family: str  # a key of _SHARES


class Mutant(NamedTuple):
    subject: Subject
    path: str  # of the header or the rendered source
    mutation: Mutation
    place: str  # the line in the header or the template
    before: str
    after: str


def in_sampling_order(mutants: Iterable[Mutant], seed: int) -> list[Mutant]:
    """A change that several variants of a kernel allow goes to one of them."""
    by_kernel: dict[tuple[str, str], list[Mutant]] = collections.defaultdict(list)
    for mutant in sorted(mutants):
        by_kernel[mutant.subject.family, mutant.subject.kernel].append(mutant)
    ranked = []
    for (family, kernel), own in by_kernel.items():
        rng = random.Random(f"{seed} {family} {kernel}")
        rng.shuffle(own)
        distinct = {(each.before, each.after): each for each in own}.values()
        by_kind = ([each for each in distinct if each.mutation.kind == kind] for kind in KINDS)
        in_turn = filter(None, itertools.chain(*itertools.zip_longest(*by_kind)))
        share = _SLOW_TO_COMPILE.get((family, kernel), _SHARES[family])
        ranked += [((n + rng.random()) / share, each) for n, each in enumerate(in_turn)]
    return [mutant for _, mutant in sorted(ranked)]
