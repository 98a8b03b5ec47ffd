"""From a file's bytes to a YAML tree of bounded size."""

import re
from typing import Any

import yaml

from ..errors import BuildError
from ..util.text import EncodingError

MAX_BYTES = 1 << 20
MAX_DEPTH = 32
MAX_NODES = 200_000  # with every alias expanded

_TOO_DEEP = f"a config may be nested at most {MAX_DEPTH} deep"
_QUOTED_OR_NBSP = re.compile(r"""("[^"\n]*"|'[^'\n]*')|\xa0""")
# libyaml is twenty times as fast, which is what lets a large file be refused at once.
_Parser: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


def _check_limits(path: str, text: str) -> set[int]:
    """Checks depth and size before any tree is built. Returns the lines of the anchors in use."""
    open_nodes: list[tuple[str | None, int]] = []
    sizes: dict[str, int] = {}
    lines: dict[str, int] = {}
    used, total = set(), 0
    for event in yaml.parse(text, _Parser):
        line = event.start_mark.line + 1 if event.start_mark else 1
        if isinstance(event, yaml.AliasEvent):
            name = str(event.anchor)
            if any(anchor == name for anchor, _ in open_nodes):
                raise BuildError(f"{path}:{line}: *{name} stands inside its own anchor")
            if name not in sizes:
                raise BuildError(f"{path}:{line}: *{name} has no anchor &{name} before it")
            total += sizes[name]
            used.add(lines[name])
        elif isinstance(event, yaml.NodeEvent):
            if tag := getattr(event, "tag", None):
                typed = tag.replace("tag:yaml.org,2002:", "!!")
                advice = "a config has none; for a negation write `not`"
                raise BuildError(f"{path}:{line}: {typed} is a YAML tag, and {advice}")
            if isinstance(event, yaml.CollectionStartEvent):
                open_nodes.append((event.anchor, total))
            total += 1
            if event.anchor:
                sizes[event.anchor], lines[event.anchor] = 1, line
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = open_nodes.pop()
            if anchor:
                sizes[anchor] = total - before
        if len(open_nodes) > MAX_DEPTH:
            raise BuildError(f"{path}:{line}: {_TOO_DEEP}")
        if total > MAX_NODES:
            raise BuildError(
                f"{path}:{line}: a config may have at most {MAX_NODES:,} values, "
                "with its aliases expanded"
            )
    return used


def _syntax_error(path: str, text: str, error: yaml.MarkedYAMLError) -> BuildError:
    mark = error.problem_mark or error.context_mark
    lines = text.split("\n")
    number = min(mark.line, len(lines) - 1) if mark else 0
    if "\t" in lines[number]:
        tabbed = {number, *(n for n, line in enumerate(lines) if re.match(r" *\t\s*[^\s#]", line))}
        advice = "YAML does not allow tabs here; use spaces"
        return BuildError("\n".join(f"{path}:{n + 1}: {advice}" for n in sorted(tabbed)[:20]))
    cause = ", ".join(filter(None, (error.context, error.problem)))
    if error.context_mark and error.context_mark.line != number:
        cause += f" (it starts on line {error.context_mark.line + 1})"
    if "nesting depth" in cause:  # libyaml looks ahead, and has a limit of its own
        cause = _TOO_DEEP
    if "flow" in cause and re.search(r"\w *\[", lines[number]):
        cause += '; inside { } or [ ], quote a value that has brackets: "T[m, n]"'
    return BuildError(f"{path}:{number + 1}: {cause}")


def yaml_text(path: str, content: bytes) -> str:
    """PyYAML decodes the bytes: as UTF-8, or as UTF-16 if they start with its byte order mark."""
    try:
        text = yaml.reader.Reader(content).prefix(len(content))
    except yaml.reader.ReaderError as error:
        if error.encoding != "unicode" or error.character == 0:
            raise EncodingError(path, content, error.position) from None
        character = chr(error.character)
        line = content.partition(character.encode())[0].count(b"\n") + 1
        raise BuildError(
            f"{path}:{line}: YAML does not allow the character {character!r}"
        ) from None
    return re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff").removesuffix("\0"))


def load_tree(path: str, content: bytes) -> tuple[yaml.Node, set[int]]:
    """The root, and the lines of the anchors that an alias refers to."""
    if len(content) > MAX_BYTES:
        raise BuildError(f"{path}:1: a config may have at most {MAX_BYTES:,} bytes")
    # Text that is pasted from a web page has no-break spaces. In quotes they may be meant.
    text = _QUOTED_OR_NBSP.sub(lambda found: found[1] or " ", yaml_text(path, content))
    try:
        anchors = _check_limits(path, text)
        documents = [node for node in yaml.compose_all(text, _Parser) if node.value != ""]
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(path, text, error) from None
    if not documents:
        raise BuildError(f"{path}:1: the config is empty")
    if documents[1:]:
        line = documents[1].start_mark.line + 1
        raise BuildError(f"{path}:{line}: a second document starts here; a config is one kernel")
    return documents[0], anchors
