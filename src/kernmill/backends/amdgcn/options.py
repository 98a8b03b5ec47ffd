"""The config keys of the backend `amdgcn`."""

from dataclasses import dataclass

from ...config.backend_keys import KeyScope, config_key
from ...config.document import YamlNode
from ...config.keys import one_or_more
from ...emulator.hazards import RULES
from ..compiler_options import CompilerOptions


def _read_rule(node: YamlNode) -> str:
    if (rule := node.text()) not in RULES:
        raise node.error(f"there is no hazard rule {rule}; the rules are {', '.join(RULES)}")
    return rule


def _read_rules(node: YamlNode, scope: KeyScope) -> tuple[str, ...]:
    return tuple(sorted(set(node.read_items(_read_rule))))


@dataclass(frozen=True)
class AmdgcnOptions(CompilerOptions):
    waive_hazards: tuple[str, ...] = config_key(
        "The rules on wait states that the emulator does not check for this source.",
        one_or_more({"enum": list(RULES)}),
        _read_rules,
        default=(),
    )

    @property
    def waived_checks(self) -> tuple[str, ...]:
        return self.waive_hazards
