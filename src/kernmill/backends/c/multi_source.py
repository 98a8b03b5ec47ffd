"""Builds a library of several sources, or of C++: an object for each source, and then the link.

An object's key holds only the macros that its source uses, so variants share objects.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

from ...cache.result import Failure
from ...errors import BuildError
from ...execute.action import CALL, COMPILE_LOG, SOURCE, Action, Job, Product, T, source_mark
from ...model.variants import Variant, as_symbol
from ...util.files import digest
from ...util.text import encode
from . import cxx, plugins, storage, unit
from .calls import WrapperCall, declarator, declares
from .compile import (
    OBJECT,
    CompileKey,
    CResult,
    LinkKey,
    compile_object,
    flags_without_unreached,
    link_library,
)
from .compilers import Compiler, CompilerIdentity
from .declarations import base_name
from .invocation import CompilerPaths, UnitKey
from .languages import ASSEMBLY, CXX, C, include_folders, language_of, uses_cxx, without_fast_math
from .preprocess import ASSEMBLES, DEFINES, MENTIONS, PreprocessKey, preprocess

_Key = TypeVar("_Key", bound=UnitKey)


class LibraryKey(NamedTuple):
    compilers: Mapping[str, CompilerIdentity]  # by language
    sources: Sequence[str]
    include: Sequence[str]
    libraries: Sequence[str]
    plugins: Sequence[str]
    llvm: Sequence[str]  # its identity, if there are plugins
    macros: Sequence[Mapping[str, str]]  # for each source
    passed: Sequence[str]
    types: Mapping[str, str]
    calls: Sequence[WrapperCall]
    entries: Sequence[str | None]


class LibraryContext(NamedTuple):
    """The local paths of the composite action, which never leave the build's process."""

    variant: Variant
    compilers: Mapping[str, Compiler]
    llvm: plugins.Llvm | None


class _DeterministicFailure(Exception):
    """Carries a subaction's cacheable failure out of the build."""

    def __init__(self, failure: Failure) -> None:
        self.failure = failure


class _Unit(NamedTuple):
    path: str
    text: str
    include: Sequence[str] = ()
    mark: str = CALL  # its placeholder in messages
    macros: Mapping[str, str] = {}  # the config's macros that it uses
    dtypes: Sequence[str] = ()  # the dtypes whose storage types it uses
    functions: Mapping[str, int | None] = {}  # such as DEFINES, by function name
    aliases: Sequence[str] = ()  # replace macros whose names collide in its headers
    flags: Sequence[str] = ()  # after the compiler's
    calls: Sequence[WrapperCall] = ()  # those that are compiled in it

    @property
    def language(self) -> str:
        return language_of(self.path)

    def marked(self, message: str) -> str:
        return message.replace(SOURCE, self.mark)


class _CallSite(NamedTuple):
    """The units that a call may be compiled in. With none, kernmill declares the function."""

    call: WrapperCall
    units: list[_Unit]


class _LibraryBuilder:
    def __init__(self, job: Job[LibraryKey, LibraryContext]) -> None:
        assert job.subactions is not None
        variant = job.local_paths.variant
        self._variant, self._implementation = variant, variant.implementation
        self._job, self._subactions = job, job.subactions
        self._compilers = job.local_paths.compilers
        self._calls = job.key.calls
        self._may_throw = uses_cxx(self._implementation)
        self._plugins: list[bytes] = []
        # A plain source may name its function after the kernel alone, without the implementation.
        self._plain_name = as_symbol(variant.kernel.name)

    def _compiler(self, each: _Unit) -> Compiler:
        return self._compilers[CXX if each.language == CXX else C].with_flags(each.flags)

    def _unit_key(self, each: _Unit) -> tuple[CompilerIdentity, str, Sequence[str]]:
        """The fields of a UnitKey."""
        return self._compiler(each).identity, each.path.removesuffix(".j2"), each.include

    def _run(
        self,
        function: Callable[[Job[_Key, CompilerPaths]], Product[T]],
        key: _Key,
        each: _Unit,
        loaded: Sequence[bytes] = (),
    ) -> Product[T]:
        compiler = self._compiler(each)
        files = {f"plugin{number}.so": content for number, content in enumerate(loaded)}
        paths = CompilerPaths(compiler.info, compiler.flags, files)
        action = Action(function, key, paths, compiler.info.programs, sources=[each.text])
        try:
            return self._subactions.run(action._replace(source_digest=digest(encode(each.text))))
        except BuildError as error:
            raise type(error)(each.marked(str(error)), each.marked(error.log)) from None

    def _names(self, call: WrapperCall) -> list[str]:
        has_entry = self._implementation.launches[call.launch].entry
        names = [call.function] if has_entry else [call.function, self._plain_name]
        return list(dict.fromkeys(names))

    def _preprocess(self, each: _Unit, available: Mapping[str, str]) -> _Unit:
        """Finds the macros that a unit uses. One's value may reveal another, so this repeats."""
        functions = sorted({base_name(name) for call in self._calls for name in self._names(call)})
        passed = self._job.key.passed
        given: dict[str, str] = {}
        while True:
            macros = {name: given.get(name, name) for name in available}
            key = PreprocessKey(*self._unit_key(each), macros, functions, passed)
            try:
                found = self._run(preprocess, key, each).value
            except BuildError:
                if given == available:
                    raise
                given = dict(available)  # a macro may name a header
                continue
            taken = {n: v for n, v in available.items() if n in found.taken}
            aliases = unit.aliases(self._variant, taken, each.text)
            each = each._replace(aliases=[*each.aliases, *aliases])
            available = {n: v for n, v in available.items() if n not in taken}
            used = {n: v for n, v in available.items() if n in found.used or n in given}
            if used == given:
                return each._replace(macros=used, dtypes=found.dtypes, functions=found.functions)
            given = used

    def _analyze(self, source: tuple[int, Variant, str]) -> _Unit:
        number, variant, text = source
        path, available = variant.implementation.source, unit.macros(variant, text)
        each = _Unit(path, text, include_folders(variant.implementation), source_mark(number))
        if each.language == ASSEMBLY and not self._compilers[C].info.name.startswith("gcc"):
            each = each._replace(flags=["-g0"])  # clang's assembler would record the scratch path
        defines_all = all(declares(text, declarator(one), "{") for one in variant.by_launch())
        is_alone = not self._implementation.sources[1:] and not self._job.key.libraries
        if not available and each.language != ASSEMBLY and (defines_all or is_alone):
            known = {base_name(call.function): DEFINES for call in self._calls}
            return each._replace(functions=known, dtypes=storage.types_used_in(text))
        return self._preprocess(each, available)

    def _call_site(self, call: WrapperCall, units: Sequence[_Unit]) -> _CallSite:
        found = [
            ((rank == MENTIONS, order, rank), each.path, name, each)
            for order, name in enumerate(self._names(call))
            for each in units
            if (rank := each.functions.get(base_name(name))) is not None
        ]
        may_be_external = self._job.key.libraries or any(u.language == ASSEMBLY for u in units)
        if not found and may_be_external and call.function.isidentifier():
            return _CallSite(call, [])
        if not found and units[1:]:
            raise BuildError(f"{CALL}: no source declares {call.function}; name it with `entry`")
        if not found:  # let the compiler report it, with its own suggestions
            return _CallSite(call, list(units))
        best, _, name, first = min(found, key=lambda one: one[:2])
        if best[2] == ASSEMBLES:
            return _CallSite(call._replace(function=name), [])
        # Only C++ has overloads, which may lie in different sources.
        others = [u for key, *_, u in found if key == best and u is not first and u.language == CXX]
        return _CallSite(call._replace(function=name), [first, *others])

    def _compile(self, each: _Unit) -> Product[CResult]:
        dtypes = set(each.dtypes)
        if each.calls or each.aliases:
            dtypes |= unit.dtypes_of(self._variant, each.calls)
        prelude = [*each.aliases, *unit.defines(each.macros)]
        if each.language != ASSEMBLY:
            prelude[:0] = storage.guarded_definitions(dtypes)
        entries = unit.undefines(each.macros, each.text)
        entries += unit.entries(each.calls, each.language, self._may_throw) if each.calls else []
        is_users_code = each.mark != CALL and each.language != ASSEMBLY
        loaded = self._plugins if is_users_code else []
        key = CompileKey(
            *self._unit_key(each),
            calls=each.calls if each.mark != CALL else [],
            macros=[*each.macros],
            prelude="".join(f"{line}\n" for line in prelude),
            entries="\n".join(["", *entries, ""]),
            plugins=list(map(digest, loaded)),
        )
        product = self._run(compile_object, key, each, loaded)
        if failure := product.failure:
            marked = Failure(each.marked(failure.message), each.marked(failure.log), failure.code)
            return product._replace(outcome=marked)
        return product

    def _generated_units(self, sites: Sequence[_CallSite]) -> Iterator[_Unit]:
        if undeclared := [site.call for site in sites if not site.units]:
            language = C if C in self._compilers else CXX
            linkage, suffix = ('extern "C" ', "cpp") if language == CXX else ("", "c")
            lines = list(unit.HEADERS)
            for call in undeclared:
                if call.composites:
                    raise BuildError(
                        f"{CALL}: a struct or an enum needs the prototype of {call.function}; "
                        "add a source that includes its header"
                    )
                listed = ", ".join(each.spelling(language) for each in call.passed)
                lines.append(f"{linkage}void {call.function}({listed or 'void'});")
            yield _Unit(f"kernmill_calls.{suffix}", "\n".join([*lines, ""]), calls=undeclared)
        if self._may_throw:
            names = [(unit.entry_symbol(n), unit.inner_symbol(n)) for n in range(len(sites))]
            flags = ("-fexceptions", "-w")  # overriding the config's flags
            yield _Unit("kernmill_entries.cpp", cxx.exception_wrappers(names), flags=flags)

    def _objects(self, units: Sequence[_Unit]) -> list[tuple[str, Product[CResult]]]:
        sites = [self._call_site(call, units) for call in self._calls]
        first_failure = None
        while True:
            work = [
                each._replace(calls=[s.call for s in sites if s.units and s.units[0] is each])
                for each in units
            ]
            work += self._generated_units(sites)
            products = self._subactions.map(self._compile, work)
            failure = next((each.failure for each in products if each.failure), None)
            if failure is None:
                return [(each.path, made) for each, made in zip(work, products, strict=True)]
            if failure.code is None:
                raise _DeterministicFailure(failure)
            first_failure = first_failure or failure
            call, candidates = sites[failure.code]
            is_cxx = candidates.pop(0).language == CXX
            if candidates:
                continue
            if call.has_references or not is_cxx or all(each.rank != 0 for each in call.passed):
                raise _DeterministicFailure(first_failure)
            sites[failure.code] = self._call_site(call._replace(has_references=True), units)

    def _link(self, objects: Sequence[tuple[str, Product[CResult]]]) -> Product[None]:
        compiler = self._compilers[CXX if self._may_throw else C]
        contents = {
            f"{number}.{path.rpartition('/')[2].removesuffix('.j2')}.o": product.files[OBJECT]
            for number, (path, product) in enumerate(objects, 1)
        }
        key = LinkKey(
            compiler=compiler.identity,
            objects=[(name, digest(content)) for name, content in contents.items()],
            embedded=[product.value.embedded for _, product in objects],
            libraries=self._job.key.libraries,
        )
        paths = CompilerPaths(compiler.info, without_fast_math(compiler.flags), contents)
        tools = compiler.info.programs
        return self._subactions.run(Action(link_library, key, paths, tools, activity="the linker"))

    def build(self) -> Product[CResult]:
        key, llvm = self._job.key, self._job.local_paths.llvm
        if llvm:
            keys = (plugins.PluginKey(source, key.llvm) for source in key.plugins)
            actions = [Action(plugins.compile_plugin, each, llvm, llvm.programs) for each in keys]
            for product in self._subactions.map(self._subactions.run, actions):
                if product.failure:
                    raise _DeterministicFailure(product.failure)
                self._plugins.append(product.files[plugins.PLUGIN])
        texts = self._job.sources
        sources = [(n, each, texts[n]) for n, each in enumerate(self._variant.by_source())]
        units = self._subactions.map(self._analyze, sources)
        objects = self._objects(units)
        try:
            linked = self._link(objects)
        except BuildError as error:
            if not (more := flags_without_unreached(error.log, self._variant.target.system)):
                raise
            self._compilers = {n: each.with_flags(more) for n, each in self._compilers.items()}
            linked = self._link(objects := self._objects(units))
        compiled = [product for _, product in objects]
        files = dict(linked.files)
        if log := b"".join(each.files.get(COMPILE_LOG, b"") for each in (*compiled, linked)):
            files[COMPILE_LOG] = log
        guards = dict.fromkeys(guard for each in compiled for guard in each.value.guards)
        needs = [need for compiler in self._compilers.values() for need in compiler.info.needs]
        return Product(CResult(list(guards), needs), files)


def build_library(job: Job[LibraryKey, LibraryContext]) -> Product[CResult]:
    try:
        return _LibraryBuilder(job).build()
    except _DeterministicFailure as error:
        return Product(error.failure)
