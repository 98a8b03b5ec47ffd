"""Finds the variants that a user names, for the tasks that look at one."""

import fnmatch

from ..errors import BuildError, suggestion
from .build import Build
from .variant import VariantBuild


def look_up(build: Build, selector: str) -> list[VariantBuild]:
    """Takes KERNEL, or KERNEL/ and a variant's id, its start or a pattern. Finds one or more."""
    name = selector.partition("/")[0]
    if name not in build.kernels:
        raise BuildError(f"there is no kernel {name}{suggestion(name, build.kernels)}")
    build.load([name])
    kernel = build.loaded[name]
    if kernel.error:
        raise kernel.error
    variants = {f"{name}/{variant.id}": variant for variant in kernel.expanded}
    found = [selector] if selector in variants else fnmatch.filter(variants, selector)
    found = found or fnmatch.filter(variants, f"{selector}*")
    if not found:
        raise BuildError(f"there is no variant {selector}{suggestion(selector, variants)}")
    kernel.expand.run()
    planned = {each.name: each for each in kernel.variants}
    return [planned.get(each) or kernel.open_variant(variants[each]) for each in found]
