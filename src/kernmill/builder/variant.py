"""One variant in a build: its steps, its failure if it has one, and its outcome."""

import re
import shlex
import shutil
from typing import Any

from ..backends.interface import Backend, CompileCommand
from ..backends.render import Renderer
from ..errors import BuildError, MissingToolError, ProjectError, describe_os_error
from ..execute.action import CALL, COMPILE_LOG, source_mark
from ..model.project import GENERATED, kernel_folder
from ..model.variants import Variant
from ..package.fragments import Outcome
from ..util.text import encode, readable
from .stages import BuildContext, CompileStep, RenderStep, VerifyStep
from .step import REPLAY_LINE

_FULL_DISK_BYTES = 1 << 20


class VariantBuild:
    def __init__(
        self, shop: BuildContext, variant: Variant, backend: Backend[Any], renderer: Renderer
    ) -> None:
        self.shop = shop
        self.variant = variant
        self.backend = backend
        self.renderer = renderer
        self.name = f"{variant.kernel.name}/{variant.id}"
        self.folder = f"{kernel_folder(variant.kernel.name)}/{variant.id}"
        self.failure: str | None = None
        self.failure_will_recur = False
        self.is_the_projects_fault = False  # or the machine's, and so none of this variant's
        self.may_fail = variant.kernel.on_failure == "skip"
        self._log: str | None = None
        self.render = RenderStep(self, None)
        self.compile = CompileStep(self, self.render)
        self.verify = VerifyStep(self, self.compile)
        self.steps = (self.render, self.compile, self.verify)

    def point_at_origins(self, message: str) -> str:
        """Turns places in the rendered sources into places in the user's own files."""
        call = self.variant.implementation.place
        message = re.sub(rf"{CALL}(:\d+)*", lambda _: call, message)
        for number, variant in enumerate(self.variant.by_source()):
            rendered = re.escape(self.render.products[number])
            message = re.sub(rf"(?m)(?<=^at ){rendered}(?=:\d)", source_mark(number), message)
            if source_mark(number) in message:
                message = self._point_into(number, variant, message)
        return message

    def _point_into(self, number: int, variant: Variant, message: str) -> str:
        if self.backend.traits.generates_source or variant.implementation.generated:
            return message.replace(source_mark(number), self.render.products[number])
        # The numbers beside a compiler's excerpt are those of the rendered file.
        message = re.sub(r"(?m)^ *\d+ \|", lambda found: "|".rjust(len(found[0])), message)
        origins = self.renderer.origins(variant, self.backend.language(variant))
        skipped = self.render.sources()[number].lines_before + 1

        def origin(match: re.Match[str]) -> str:
            if match[1] is None:
                return variant.implementation.source
            line = int(match[1]) - skipped
            known = origins[line] if 0 <= line < len(origins) else None
            return known or f"{self.render.products[number]}:{match[1]}"

        return re.sub(rf"{source_mark(number)}(?::(\d+))?", origin, message)

    def _advice(self, failure: str) -> str:
        advice, settings = "", self.shop.settings
        if self.compile.result and COMPILE_LOG in self.compile.result.outputs:
            advice += f"\nthe compiler had warnings, which are in {self.folder}/{COMPILE_LOG}"
        if not failure.startswith("as ") and (case := re.search(r"\bon case (\d+) \(", failure)):
            has_damaged_the_heap = "SIGABRT" in failure and self.variant.target.runs_on_this_cpu
            words = ["kernmill", "replay", self.name, f"case={case[1]}"]
            words += ["cases=full"] * (settings.cases == "full")
            words += [f"targets={self.variant.target.name}"] * bool(settings.targets)
            words += ["under=asan"] * has_damaged_the_heap
            advice += REPLAY_LINE + shlex.join(words)
        return advice

    def fail(self, stage: str, error: BuildError | OSError) -> BuildError | None:
        """Records a failure. Returns the error that ends the build, if it does."""
        will_recur, self.failure_will_recur = self.failure_will_recur, False
        self.is_the_projects_fault = isinstance(error, OSError | ProjectError)
        if isinstance(error, OSError):  # the machine's fault, so never one to skip
            self.failure = f"cannot write {describe_os_error(error)}"
            return BuildError(self.failure)
        if shutil.disk_usage(self.shop.outputs.full(GENERATED)).free < _FULL_DISK_BYTES:
            self.is_the_projects_fault = True
            # Tools that cannot write often crash, or blame something else.
            self.failure = f"{GENERATED}: No space left on device\n{readable(str(error))}"
            return BuildError(self.failure)
        self.failure = readable(self.point_at_origins(str(error)))
        if isinstance(error, MissingToolError):
            self.failure += "\n`targets=` builds the rest without these variants"
        elif stage == "verify":
            self.failure += self._advice(self.failure)
        log = f"{self.failure}\n\n{error.log}"
        for number, rendered in enumerate(self.render.products):
            log = log.replace(source_mark(number), rendered)
        try:
            self.shop.outputs.make_folder(self.folder)
            self.shop.outputs.ensure(f"{self.folder}/{stage}.log", encode(log.rstrip() + "\n"))
            self._log = f"{self.folder}/{stage}.log"
            self.failure_will_recur = will_recur
        except OSError:
            pass  # the failure itself is still reported
        if isinstance(error, ProjectError):
            self.verify.attempted = "compiled"
            return BuildError(self.failure)
        return None if self.may_fail else BuildError(self.failure)

    def is_final(self) -> bool:
        """Whether another build with the same inputs would have nothing to do or to object to."""
        if self.failure:
            return self.may_fail and self.failure_will_recur
        return all(step.is_current() for step in self.steps)

    def compile_commands(self) -> list[CompileCommand]:
        if not self.render.is_done:
            return []
        sources = zip(self.variant.by_source(), self.render.products, strict=True)
        try:
            commands = [self.backend.compile_command(each, path) for each, path in sources]
        except BuildError:  # there is no compiler, which the variant's failure says
            return []
        return [command for command in commands if command]

    def outcome(self) -> Outcome | None:
        """None if the variant is out of date, and this build was not asked to change that."""
        self.render.is_current()
        self.verify.is_current()
        files = list(self.render.products) if self.render.is_done else []
        if self.compile.is_done and self.compile.result:
            files += [f"{self.folder}/{name}" for name in sorted(self.compile.result.outputs)]
        if self.failure:
            files += [self._log] if self._log else []
            return Outcome(self.variant, "failed", self.verify.attempted, files, self.failure)
        if not self.compile.is_done:
            return None
        evidence, note, rejected = self.verify.verdict
        status = "rejected" if rejected else "ok"
        return Outcome(
            self.variant, status, evidence, files, rejected, note, self.compile.artifact()
        )
