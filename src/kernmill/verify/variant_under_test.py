"""Calls one variant through the runtime, so that verification tests the code that ships."""

import functools
import json
import os
from collections.abc import Mapping
from typing import Any

from kernmill_runtime.binaries import Folder
from kernmill_runtime.call import Call, Resolver
from kernmill_runtime.catalog import Catalog
from kernmill_runtime.debug import debug_level
from kernmill_runtime.layouts import layouts_to_try
from kernmill_runtime.monitoring import CallMonitor
from kernmill_runtime.mounts import explain_noexec
from kernmill_runtime.signature import Signature
from kernmill_runtime.variant import LoadedVariant

from ..errors import ProjectError
from .action import Verification, VerifyKey


def load_variant(launch: Mapping[str, Any], path: str = "", digest: str = "") -> LoadedVariant:
    folder, name = os.path.split(path)
    binary = {"path": name, "sha256": digest, "evidence": "compiled"}
    entry = {**launch, "id": os.path.basename(folder), "order": 0, "binary": binary}
    return LoadedVariant(entry, Folder(folder))


@functools.lru_cache(maxsize=16)
def _parse_signature(text: str) -> Signature:
    return Signature.from_json(json.loads(text))


def load_signature(verification: Verification) -> Signature:
    """One object for all variants of a kernel, so that they can share what follows from it."""
    return _parse_signature(json.dumps(verification.signature))


_layouts_to_try = functools.lru_cache(maxsize=4096)(layouts_to_try)


class VariantUnderTest:
    def __init__(self, key: VerifyKey, binary_path: str) -> None:
        is_loaded_here = binary_path.endswith(".so") and not key.machine.stand_in
        if is_loaded_here and (cause := explain_noexec(binary_path)):
            raise ProjectError(cause)  # a ProjectError is not recorded against the variant
        self.signature = load_signature(key.verification)
        self.variant = load_variant(key.verification.launch, binary_path, key.verification.binary)
        self._resolver = Resolver(Catalog(self.signature, [self.variant]))
        self._resolver.layouts_to_try = functools.partial(_layouts_to_try, self.signature)
        self._kernel = os.path.basename(os.path.dirname(os.path.dirname(binary_path)))
        self.launches_run: set[int] = set()  # their numbers

    def keywords(self, narrowed: Signature) -> dict[str, Any]:
        """The call's keyword options. `narrowed` is the signature with all options fixed."""
        return {name: narrowed.constants[name] for name in self.signature.keywords}

    def check(self, narrowed: Signature, arguments: Mapping[str, Any]) -> Call:
        transposed = [tensor.name for tensor in narrowed.tensors if tensor.is_transposed]
        named = {**arguments, **self.keywords(narrowed)}
        return self._resolver.call_type(self._resolver, (), named, transposed)

    def run(self, call: Call, workspace: Mapping[str, int]) -> None:
        if plan := call.choice.plan:
            self.launches_run.update(step.launch.number for step in plan.launches)
        if level := debug_level():
            CallMonitor(self._kernel, None, level).run(call, workspace)
        else:
            call.run(workspace=workspace)
