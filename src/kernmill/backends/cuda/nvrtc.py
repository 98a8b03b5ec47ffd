"""Compiles with NVRTC, NVIDIA's compiler library, which is fast but takes no host code."""

import ctypes
import functools
import glob
import os
import shlex
from collections.abc import Sequence
from typing import Any

from kernmill_runtime.debug import debug_level, log

from ...errors import BuildError
from ...util.text import decode, encode
from .flags import default_standard, for_nvrtc, values_of
from .includes import HOST_HEADERS, scan
from .request import Attempt, CompileRequest

_DETERMINISTIC_STATUSES = (0, 5, 6)  # success, an invalid option, an error in the source
_FIRST_WITH_A_CACHE = (12, 9)


def _strings(texts: Sequence[str]) -> Any:
    return (ctypes.c_char_p * len(texts))(*map(encode, texts))


class Nvrtc:
    def __init__(self, path: str) -> None:
        # NVRTC loads its builtins library by name, and a wheel's folder is on no search path.
        builtins = sorted(glob.glob(f"{glob.escape(os.path.dirname(path))}/libnvrtc-builtins.so.*"))
        self.files = [*builtins[-1:], path]
        try:
            self._library = [ctypes.CDLL(os.path.abspath(file)) for file in self.files][-1]
        except OSError as error:
            raise BuildError(f"NVRTC does not load: {error}") from None
        major, minor = ctypes.c_int(), ctypes.c_int()
        self._library.nvrtcVersion(ctypes.byref(major), ctypes.byref(minor))
        self.version = major.value, minor.value

    def targets(self) -> list[str]:
        count = ctypes.c_int()
        self._library.nvrtcGetNumSupportedArchs(ctypes.byref(count))
        numbers = (ctypes.c_int * count.value)()
        self._library.nvrtcGetSupportedArchs(numbers)
        return [f"sm_{number}" for number in numbers]

    def _get(self, program: ctypes.c_void_p, what: str) -> bytes:
        size = ctypes.c_size_t()
        self._library[f"nvrtcGet{what}Size"](program, ctypes.byref(size))
        content = ctypes.create_string_buffer(size.value)
        if size.value:
            self._library[f"nvrtcGet{what}"](program, content)
        return content.raw

    def _symbol(self, program: ctypes.c_void_p, entry: str) -> str:
        lowered = ctypes.c_char_p()
        self._library.nvrtcGetLoweredName(program, encode(entry), ctypes.byref(lowered))
        return decode(lowered.value or b"")

    def _options(self, request: CompileRequest, folders: Sequence[str]) -> list[str]:
        own = for_nvrtc(request.flags)
        options = [f"-arch={request.target}", "--ptxas-options=-v", "-default-device"]
        options += default_standard(request.flags)
        if self.version >= _FIRST_WITH_A_CACHE:
            options += ["--no-cache", "--frandom-seed=0"]
        return options + [f"-I{each}" for each in folders] + [f for f in own if f[:2] != "-I"]

    def compile(self, request: CompileRequest) -> Attempt:
        flagged = [flag[2:] for flag in for_nvrtc(request.flags) if flag[:2] == "-I"]
        folders, forced = [*request.folders, *flagged], values_of(request.flags, "-include")
        toolkit = [*request.tool.headers, *request.package_folders]
        read, probed = scan(request.text, forced, folders, toolkit)
        options = self._options(request, [*folders, *toolkit])
        command = shlex.join(["nvrtc", *options])
        if debug_level():
            log(command)
        library, program = self._library, ctypes.c_void_p()
        name = encode(f"{request.folders[0]}/kernel.cu")
        headers = len(HOST_HEADERS), _strings([*HOST_HEADERS.values()]), _strings([*HOST_HEADERS])
        if library.nvrtcCreateProgram(ctypes.byref(program), encode(request.text), name, *headers):
            raise BuildError("NVRTC is out of memory")
        try:
            for entry in request.entries:
                library.nvrtcAddNameExpression(program, encode(entry))
            status = library.nvrtcCompileProgram(program, len(options), _strings(options))
            output = decode(self._get(program, "ProgramLog").rstrip(b"\0"))
            attempt = Attempt(command, output, read, probed, status in _DETERMINISTIC_STATUSES)
            if status:
                return attempt
            return attempt._replace(
                ptx=decode(self._get(program, "PTX").rstrip(b"\0")),
                cubin=self._get(program, "CUBIN"),
                symbols=[self._symbol(program, entry) for entry in request.entries],
            )
        finally:
            library.nvrtcDestroyProgram(ctypes.byref(program))


open_nvrtc = functools.cache(Nvrtc)


def compile_with_nvrtc(request: CompileRequest) -> Attempt:
    return open_nvrtc(request.tool.path).compile(request)
