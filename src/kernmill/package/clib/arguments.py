"""Generates a function's C entry point, which checks the arguments and computes sizes."""

from collections.abc import Iterator

from kernmill_runtime.signature import Argument, layout_option, presence_option, type_names

from ...errors import BuildError
from .expressions import FAULT, CExpression, CTensor, Known, Translator, Value, bare
from .interface import CUDA, TEXT, Function, declared, option_text, option_type
from .spelling import block, identifier, initializer, string

_MASK_BITS = 64


def array_bytes(itemsize: int, is_packed: bool, shape: list[CExpression]) -> str:
    sizes = [*map(bare, shape)]
    if is_packed:
        sizes[-1] = f"({sizes[-1]} + 1) / 2"
    return f"km_bytes({FAULT}, {itemsize}, {len(sizes)}, (km_int[]){{{', '.join(sizes) or 0}}})"


class Arguments:
    """`fields` are those of the call's struct, and `scope` gives expressions their names."""

    def __init__(self, function: Function, translator: Translator) -> None:
        self._function, self._signature, self._translator = function, function.signature, translator
        self.fields: dict[str, str] = {}
        self.scope: dict[str, Value] = {n: Known(v) for n, v in type_names(function.types).items()}
        self.axes: dict[str, list[Argument]] = {}  # the tensors that have each size as an axis
        for tensor in self._signature.tensors:
            for text in dict.fromkeys(size.text for size in tensor.shape or ()):
                self.axes.setdefault(text, []).append(tensor)
        if max(len(self.axes), len(self._signature.tensors)) > _MASK_BITS:
            raise BuildError(f"a C library takes up to {_MASK_BITS} tensors, and as many axes")
        self._lines = [*self._options(), *self._scalars(), *self._sizes(), *self._tensors()]

    def _assign(self, name: str, kind: str, value: str) -> str:
        self.fields[name] = kind
        self.scope[name] = CExpression(f"c->{identifier(name)}", kind)
        return f"c->{identifier(name)} = {value};"

    def _reject_if(self, condition: str, cause: str) -> str:
        message = string(f"{self._function.kernel}: {cause}")
        return f'if ({condition})\n    return km_error(KM_BAD_ARGUMENT, "%s", {message});'

    def _options(self) -> Iterator[str]:
        code = self._translator.code
        for tensor in (each.name for each in self._signature.tensors if each.is_optional):
            yield self._assign(presence_option(tensor), "bool", f"{identifier(tensor)} != NULL")
        for name, values in self._function.options.items():
            own, kind = identifier(name), option_type(values)
            if kind == "bool":
                yield self._assign(name, kind, own)
                continue
            tests = [f"{own} == {code(Known(each)).text}" for each in values]
            value = own
            if kind == TEXT:
                tests = [f"!strcmp({own}, {string(option_text(each))})" for each in values]
                pairs = zip(tests, (code(Known(each)).text for each in values), strict=True)
                value = "".join(f"{test} ? {then}\n    : " for test, then in pairs) + "0"
            cause = f"{name} is one of {', '.join(map(option_text, values))}"
            is_null = f"!{own} || " if kind == TEXT else ""
            yield self._reject_if(f"{is_null}!({' || '.join(tests)})", cause)
            yield self._assign(name, "double" if float in map(type, values) else "km_int", value)
            if kind == TEXT:
                self.scope[name] = code(self.scope[name])._replace(values=tuple(values))

    def _scalars(self) -> Iterator[str]:
        for scalar in self._signature.scalars:
            dtype, own = scalar.dtype(self._function.types), identifier(scalar.name)
            if dtype.is_float and dtype.bits < 32:
                rounded = self._translator.cast(dtype, CExpression(own, "double"))
                yield self._assign(scalar.name, "double", rounded.text)
                yield self._reject_if("c->fault", f"{scalar.name} does not fit {dtype.name}")
            else:
                yield self._assign(scalar.name, "double" if dtype.is_float else "km_int", own)

    def _integer(self, text: str) -> CExpression:
        return self._translator.integer(self._translator.translate(text, self.scope))

    def _sizes(self) -> Iterator[str]:
        signature = self._signature
        for name in signature.free_sizes:
            sources = [t for t in signature.tensors if name in [s.bare_name for s in t.shape or ()]]
            value = identifier(name)
            if all(each.is_optional for each in sources):
                value = f"{' || '.join(identifier(each.name) for each in sources)} ? {value} : 0"
            yield self._assign(name, "km_int", value)
            yield self._reject_if(f"c->{identifier(name)} < 0", f"{name} is negative")
        for name, size in signature.derived.items():
            yield self._assign(name, "km_int", bare(self._integer(size.text)))

    def _shape(self, tensor: Argument) -> list[CExpression]:
        shape = [self._integer(size.text) for size in tensor.shape or ()]
        if not tensor.is_optional:
            return shape
        address = f"c->{identifier(tensor.name)}"
        return [CExpression(f"({address} ? {size.text} : 0)", "int") for size in shape]

    def _requirements(self) -> Iterator[str]:
        implied = self._signature.implied(self._function.types)
        for condition in (*self._signature.requires, *implied):
            holds = self._translator.truth(self._translator.translate(condition.text, self.scope))
            if holds.text != "true":
                cause = f"the kernel requires {condition.shown}"
                yield self._reject_if(f"!KM_HOLDS({bare(holds)})", cause)

    def _tensors(self) -> Iterator[str]:
        tensors, rows = self._signature.tensors, []
        for tensor in tensors:
            own, shape = identifier(tensor.name), self._shape(tensor)
            dtype = tensor.dtype(self._function.types)
            yield self._assign(tensor.name, "const void *", own)
            layout = self.scope.get(layout_option(tensor.name)) if tensor.is_transposable else None
            self.scope[tensor.name] = CTensor(shape, f"c->{own}", layout or Known(False))
            in_place = sum(1 << n for n, each in enumerate(tensors) if each.name in tensor.in_place)
            size = array_bytes(dtype.size, dtype.is_packed, shape)
            if tensor.is_optional:
                size = f"{own} ? {size} : 0"
            traits = f"{dtype.size}, {str(tensor.role != 'input').lower()}, {in_place}u"
            rows.append(f"{{{string(tensor.name)}, {own}, {size}, {traits}}}")
        yield initializer("const km_tensor tensors[]", rows)
        yield "bool km_has_shapes = !c->fault;"
        yield from self._requirements()
        yield self._reject_if("!km_has_shapes", "these sizes give a shape that no array can have")

    def _zeros(self) -> Iterator[str]:
        """The C that computes `zeros`, a mask with a bit for each empty axis."""
        yield "uint64_t zeros = 0;"
        for bit, (axis, owners) in enumerate(self.axes.items()):
            test = f"{self._integer(axis).text} == 0"
            if all(each.is_optional for each in owners):
                test += f" && ({' || '.join(identifier(each.name) for each in owners)})"
            yield f"zeros |= (uint64_t)({test}) << {bit};"

    def definition(self) -> str:
        function, tensors = self._function, self._signature.tensors
        written = [f"!tensors[{n}].bytes" for n, each in enumerate(tensors) if each.role != "input"]
        stream = "stream" if function.device == CUDA else "NULL"
        lines = [
            f"{function.prefix}_call call = {{0}}, *c = &call;",
            "const km_device *device;",
            "km_last_variant = NULL;",
            *self._lines,
            f"int status = km_check_tensors({string(function.kernel)}, {len(tensors)}, tensors);",
            f"if (status || ({' && '.join(written)}))\n    return status;",
            *self._zeros(),
            f"status = km_find_{function.device}(&device);",
            "if (status)\n    return status;",
            f"return km_dispatch(&{function.prefix}_kernel, device, c, zeros, {stream});",
        ]
        return block(f"KM_PUBLIC {function.prototype()}", lines)

    def struct(self, more: list[str]) -> str:
        fields = [f"{declared(kind, name)};" for name, kind in self.fields.items()]
        whole = block("typedef struct", ["bool fault;", *fields, *more])
        return f"{whole} {self._function.prefix}_call;"
