"""Builds and verifies variants and their mutants, in a private copy of a project."""

import contextlib
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from kernmill.builder.build import Build
from kernmill.builder.coverage import with_coverage, with_traced_copy
from kernmill.builder.variant import VariantBuild
from kernmill.builder.variant_source import VariantSource
from kernmill.errors import BuildError, ProjectError
from kernmill.execute.action import Action, Item, Job, K, L, Product, T, source_mark
from kernmill.execute.runner import Services
from kernmill.model.artifact import Artifact
from kernmill.model.project import GENERATED, SCRATCH, Settings
from kernmill.model.source import CodeFile, Source
from kernmill.util.files import digest
from kernmill.verify.action import Verdict, VerifyJob
from kernmill.verify.source_facts import scan
from kernmill.verify.source_text import code_lines
from kernmill.verify.verifier import run_cases

from .compiled_lines import compiled_lines
from .isolation import Announce, Ending, run_isolated
from .mutations import find_mutations
from .sampling import Mutant, Subject

_GALLERY_TARGETS = ("host", "sm_90")
_TRITON = "gallery Triton"


class _MutatedSource(VariantSource):
    def __init__(self, original: VariantSource, path: str, text: str) -> None:
        super().__init__(original.variant, original.backend, original.renderer)
        self._original, self._path, self._text = original, path, text

    def render(self) -> list[Source]:
        (source,) = self._original.render()
        return [source._replace(text=self._text) if self._path in self.paths else source]

    def code_files(self, included: Sequence[str]) -> list[CodeFile]:
        return [
            CodeFile(code_lines(self._text, False), self._path)
            if file.compiled_as == self._path
            else file
            for file in super().code_files(included)
        ]


class _Uncached:
    """Runs actions past the cache, which would not notice a header that changes during a build."""

    def __init__(self, services: Services) -> None:
        self._services = services

    def run(self, action: Action[K, L, T]) -> Product[T]:
        if action.is_composite:
            return action.compose(self)
        return self._services.pool.perform(action, self._services.seconds)

    def map(self, function: Callable[[Item], T], items: Sequence[Item]) -> list[T]:
        return [function(item) for item in items]


class Workbench:
    def __init__(self, project: str, root: str) -> None:
        for folder in ("configs", "kernels"):
            ignored = shutil.ignore_patterns("tuned", "*.config", "__pycache__")
            shutil.copytree(f"{project}/{folder}", f"{root}/{folder}", ignore=ignored)
        os.mkdir(f"{root}/{GENERATED}")
        self.project, self.root = project, root
        self._is_gallery = os.path.basename(project) == "gallery"
        settings = Settings(targets=_GALLERY_TARGETS if self._is_gallery else ("host",))
        self._build = Build(root, settings, print, is_writable=True)

    def subjects(self, kernel: str) -> list[Subject]:
        """For each implementation, types and options, the first right variant without hints."""
        found: dict[str, Subject] = {}
        for each in self._build.load([kernel], "tune")[0].expanded:
            family = "gallery C" if each.target.kind == "cpu" else _TRITON
            family = family if self._is_gallery else "library"
            if not each.tunables.get("broken") and not each.hinted:
                flavor = f"{each.implementation.name} {each.types} {each.options}"
                found.setdefault(flavor, Subject(self.project, kernel, each.name, family))
        return list(found.values())

    def _original(self, subject: Subject) -> tuple[VariantBuild, Artifact, Sequence[str]]:
        """Also returns the headers that it includes."""
        kernel = self._build.load([subject.kernel], "tune")[0]
        (built,) = (each for each in kernel.variants if each.variant.name == subject.variant)
        kernel.expand.update()
        built.render.update()
        built.compile.update()
        if not (compiled := built.compile.output()):
            raise RuntimeError(f"{built.name} does not compile: {built.compile.error}")
        return built, compiled.artifact, compiled.included

    def binary_digest(self, subject: Subject) -> str:
        return self._original(subject)[1].binary_digest

    def code(self, subject: Subject) -> str:
        """Its source and headers, without comments."""
        files = self._original(subject)[1].code.files
        return "\n".join(line for file in files for line in file.lines.values())

    def mutants(self, subject: Subject) -> Iterator[Mutant]:
        built, _, included = self._original(subject)
        (rendered,), lines = built.source.paths, None
        if command := built.backend.compile_command(built.variant, rendered):
            lines = compiled_lines(command.arguments, self.root) if included else None
        for path in (rendered, *included):
            text = Path(self.root, path).read_text().partition('#line 1 "<call>"')[0]
            numbers = range(1, text.count("\n") + 2)
            places = [f"{source_mark(0) if path == rendered else path}:{n}" for n in numbers]
            places = built.source.point_at_origins("\n".join(places)).split("\n")
            for mutation in find_mutations(text, subject.family == _TRITON):
                line = text.count("\n", 0, mutation.start)
                is_users = not places[line].startswith(GENERATED)
                if is_users and (lines is None or (path, line + 1) in lines):
                    both = (each.split("\n")[line] for each in (text, mutation.applied(text)))
                    yield Mutant(subject, path, mutation, places[line], *map(str.strip, both))

    def _job(self, built: VariantBuild, source: VariantSource, artifact: Artifact) -> VerifyJob:
        """What a build with default settings would hand to a worker."""
        action = built.context.planner.plan(artifact, built.backend)
        if isinstance(action, Verdict):
            raise RuntimeError(f"{built.name} cannot run here: {action.rejected or action.note}")
        action = with_coverage(action, artifact)
        action = with_traced_copy(built.context, source, artifact.code, action)
        os.makedirs(scratch := f"{self.root}/{SCRATCH}/mutant/job", exist_ok=True)
        return Job(action.key, action.local_paths, source.texts(), scratch, lambda *_: None)

    def original_job(self, subject: Subject) -> VerifyJob:
        built, artifact, _ = self._original(subject)
        return self._job(built, built.source, artifact)

    @contextlib.contextmanager
    def _edited(self, mutant: Mutant) -> Iterator[str]:
        path = Path(self.root, mutant.path)
        text = path.read_text()
        path.write_text(mutated := mutant.mutation.applied(text))
        try:
            yield mutated
        finally:
            path.write_text(text)

    def mutant_job(self, mutant: Mutant) -> VerifyJob | None:
        """None if the mutant does not compile."""
        built, original, included = self._original(mutant.subject)
        variant, backend = built.variant, built.backend
        with self._edited(mutant) as text:
            source = _MutatedSource(built.source, mutant.path, text)
            action = backend.compile_action(variant)._replace(sources=source.texts())
            try:
                product = _Uncached(self._build.services).run(action)
                result = product.value
            except BuildError:
                return None
        if result.rejected:
            return None
        name = os.path.basename(original.binary_path)
        path = Path(self.root, SCRATCH, "mutant", name)
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(binary := product.files[name])
        call_spec = backend.call_spec(variant, result)
        code = scan(variant, call_spec, source.code_files(included))
        digests = {file: digest(content) for file, content in product.files.items()}
        artifact = Artifact(variant, str(path), digest(binary), result, call_spec, digests, code)
        return self._job(built, source, artifact)

    def verify(self, job: VerifyJob, hang_seconds: float) -> Ending:
        """The ending's value is why verification failed, or None if it passed."""

        def run(announce: Announce) -> str | None:
            def limit(activity: str, seconds: float) -> None:
                announce(activity, hang_seconds if activity.endswith("the kernel") else 0)

            try:
                product = run_cases(job._replace(announce=limit))
            except ProjectError:
                raise
            except BuildError as error:
                return str(error)[:500]
            if product.failure:
                return product.failure.message[:500]
            if product.value.evidence == "compiled":
                raise RuntimeError(f"nothing ran: {product.value}")
            return None

        return run_isolated(run, self.root)
