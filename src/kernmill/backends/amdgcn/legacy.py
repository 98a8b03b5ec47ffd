"""Upgrades sources for gfx940 or code object version 3 for today's LLVM, keeping line numbers."""

import re

from ...model.targets import OLD_CODE_OBJECT, SUCCESSION, SUCCESSORS

_OLD_TARGET = re.compile(rf"(?<=amdhsa--)({'|'.join(SUCCESSORS)})\b")
_OLD_DIRECTIVE = re.compile(r"(\.amdhsa_code_object_version[ \t]+)3\b")
_OLD_METADATA = re.compile(r"(amdhsa\.version:\s*(?:\[\s*1\s*,|-\s*1\s*-)\s*)0\b")
# Version 3 spelled a target's features in another way.
_OLD_FEATURES = re.compile(r"(amdhsa--gfx\w+)(?=\+)(\+xnack)?(\+sram-ecc)?")


def _with_new_features(found: re.Match[str]) -> str:
    return found[1] + (":sramecc+" if found[3] else "") + (":xnack+" if found[2] else "")


def upgrade(text: str) -> str:
    text = _OLD_TARGET.sub(lambda found: SUCCESSORS[found[0]], text)
    text = _OLD_METADATA.sub(r"\g<1>2", _OLD_DIRECTIVE.sub(r"\g<1>5", text))
    return _OLD_FEATURES.sub(_with_new_features, text)


def upgrade_note(text: str) -> str | None:
    notes = [SUCCESSION] if _OLD_TARGET.search(text) else []
    if any(each.search(text) for each in (_OLD_DIRECTIVE, _OLD_METADATA, _OLD_FEATURES)):
        notes.append(OLD_CODE_OBJECT.format(3))
    return "; ".join(notes) or None
