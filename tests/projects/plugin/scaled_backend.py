"""A third party's package: a backend with a key of its own, a config reader and a command."""

import dataclasses

from kernmill.backends.c import CBackend
from kernmill.backends.c.options import COptions
from kernmill.commands.help import PluginCommand, Topic, argument_parser
from kernmill.config.backend_keys import config_key
from kernmill.config.reader import read_config
from kernmill.model.source import Source


def read_scale(node, scope):
    if node.number() <= 0:
        raise node.error(f"scale must be above zero, not {node.text()}")
    return node.number()


@dataclasses.dataclass(frozen=True)
class ScaledOptions(COptions):
    scale: float = config_key("The macro SCALE.", {"type": "number"}, read_scale, default=1)


class ScaledBackend(CBackend):
    traits = dataclasses.replace(CBackend.traits, name="scaled", options=ScaledOptions)

    def wrap_source(self, variant, text):
        scale = ScaledOptions.of(variant.implementation).scale
        source = super().wrap_source(variant, text)
        return Source(f"#define SCALE {scale}\n{source.text}", source.lines_before + 1)


def read_scale_file(name, path, content, context):
    """A file that holds only a number stands for a kernel with that scale."""
    text = (
        "{inputs: {x: 'float32[n]'}, outputs: {out: 'float32[n]'}, "
        f"reference: '{name}/reference.py:reference', implementations: {{main: "
        f"{{backend: scaled, source: {name}/loop.c.j2, scale: {content.decode().strip()}}}}}}}"
    )
    config = read_config(name, path, text.encode(), context)
    config.fields.node.document.raise_errors()
    return config.spec


def greet(name, arguments):
    parser = argument_parser(name)
    parser.add_argument("who")
    print(f"hello, {parser.parse_args(arguments).who}")
    return 3


GREET = PluginCommand(Topic(" WHO", "print a greeting", "greet world"), greet)
