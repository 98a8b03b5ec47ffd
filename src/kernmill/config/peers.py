"""Reads `peers`: the functions that `bench` times beside a kernel."""

import re

from ..model.spec import Peer
from .document import YamlNode
from .paths import ConfigContext, read_function

FRAMEWORKS = ("numpy", "torch", "cupy")


def _read_peer(framework: str, node: YamlNode, surroundings: ConfigContext) -> Peer:
    if ":" in node.text():
        return Peer(framework, *read_function(node, surroundings))
    if not re.fullmatch(r"[A-Za-z_]\w*(\.[A-Za-z_]\w*)+", node.text(), re.ASCII):
        raise node.error(f"write a peer as `{framework}.function` or `file.py:function`")
    return Peer(framework, None, node.text())


def read_peers(node: YamlNode, surroundings: ConfigContext) -> tuple[Peer, ...]:
    peers = []
    for framework, listed in node.mapping(FRAMEWORKS).items():
        for item in listed.items():
            with node.noting_errors():
                peers.append(_read_peer(framework, item, surroundings))
    return tuple(peers)
