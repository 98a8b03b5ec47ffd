"""A variant's rendered sources, and the mapping from their lines back to the user's files."""

import functools
import os
import re
from collections.abc import Sequence
from typing import Any

from ..backends.interface import Backend
from ..backends.render import Renderer
from ..errors import BuildError
from ..execute.action import CALL, SOURCE, source_mark
from ..model.project import kernel_folder
from ..model.source import CodeFile, Source
from ..model.variants import Variant
from ..util.files import digest
from ..util.text import encode
from ..verify.source_text import code_lines

_KEPT_CHARACTERS = 8192  # longer sources are rendered again rather than held in memory
_MAX_INCLUDED_BYTES = 1 << 20  # a larger file is data


@functools.cache
def _rendered_names(sources: tuple[str, ...]) -> list[str]:
    """If two sources have the same file name, all get their position as a prefix."""
    names = [os.path.basename(source).removesuffix(".j2") for source in sources]
    if len({name.lower() for name in names}) == len(names):
        return names
    return [f"{number}.{name}" for number, name in enumerate(names, 1)]


class VariantSource:
    """Renders in memory and on demand. `RenderStep` writes the files."""

    _kept: list[Source] | None = None
    _digests: dict[str, str] | None = None
    _error: str | None = None  # kept, so that a template which times out does so only once

    def __init__(
        self,
        variant: Variant,
        backend: Backend[Any],
        renderer: Renderer,
        may_fail: bool = False,
        remedy: str | None = None,
    ) -> None:
        """`remedy` ends the message of a failure that stops the build."""
        self.variant = variant
        self.backend = backend
        self.renderer = renderer
        self.folder = f"{kernel_folder(variant.kernel.name)}/{variant.id}"
        self.may_fail, self.remedy = may_fail, remedy

    @property
    def name(self) -> str:
        """KERNEL/VARIANT, as messages print it."""
        return f"{self.variant.kernel.name}/{self.variant.name}"

    @property
    def paths(self) -> list[str]:
        names = _rendered_names(self.variant.implementation.sources)
        return [f"{self.folder}/{name}" for name in names]

    def _render_one(self, variant: Variant) -> Source:
        if self.backend.traits.generates_source:
            return self.backend.wrap_source(variant, "")
        text = self.renderer.render(variant, self.backend.language(variant))
        return self.backend.wrap_source(variant, text)

    def render(self) -> list[Source]:
        if self._kept:
            return self._kept
        if self._error:
            raise BuildError(self._error)
        try:
            sources = [self._render_one(each) for each in self.variant.by_source()]
        except BuildError as error:
            self._error = str(error)
            raise
        if sum(len(source.text) for source in sources) <= _KEPT_CHARACTERS:
            self._kept = sources
        return sources

    def texts(self) -> list[str]:
        return [source.text for source in self.render()]

    def code_files(self, included: Sequence[str]) -> list[CodeFile]:
        """The user's code in the sources, and in those `included` files that are code."""
        files = []
        for number, (variant, source) in enumerate(
            zip(self.variant.by_source(), self.render(), strict=True)
        ):
            path, skipped = variant.implementation.source, source.lines_before
            is_python = self.paths[number].endswith(".py")
            text = source.text.partition(f'#line 1 "{CALL}"')[0].split("\n", skipped)[-1]
            name = source_mark(number) if is_python else os.path.basename(path).removesuffix(".j2")
            if not is_python and not variant.implementation.is_template:
                name, skipped = os.path.normpath(path), 0  # it has a #line directive
            files.append(CodeFile(code_lines(text, is_python), name, skipped, number))
        for path in included:
            content = self.renderer.tracker.read(path)
            if len(content) <= _MAX_INCLUDED_BYTES and b"\0" not in content:
                text = content.decode(errors="replace")
                files.append(CodeFile(code_lines(text, path.endswith(".py")), path))
        return files

    @property
    def digests(self) -> dict[str, str]:
        """By the path of the rendered file."""
        if self._digests is None:
            pairs = zip(self.paths, self.texts(), strict=True)
            self._digests = {path: digest(encode(text)) for path, text in pairs}
        return self._digests

    def point_at_origins(self, message: str) -> str:
        """Replaces locations in the rendered sources with locations in the user's own files."""
        call = self.variant.implementation.place
        message = re.sub(rf"{CALL}(:\d+)*", lambda _: call, message)
        for number, variant in enumerate(self.variant.by_source()):
            rendered = re.escape(self.paths[number])
            message = re.sub(rf"(?m)(?<=^at ){rendered}(?=:\d)", source_mark(number), message)
            if source_mark(number) in message:
                message = self._point_into(number, variant, message)
        return message

    def _point_into(self, number: int, variant: Variant, message: str) -> str:
        if variant.implementation.module:
            return re.sub(rf"{SOURCE}(:\d+)?", lambda _: variant.implementation.place, message)
        if (captured := variant.kernel.captured) and captured.function.module:
            return re.sub(rf"{source_mark(number)}(:\d+)?", lambda _: variant.kernel.path, message)
        if captured:  # its source is the user's file, unchanged
            return message.replace(source_mark(number), variant.implementation.source)
        if self.backend.traits.generates_source or variant.implementation.generated:
            return message.replace(source_mark(number), self.paths[number])
        # The line numbers beside a compiler's excerpt are the rendered file's, so they are blanked.
        message = re.sub(r"(?m)^ *\d+ \|", lambda found: "|".rjust(len(found[0])), message)
        origins = self.renderer.origins(variant, self.backend.language(variant))
        skipped = self.render()[number].lines_before + 1

        def origin(match: re.Match[str]) -> str:
            if match[1] is None:
                return variant.implementation.source
            line = int(match[1]) - skipped
            known = origins[line] if 0 <= line < len(origins) else None
            return known or f"{self.paths[number]}:{match[1]}"

        return re.sub(rf"{source_mark(number)}(?::(\d+))?", origin, message)
