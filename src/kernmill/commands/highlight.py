"""Prints code: in colour on a terminal, and as it is anywhere else."""

import sys

from ..util.text import printable

ASSEMBLY = "assembly"

# One scheme serves PTX, SASS, AMD's assembly and objdump's, most of which Pygments lacks.
# A later style wins.
_ASSEMBLY_STYLES = {
    r"(?m)^[ \t]*(?:/\*\w+\*/|[0-9a-f]+:)?[ \t]+(?:@\S+[ \t]+)?[A-Za-z][\w.:]*": "blue",
    r"(?<![\w.$])-?(?:0[xf][0-9a-fA-F]+|\d+)\b": "magenta",
    r"%[a-z][\w.]*|\b(?:U?[RP](?:\d+|[ZT])\b|[vsaxwq](?:\d+\b|\[\d+:\d+\]))": "cyan",
    r"(?m)^[ \t]*\.\w+": "green",
    r"(?m)^(?:[\w.$]+|[0-9a-f]+ <.*>):": "bold yellow",
    r"(?m)//.*|/\*\w+\*/|^[ \t]*;.*|[ \t]; .*|^[ \t]+[0-9a-f]+:": "not bold bright_black",
}


def print_code(code: str, language: str) -> None:
    """`language` is ASSEMBLY, or the name of one of Pygments' lexers."""
    code = printable(code).rstrip("\n") + "\n"
    if not sys.stdout.isatty():
        print(code, end="", flush=True)
        return
    from rich.console import Console
    from rich.syntax import Syntax
    from rich.text import Text

    if language == ASSEMBLY:
        text = Text(code)
        for pattern, style in _ASSEMBLY_STYLES.items():
            text.highlight_regex(pattern, style)
    else:
        text = Syntax("", language, theme="ansi_dark", background_color="default").highlight(code)
    console = Console(soft_wrap=True)
    for line in text.split():  # rich takes quadratic time over one long text
        console.print(line)
