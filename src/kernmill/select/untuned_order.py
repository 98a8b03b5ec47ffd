"""The order of a kernel's variants in a manifest. Without a dispatch tree, calls try them in it."""

from collections.abc import Iterable
from typing import Any

from kernmill_runtime.variant import EVIDENCE

from ..model.targets import find_target

Entry = dict[str, Any]  # of a variant in a manifest


def evidence_level(variant: Entry) -> int:
    return EVIDENCE.index(variant["binary"]["evidence"])


def in_untuned_order(variants: Iterable[Entry]) -> list[Entry]:
    """By the strongest evidence, the highest target, hints, and then the config's order."""

    def rank(variant: Entry) -> tuple[int, ...]:
        target, is_unhinted = find_target(variant["target"]), variant["id"].endswith("-unhinted")
        height = -target.level, -len(target.features)
        if "captured" in variant:  # its evidence depends on samples, which a clone lacks
            return 0, *height, not variant["hinted"], variant["order"]
        return -evidence_level(variant), *height, is_unhinted, variant["order"]

    return sorted(variants, key=rank)
