"""Reads `peers`: the functions that `bench` times beside a kernel."""

import functools
import re

from ..model.spec import Peer
from .backend_keys import ConfigContext
from .document import YamlNode
from .paths import read_function

FRAMEWORKS = ("numpy", "torch", "cupy")


def _read_peer(framework: str, node: YamlNode, context: ConfigContext) -> Peer:
    if ":" in node.text():
        return Peer(framework, *read_function(node, context))
    if not re.fullmatch(r"[A-Za-z_]\w*(\.[A-Za-z_]\w*)+", node.text(), re.ASCII):
        raise node.error(f"write a peer as `{framework}.function` or `file.py:function`")
    return Peer(framework, None, node.text())


def read_peers(node: YamlNode, context: ConfigContext) -> tuple[Peer, ...]:
    return tuple(
        peer
        for framework, listed in node.mapping(FRAMEWORKS).items()
        for peer in listed.read_items(functools.partial(_read_peer, framework, context=context))
    )
