"""Finds the variants that a user names, for `show` and `replay`."""

import fnmatch

from ..errors import BuildError, suggestion
from .build import Build
from .variant import VariantBuild


def look_up(build: Build, selector: str) -> list[VariantBuild]:
    """Takes KERNEL, or KERNEL/ and a variant's name or id, the start of one, or a pattern.

    Returns at least one variant, or raises BuildError.
    """
    (kernel,) = build.load([selector.partition("/")[0]])
    if kernel.error:
        raise kernel.error
    by_name = {f"{kernel.name}/{variant.name}": variant for variant in kernel.expanded}
    known = by_name | {f"{kernel.name}/{variant.id}": variant for variant in kernel.expanded}
    matches = fnmatch.filter(known, selector) or fnmatch.filter(known, f"{selector}*")
    if not matches:
        raise BuildError(f"there is no variant {selector}{suggestion(selector, by_name)}")
    kernel.prepare()
    opened = {each.variant: each for each in kernel.variants}
    found = dict.fromkeys(known[match] for match in matches)
    return [opened.get(variant) or kernel.open_variant(variant) for variant in found]
