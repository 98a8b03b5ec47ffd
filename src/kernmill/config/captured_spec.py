"""Turns the config of a captured function into a kernel. Each variant is an implementation."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from kernmill_runtime.serving.spelling import general
from kernmill_runtime.signature import Signature

from ..model.captured import (
    SPECIALIZATION,
    VARIABLE_MARK,
    CapturedFunction,
    CapturedKernel,
    CapturedOptions,
    CapturedSpace,
    Choice,
    Texts,
)
from ..model.spec import BackendTraits, Implementation, KernelSpec
from ..model.variants import MAX_VARIANTS, spell_values
from ..util.files import digest_json
from .backend_keys import ConfigContext
from .captured import Specialization, read_fields
from .document import Fields, YamlNode
from .implementation import read_targets
from .paths import read_path

_IMPORTING_SOURCE = "imported.py"  # only a name, for the file that imports the function


@dataclass
class _Variant:
    specialization: str
    place: str
    config: Texts
    arguments: Texts
    is_hinted: bool
    is_listed: bool = False
    stands_for: list[Texts] = field(default_factory=list)


def _general(texts: Texts) -> Texts:
    return {n: text if n[0] == VARIABLE_MARK else general(text) for n, text in texts.items()}


class _Variants:
    """Collects the variants by label. Lines may share them, above all the general ones."""

    def __init__(self) -> None:
        self.by_label: dict[str, _Variant] = {}

    def _add(self, place: str, values: Texts, config: Texts, added: Texts) -> str:
        """A label has no line number in it, so a variant keeps its name when its line moves."""
        arguments = {**values, **config, **added}
        is_hinted = arguments != _general(arguments)
        name = f"{'hinted' if is_hinted else 'general'}_{digest_json(values)[:8]}"
        numbers = {key: int(text) if text.isdecimal() else text for key, text in config.items()}
        words = name, spell_values(numbers), digest_json(added)[:6] if added else ""
        label = "-".join(filter(None, words))
        self.by_label.setdefault(label, _Variant(name, place, config, arguments, is_hinted))
        return label

    def add_line(self, line: Specialization, has_general: bool) -> list[Choice]:
        choices, general_values = [], _general(line.values)
        for config, added in line.configs:
            label, twin = self._add(line.place, line.values, config, added), None
            variant = self.by_label[label]
            variant.is_listed = True
            if has_general and variant.is_hinted:
                twin = self._add(line.place, general_values, config, _general(added))
            for each in filter(None, (label, twin)):
                if variant.arguments not in self.by_label[each].stands_for:
                    self.by_label[each].stands_for.append(variant.arguments)
            choices.append(Choice(label, twin, config))
        return choices


def _implementations(
    variants: _Variants,
    function: CapturedFunction,
    backend: BackendTraits,
    source: str,
    targets: Sequence[str],
) -> tuple[Implementation, ...]:
    ordered = sorted(variants.by_label.items(), key=lambda item: not item[1].is_hinted)
    return tuple(
        Implementation(
            name=each.specialization,
            place=each.place,
            backend=backend,
            backend_options=CapturedOptions(
                function, each.arguments, each.stands_for, each.is_listed
            ),
            sources=(source,),
            source=source,
            targets=tuple(targets),
            options=({SPECIALIZATION: each.specialization},),
            tunables=({name: (text,) for name, text in each.config.items()},),
            hints=(each.is_hinted,),
            label=label,
        )
        for label, each in ordered
    )


def read_captured_spec(
    name: str, path: str, fields: Fields, context: ConfigContext, reference: tuple[str, ...]
) -> KernelSpec:
    """Errors are collected in the document."""
    config, backend = read_fields(fields), context.backend("triton").traits
    function = CapturedFunction(config.entry, config.module, config.folder)
    source = fields.read("source", lambda n: read_path(n.text(), n, context), _IMPORTING_SOURCE)
    targets: Sequence[str] = fields.read("targets", lambda node: read_targets(node, backend), ())
    if config.folder and not context.exists(config.folder):
        fields["path"].report(f"{config.folder} does not exist")
    has_general = fields.read("general", YamlNode.boolean, True)
    variants, lines = _Variants(), []
    if sum(len(line.configs) for line in config.specializations) > MAX_VARIANTS:
        fields.node.report(f"a kernel may have at most {MAX_VARIANTS:,} variants")
    else:
        lines = [variants.add_line(line, has_general) for line in config.specializations]
    space = CapturedSpace(lines, fields.read("pruned", YamlNode.boolean, False))
    return KernelSpec(
        name=name,
        path=path,
        signature=Signature((), {}, ()),
        types=({},),
        reference=reference,
        implementations=_implementations(variants, function, backend, source, targets),
        build=fields.read("build", lambda node: node.choice("all", "tuned"), "all"),
        captured=CapturedKernel(function, space),
    )
