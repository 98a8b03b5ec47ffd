"""The targets that an implementation is built for: those that it lists, as `targets=` selects."""

import dataclasses
from collections.abc import Iterator, Sequence

from .spec import Implementation, KernelSpec
from .targets import HOST, Target, find_target, is_relative


def _selects(selector: str, target: Target) -> bool:
    if selector == HOST:
        return target.runs_on_this_cpu
    named = find_target(selector)
    return target == named or (named.kind == "nvidia" and target.base == f"{named.base}a")


def _on_another_cpu(implementation: Implementation, machine: Target) -> Iterator[Target]:
    """What its `host` and `host+FEATURE` would be on a machine with that level and features."""
    for name in filter(is_relative, implementation.targets):
        if set(features := find_target(name).features) <= set(machine.features):
            yield dataclasses.replace(machine, features=features)


def _listed(implementation: Implementation) -> Iterator[Target]:
    for name in implementation.targets:
        if find_target(name).runs_on_this_cpu or not is_relative(name):
            yield find_target(name)


def _unlisted(
    kernel: KernelSpec, implementation: Implementation, selector: str, is_for_elsewhere: bool
) -> Iterator[Target]:
    """The targets that a selector adds to those which the config lists."""
    fixed = (find_target(name) for name in kernel.listed_targets if not is_relative(name))
    is_listed, target = any(_selects(selector, each) for each in fixed), find_target(selector)
    if target.kind != "cpu":
        if implementation.backend.builds(target) and not is_listed:
            yield target
    elif selector != HOST and (is_for_elsewhere or not is_listed):
        yield from _on_another_cpu(implementation, target)


def targets_of(
    kernel: KernelSpec,
    implementation: Implementation,
    selection: Sequence[str],
    is_for_elsewhere: bool = False,
) -> list[Target]:
    """In a kit for another machine, a named CPU replaces `host` even if the kernel lists it too."""
    targets = list(_listed(implementation))
    if selection:
        targets = [t for t in targets if any(_selects(selector, t) for selector in selection)]
        for selector in selection:
            targets += _unlisted(kernel, implementation, selector, is_for_elsewhere)
    return list(dict.fromkeys(targets))
