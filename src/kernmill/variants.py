"""Expands a KernelSpec into its variants."""

import functools
import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from kernmill_runtime.dtypes import DTYPES, find_dtype
from kernmill_runtime.signature import type_names

from .config.spec import Clause, Implementation, KernelSpec, Types, Value
from .errors import BuildError
from .store.files import digest_json
from .targets import HOST, Target, find_target

MAX_PRODUCT = 1_000_000
MAX_VARIANTS = 100_000
_MAX_TUNABLES_IN_ID = 48
_SHORT_NAMES = {"num_warps": "warps", "num_stages": "stages"}


@dataclass(frozen=True, eq=False)
class Variant:
    kernel: KernelSpec
    implementation: Implementation
    types: Types
    tunables: Mapping[str, Value]
    target: Target
    hinted: bool

    @functools.cached_property
    def id(self) -> str:
        """Follows from this variant alone, so it stays the same when others come and go."""
        dtypes = [DTYPES[self.types[variable]].short for variable in sorted(self.types)]
        is_fallback = self.implementation.backend.has_hints and not self.hinted
        words = [self.implementation.name, *dtypes, _spell(self.tunables), self.target.name]
        return "-".join([*filter(None, words), *["unhinted"] * is_fallback])

    @property
    def symbol(self) -> str:
        """The function that the source defines."""
        implementation = self.implementation
        if implementation.entry:
            return implementation.entry
        suffix = f"_{implementation.name}" if implementation.is_template else ""
        return re.sub(r"\W|^(?=\d)", "_", self.kernel.name + suffix)

    def constants(self, clauses: Sequence[Clause]) -> dict[str, Any]:
        """The values of the names in `clauses` that do not come from a call or a type."""
        return _constants(self.tunables, self.target, clauses, self.kernel)

    def identity(self) -> dict[str, Any]:
        return {
            "id": self.id,
            "implementation": self.implementation.name,
            "target": self.target.name,
            "types": dict(self.types),
            "tunables": dict(self.tunables),
            "hinted": self.hinted,
        }


def _spell(tunables: Mapping[str, Value]) -> str:
    """Readable, with a digest added wherever the spelling alone could fit other tunables."""
    words, is_exact = [], True
    for name, value in sorted(tunables.items()):
        plain = type(value) is int and value >= 0 and not name[-1].isdigit()
        is_word = isinstance(value, str) and re.fullmatch("(?!true$|false$)[a-z]+", value)
        is_exact &= plain or isinstance(value, bool) or bool(is_word)
        text = str(value).lower() if isinstance(value, bool) else str(value)
        text = text if plain else "_" + re.sub(r"[^A-Za-z0-9.]+", "_", text)
        words.append(_SHORT_NAMES.get(name, name) + text)
    spelling = "-".join(words)
    if len(spelling) > _MAX_TUNABLES_IN_ID:
        values = "x".join(re.sub(r"[^A-Za-z0-9.]", "", str(v)) for _, v in sorted(tunables.items()))
        return f"{values[: _MAX_TUNABLES_IN_ID - 11]}-{digest_json(tunables)[:10]}"
    return spelling if is_exact else f"{spelling}-{digest_json(tunables)[:6]}"


def _constants(
    tunables: Mapping[str, Value], target: Target, clauses: Sequence[Clause], kernel: KernelSpec
) -> dict[str, Any]:
    known = {f"target.{fact}": value for fact, value in target.facts.items()}
    known |= {"target": target.name}
    taken = {*kernel.signature.arguments, *kernel.signature.sizes, *kernel.types[0]}
    constants: dict[str, Any] = {}
    for name in (name for clause in clauses for name in clause.expression.names):
        if name in tunables or name in known:
            constants[name] = tunables.get(name, known.get(name))
        elif name not in taken and (dtype := find_dtype(name)):
            constants[name] = dtype.name
    return constants


def selects(selector: str, target: Target) -> bool:
    """Whether one item of `targets=` asks for this target."""
    return target.runs_on_this_cpu if selector == HOST else find_target(selector) == target


def _targets(kernel: KernelSpec, chosen: Implementation, selection: Sequence[str]) -> list[Target]:
    targets = [find_target(name) for name in chosen.targets]
    if selection:
        listed = {find_target(name) for each in kernel.implementations for name in each.targets}
        targets = [t for t in targets if any(selects(selector, t) for selector in selection)]
        for target in map(find_target, selection):
            can_build = target.kind != "cpu" and target.kind in chosen.backend.target_kinds
            if can_build and target not in listed:
                targets.append(target)
    return list(dict.fromkeys(targets))


def _tunings(implementation: Implementation) -> list[dict[str, Value]]:
    product = sum(math.prod(map(len, group.values())) for group in implementation.tunables)
    product *= len(implementation.types) * len(implementation.targets)
    if product > MAX_PRODUCT:
        raise BuildError(
            f"{implementation.place}: {implementation.name} has {product:,} combinations of "
            f"tunables, types and targets; the limit is {MAX_PRODUCT:,}"
        )
    tunings = (
        dict(zip(group, values, strict=True))
        for group in implementation.tunables
        for values in itertools.product(*group.values())
    )
    return list({repr(sorted(tuning.items())): tuning for tuning in tunings}.values())


def _admitted(
    kernel: KernelSpec, implementation: Implementation, targets: Sequence[Target]
) -> Iterator[tuple[Types, Target, dict[str, Value]] | Clause]:
    """Each combination, or else the first constraint that it misses."""
    constraints, tunings = implementation.constraints, _tunings(implementation)
    for types, target in itertools.product(implementation.types, targets):
        fixed = type_names(types) | _constants({}, target, constraints, kernel)
        for tunables in tunings:
            scope = fixed | tunables
            missed = next((clause for clause in constraints if not clause(scope)), None)
            yield missed or (types, target, tunables)


def _check_not_empty(kernel: KernelSpec, implementation: Implementation) -> None:
    """Judged on the listed targets, so that `targets=` cannot make a config wrong."""
    missed = {}
    targets = [find_target(name) for name in implementation.targets]
    for outcome in _admitted(kernel, implementation, targets):
        if not isinstance(outcome, Clause):
            return
        missed[outcome.expression.text] = outcome.place
    quoted = " and ".join(f"`{text}`" for text in missed)
    raise BuildError(
        f"{next(iter(missed.values()))}: {implementation.name} has no variant that meets {quoted}"
    )


def expand(kernel: KernelSpec, selection: Sequence[str] = ()) -> list[Variant]:
    """The variants in the config's order, for the targets that `selection` asks for."""
    variants: dict[str, Variant] = {}
    for implementation in kernel.implementations:
        _check_not_empty(kernel, implementation)
        targets = _targets(kernel, implementation, selection)
        for outcome in _admitted(kernel, implementation, targets):
            if isinstance(outcome, Clause):
                continue
            types, target, tunables = outcome
            for hinted in (True, False) if implementation.backend.has_hints else (False,):
                variant = Variant(kernel, implementation, types, tunables, target, hinted)
                # Some file systems do not tell folders apart by case.
                if variants.setdefault(variant.id.lower(), variant) is not variant:
                    raise BuildError(
                        f"{implementation.place}: two variants would be named {variant.id}; "
                        "rename an implementation or a tunable"
                    )
            if len(variants) > MAX_VARIANTS:
                raise BuildError(
                    f"{implementation.place}: a kernel may have at most {MAX_VARIANTS:,} variants"
                )
    return list(variants.values())
