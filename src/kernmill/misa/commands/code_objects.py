"""Finds a variant's kernels in the code objects that `IGEMM_HSACO` names."""

import functools
import os

from ...backends.amdgcn.assembler import AmdResult
from ...builder.variant import VariantBuild
from ...emulator.code_object import CodeObject
from ...emulator.errors import CodeObjectError
from ...errors import BuildError, describe_os_error
from ...model.artifact import Artifact
from ...util.files import digest
from ..backend import slots_of
from .environment import HSACO
from .programs import backend_of


def _read_code_object(path: str) -> CodeObject:
    try:
        with open(path, "rb") as file:
            return CodeObject(file.read())
    except OSError as error:
        raise BuildError(f"{HSACO}: {describe_os_error(error)}") from None
    except CodeObjectError as error:
        raise BuildError(f"{HSACO}: {path}: {error}") from None


class CodeObjects:
    """One code object, or those in the folder of an export."""

    def __init__(self, path: str) -> None:
        """Raises BuildError if the path is neither."""
        self.path = path
        self._read = functools.cache(_read_code_object)
        self._file = None if os.path.isdir(path) else self._read(path)

    def serves(self, target: str) -> bool:
        return self._file is None or self._file.architecture == target

    def _path_for(self, variant: VariantBuild) -> str:
        """An export names its files after symbols or the config, and perhaps after targets."""
        if self._file:
            return self.path
        own = variant.variant
        stems = backend_of(variant).accepted_program(own).tiling.symbol, own.kernel.name
        names = [
            f"{stem}{ending}.hsaco" for stem in stems for ending in (f"_{own.target.name}", "")
        ]
        paths = [os.path.join(self.path, name) for name in names]
        if found := next(filter(os.path.isfile, paths), None):
            return found
        raise BuildError(f"there is no {paths[-1]}, and no file named after its symbol")

    def artifact(self, variant: VariantBuild) -> Artifact:
        """Raises BuildError unless the code object has kernels with the variant's arguments."""
        own, backend, path = variant.variant, backend_of(variant), self._path_for(variant)
        code = self._read(path)
        if code.architecture != own.target.name:
            raise BuildError(f"{path} is not built for {own.target.name}")
        for kernel in backend.accepted_program(own).kernels:
            if kernel.symbol not in code.kernels:
                raise BuildError(f"{path} has no kernel {kernel.symbol}")
            listed = code.kernels[kernel.symbol].arguments
            wanted = [(slot.name, slot.offset) for slot in slots_of(kernel)]
            if [(each.get(".name"), each[".offset"]) for each in listed] != wanted:
                raise BuildError(f"in {path}, {kernel.symbol} has other arguments")
        call_spec = backend.call_spec(own, compiled := AmdResult())
        return Artifact(own, os.path.realpath(path), digest(code.content), compiled, call_spec)
