"""Expands a KernelSpec into its variants."""

import dataclasses
import functools
import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from kernmill_runtime.dtypes import DTYPES
from kernmill_runtime.expressions import parse
from kernmill_runtime.signature import Argument, Signature, type_names

from ..errors import BuildError
from ..util.files import digest_json
from .combinations import Combination, combinations, constants
from .flavors import shapes_of_flavor
from .spec import Clause, Implementation, KernelSpec, LaunchSpec, Types, Value, Workload
from .target_selection import targets_of
from .targets import Target

MAX_VARIANTS = 100_000
_MAX_TUNABLES_IN_ID = 48
_SHORT_NAMES = {"num_warps": "warps", "num_stages": "stages"}


def as_symbol(name: str) -> str:
    return re.sub(r"\W|^(?=\d)", "_", name)


@dataclass(frozen=True, eq=False)
class Variant:
    """One implementation with one choice of types, options, tunables and target."""

    kernel: KernelSpec
    implementation: Implementation
    types: Types
    tunables: Mapping[str, Value]
    target: Target
    hinted: bool
    options: Mapping[str, Value] = dataclasses.field(default_factory=dict)  # those compiled in
    specialized: Mapping[str, Value] = dataclasses.field(default_factory=dict)  # by `specialize`

    def _name_with(self, tunables: Mapping[str, Value]) -> str:
        if self.implementation.label:
            return f"{self.implementation.label}-{self.target.name}"
        dtypes = [DTYPES[self.types[variable]].short for variable in sorted(self.types)]
        choices = map(spell_values, (self.options, self.specialized, tunables))
        twin = "unhinted" if self.is_unhinted else ""
        words = self.implementation.name, *dtypes, *choices, self.target.name, twin
        return "-".join(filter(None, words))

    @functools.cached_property
    def id(self) -> str:
        """Names it in records, manifests and files. It stays when other variants come and go."""
        return self._name_with(self.tunables)

    @functools.cached_property
    def name(self) -> str:
        """Names it in messages: the id without the tunables that have only one value."""
        groups = self.implementation.tunables

        def varies(name: str, value: Value) -> bool:
            # By repr, since 1, 1.0 and True are equal but are different choices.
            return any(repr(group.get(name)) != repr((value,)) for group in groups)

        return self._name_with({k: v for k, v in self.tunables.items() if varies(k, v)})

    @property
    def is_unhinted(self) -> bool:
        """Whether it is the fallback of a variant with alignment hints, for unaligned calls."""
        return self.implementation.backend.has_hints and not self.hinted

    @property
    def symbol(self) -> str:
        """The function that the source defines."""
        if self.launch_spec.entry:
            return self.launch_spec.entry
        if any(source.endswith(".j2") for source in self.implementation.sources):
            return as_symbol(f"{self.kernel.name}_{self.implementation.name}")
        return as_symbol(self.kernel.name)

    @property
    def launch_spec(self) -> LaunchSpec:
        """Its first launch, which is the only one in the copies that `by_launch` makes."""
        return self.implementation.launches[0]

    @property
    def choices(self) -> dict[str, Value]:
        """Its options, specialized names and tunables, which a source reads in the same way."""
        return {**self.options, **self.specialized, **self.tunables}

    @property
    def guards(self) -> list[Clause]:
        """Those for its specialized values, and then the config's own."""
        guards = []
        for name, (expression, place) in self.implementation.specialize.items():
            subject = expression.bare_name or f"({expression.text})"
            guards.append(Clause(parse(f"{subject} == {self.specialized[name]!r}"), place))
        return [*guards, *self.implementation.guards]

    @property
    def signature(self) -> Signature:
        """The kernel's, with only the dynamic options left open."""
        return self.kernel.signature.given(self.options)

    def applicable_shapes(self, shapes: Sequence[Workload]) -> Sequence[Workload]:
        """The shapes that apply with this variant's options."""
        signature = self.kernel.signature
        return shapes_of_flavor(signature, self.options, shapes) if signature.options else shapes

    @property
    def tensors(self) -> dict[str, Argument]:
        """The kernel's tensors and the workspace: all that a launch can get a pointer to."""
        scratch = (each.tensor for each in self.implementation.workspace)
        return {tensor.name: tensor for tensor in (*self.kernel.signature.tensors, *scratch)}

    def by_launch(self) -> list["Variant"]:
        """A copy of this variant for each of its launches, which has only that launch."""
        launches = self.implementation.launches
        if not launches[1:]:
            return [self]
        narrowed = (dataclasses.replace(self.implementation, launches=(each,)) for each in launches)
        return [dataclasses.replace(self, implementation=each) for each in narrowed]

    def by_source(self) -> list["Variant"]:
        """A copy of this variant for each of its sources, which has that one as `source`."""
        sources = self.implementation.sources
        if not sources[1:]:
            return [self]
        narrowed = (dataclasses.replace(self.implementation, source=each) for each in sources)
        return [dataclasses.replace(self, implementation=each) for each in narrowed]

    def constants(self, clauses: Sequence[Clause]) -> dict[str, Any]:
        """The values of the names in `clauses` that do not come from a call or a type."""
        signature = self.kernel.signature
        taken = {*signature.arguments, *signature.sizes, *self.types, *self.tensors}
        taken.update(self.implementation.dynamic)
        choices = {name: value for name, value in self.choices.items() if name not in taken}
        return constants(choices, self.target, clauses, taken)

    def known_values(self, clauses: Sequence[Clause]) -> dict[str, Any]:
        """What `clauses` can read at compile time: constants, types, and the sizes and scalars
        that are the same in every call that this variant takes."""
        known = self.constants(clauses) | type_names(self.types) | dict(self.specialized)
        for name, size in self.kernel.signature.derived.items() if self.specialized else ():
            if (scope := {**self.options, **known}).keys() >= set(size.names):
                known[name] = size.integer(scope)
        return known

    def identity(self) -> dict[str, Any]:
        return {
            "id": self.id,
            "implementation": self.implementation.name,
            "target": self.target.name,
            "types": dict(self.types),
            "options": dict(self.options),
            "tunables": {**self.specialized, **self.tunables},
            "hinted": self.hinted,
        }


@functools.lru_cache(maxsize=4096, typed=True)
def _id_part(name: str, value: Value, text: str) -> tuple[str, bool]:
    """One tunable's part of an id, and whether no other value could be spelled so."""
    plain = type(value) is int and value >= 0 and not name[-1].isdigit()
    is_word = isinstance(value, str) and re.fullmatch("(?!true$|false$)[a-z]+", value)
    text = text.lower() if isinstance(value, bool) else text
    text = text if plain else "_" + re.sub(r"[^A-Za-z0-9.]+", "_", text)
    return _SHORT_NAMES.get(name, name) + text, plain or isinstance(value, bool) or bool(is_word)


def spell_values(tunables: Mapping[str, Value]) -> str:
    """The tunables' part of an id. A digest is added if other values could be spelled the same."""
    words = [_id_part(name, value, str(value)) for name, value in sorted(tunables.items())]
    spelling, is_exact = "-".join([word for word, _ in words]), all(exact for _, exact in words)
    if len(spelling) > _MAX_TUNABLES_IN_ID:
        values = "x".join(re.sub(r"[^A-Za-z0-9.]", "", str(v)) for _, v in sorted(tunables.items()))
        return f"{values[: _MAX_TUNABLES_IN_ID - 11]}-{digest_json(tunables)[:10]}"
    return spelling if is_exact else f"{spelling}-{digest_json(tunables)[:6]}"


def expand(
    kernel: KernelSpec, selection: Sequence[str] = (), is_for_elsewhere: bool = False
) -> list[Variant]:
    """The variants in the config's order, for the targets that `selection` asks for."""
    variants: list[Variant] = []
    for implementation in kernel.implementations:
        hints = implementation.hints if implementation.backend.has_hints else (False,)
        room = (MAX_VARIANTS - len(variants)) // len(hints)
        targets = targets_of(kernel, implementation, selection, is_for_elsewhere)
        outcomes = combinations(implementation, targets, kernel.signature)
        admitted = (outcome for outcome in outcomes if isinstance(outcome, Combination))
        kept = list(itertools.islice(admitted, room + 1))
        if len(kept) > room:
            raise BuildError(
                f"{implementation.place}: a kernel may have at most {MAX_VARIANTS:,} variants"
            )
        variants += [
            Variant(kernel, implementation, types, tunables, target, hinted, options, specialized)
            for types, target, tunables, options, specialized in kept
            for hinted in hints
        ]
    by_id: dict[str, Variant] = {}
    for variant in variants:
        # Some file systems do not tell folders apart by case.
        if by_id.setdefault(variant.id.lower(), variant) is not variant:
            raise BuildError(
                f"{variant.implementation.place}: two variants would be named {variant.id}; "
                "rename an implementation or a tunable"
            )
    return variants
