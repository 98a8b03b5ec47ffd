"""The config keys that all backends share. The reader and the JSON Schema both use these tables.

A backend declares its own keys in its options class; see `backend_keys`.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

Schema = dict[str, Any]

# A top-level key that starts like this only holds anchors.
ANCHOR_PREFIXES = ("x-", "_", ".")


class Key(NamedTuple):
    description: str
    schema: Schema


def one_or_more(item: Schema) -> Schema:
    return {"anyOf": [item, {"type": "array", "items": item}]}


def by_name(value: Schema) -> Schema:
    return {"type": "object", "additionalProperties": value}


def table(keys: Mapping[str, Key], *required: str) -> Schema:
    """The schema of a mapping that has these keys and no others."""
    properties = {
        name: {"description": key.description, **key.schema} for name, key in keys.items()
    }
    closed = {"type": "object", "properties": properties, "additionalProperties": False}
    return closed | ({"required": list(required)} if required else {})


TEXT: Schema = {"type": "string"}
NUMBER: Schema = {"type": "number"}
BOOLEAN: Schema = {"type": "boolean"}
VALUE: Schema = {"type": ["string", "number", "boolean"]}
TEXTS = one_or_more(TEXT)
EXPRESSIONS = one_or_more(VALUE)
_TYPES = one_or_more(by_name(TEXTS))
_SHAPES = one_or_more(by_name(VALUE))

ARGUMENT = {
    "type": Key("A dtype or type variable, with sizes if it is a tensor: T[m, n].", TEXT),
    "default": Key("An input scalar's default.", {"type": ["number", "boolean"]}),
    "optional": Key("An input tensor that a call may leave out, as `T[n]?` also says.", BOOLEAN),
    "in_place": Key("The inputs whose very memory this output may be.", TEXTS),
    "transposable": Key("An input that needs no copy if its last two axes are swapped.", BOOLEAN),
    "strided": Key("A tensor that is passed as it lies in memory, with its strides.", BOOLEAN),
    "broadcast": Key("An input whose leading axes (`*batch`) broadcast as in NumPy.", BOOLEAN),
    "list": Key(
        "A list of tensors, which the first axis counts: true, or the sizes that may differ "
        "among them.",
        {"anyOf": [BOOLEAN, TEXTS]},
    ),
    "zeroed": Key("An output that is filled with zeros before each call.", BOOLEAN),
}
_ARGUMENTS = by_name({"anyOf": [TEXT, table(ARGUMENT, "type")]})

WORKSPACE = {
    "type": Key("A dtype or type variable, and sizes: float32[cdiv(n, BLOCK)].", TEXT),
    "zeroed": Key("It is filled with zeros before each call.", BOOLEAN),
    "each": Key("Its row for each item of the kernel's lists, as expressions.", EXPRESSIONS),
}

REFERENCE = {
    "function": Key("file.py:function.", TEXT),
    "arrays": Key("What it gets and returns. The default is numpy.", {"enum": ["numpy", "torch"]}),
}

TRIM = {
    "loss": Key("The speed that may be lost on a tuned shape, such as 5%.", VALUE),
    "size": Key("The most that the kernel's binaries may take, such as 500K.", VALUE),
}

SPREAD = {
    "count": Key("How many shapes to draw.", NUMBER),
    "ranges": Key(
        "[least, most] for each size, or a number to hold it at. Scalars may be given too, and "
        "for an option, the values to draw among.",
        by_name(EXPRESSIONS),
    ),
    "step": Key("What is drawn from a range is a multiple of this.", NUMBER),
}
_SPREAD = one_or_more(table(SPREAD, "count", "ranges"))

DATA = {
    "range": Key(
        "[low, high]: values are at least low, and below high. Both may be expressions.",
        {"type": "array", "items": VALUE, "minItems": 2},
    ),
    "generator": Key("file.py:function, which gets rng, shape and any sizes that it names.", TEXT),
    "special": Key(
        "false: never NaN or infinities. true, or some of nan, inf and -inf: compared strictly.",
        EXPRESSIONS,
    ),
}

TOLERANCE = {
    "rtol": Key("The error allowed in proportion to the wanted value.", NUMBER),
    "atol": Key("The error allowed in any case.", NUMBER),
}

_PASSED: Schema = {"type": [*VALUE["type"], "object"]}  # a mapping is a struct
LAUNCH = {
    "entry": Key("An existing function; in C++ also one such as ns::f<T, TILE>.", TEXT),
    "call": Key(
        "That function's arguments, as expressions: in order, or by the names of its parameters.",
        {"anyOf": [one_or_more(_PASSED), by_name({"anyOf": [_PASSED, {"type": "null"}]})]},
    ),
}
GEOMETRY = {
    "grid": Key("The number of blocks, or programs, along up to three axes.", EXPRESSIONS),
    "block": Key("The threads of a block, along up to three axes.", EXPRESSIONS),
    "shared": Key("The bytes of dynamic shared memory for each block.", VALUE),
    "cluster": Key("The blocks of a cluster, along up to three axes.", EXPRESSIONS),
    "cooperative": Key(
        "All blocks run at once. By default, they do if the function synchronizes its grid.",
        BOOLEAN,
    ),
}

LEAST = {"least": Key("The minimum of this expression over all values of the tunables.", TEXT)}

IMPLEMENTATION = {
    "backend": Key("What builds it, such as c (also for C++), cuda, triton or amdgcn.", TEXT),
    "source": Key("A file under kernels/, or several. *.j2 is rendered with Jinja.", TEXTS),
    "module": Key("For Triton, in place of `source`: the module that has the entry.", TEXT),
    "targets": Key("What to build for, such as host, x86-64-v3, sm_90 or gfx942.", TEXTS),
    "optional": Key("It is left out, with a note, where its compiler is missing.", BOOLEAN),
    "types": Key("Narrows the kernel's types.", _TYPES),
    "shapes": Key("Replaces the kernel's shapes.", _SHAPES),
    "spread": Key("Replaces the kernel's spread.", _SPREAD),
    "tunables": Key(
        "Names and their values. The variants are the product; a list is a union of products. "
        "`autotune` takes them from a Triton function's decorator.",
        {"anyOf": [one_or_more(by_name(EXPRESSIONS)), {"const": "autotune"}]},
    ),
    "dynamic": Key(
        "Options that the function gets as parameters, and that are not compiled in.", TEXTS
    ),
    "specialize": Key(
        "Sizes, scalars and names in `let` that are compiled in: one variant for each of their "
        "values in `shapes`.",
        TEXTS,
    ),
    "let": Key(
        "Names for expressions that this implementation's other expressions use.",
        by_name({"anyOf": [VALUE, table(LEAST, "least")]}),
    ),
    "constraints": Key("Conditions on tunables, types and target.", EXPRESSIONS),
    "guard": Key("Conditions on a call, which the runtime enforces.", EXPRESSIONS),
    "suits": Key(
        "Conditions on the calls that it is fast on. Other calls try it last.", EXPRESSIONS
    ),
    **LAUNCH,
    "launches": Key("Several launches, in order.", one_or_more(table(LAUNCH | GEOMETRY))),
    "workspace": Key(
        "Scratch tensors that the runtime provides for each call.",
        by_name({"anyOf": [TEXT, table(WORKSPACE, "type")]}),
    ),
    "atomic": Key("It sums atomically, so repeated runs may differ in their last bits.", BOOLEAN),
}

# An implementation with no `source` gets it from the kernel's formula, and has only these.
FORMULA_IMPLEMENTATION = (
    "backend", "targets", "optional", "types", "shapes", "spread", "tunables", "constraints", "let",
    "guard", "suits", "grid", "flags", "openmp",
)  # fmt: skip
# The tunables of the code that is generated for each backend, with their defaults.
_FOR_C = {"BLOCK": 4096, "TILE": 32, "LANES": 64, "WIDTH": 2048, "BM": 6, "BN": 64}
_FOR_C |= {"SPLIT": 0, "CHUNK": 16384, "ACROSS": 0, "ROWS": 32}
_FOR_TRITON = {"BLOCK": 2048, "TILE": 32, "ROWS": 1, "COLUMNS": 4096, "WIDTH": 128, "DEPTH": 16}
_FOR_TRITON |= {"BM": 128, "BN": 128, "BK": 32, "SPLIT": 0, "CHUNK": 8192, "HOLD": 0}
_FOR_TRITON |= {"RESULTS": 16, "PARTS": 64, "WIDE": 0, "SHALLOW": 0, "num_warps": 4}
FORMULA_TUNABLES = {"c": _FOR_C, "triton": _FOR_TRITON}
# The only top-level keys of a config whose backend has a KernelReader.
WITH_KERNEL_READER = ("description", "tolerance", "timeout", "on_failure", "implementations")

KERNEL = {
    "description": Key("What the kernel computes, for `help()`.", TEXT),
    "types": Key("Type variables and their dtypes. Every combination is built.", _TYPES),
    "inputs": Key("Arguments that are read.", _ARGUMENTS),
    "outputs": Key("Arguments that are written.", _ARGUMENTS),
    "updates": Key("Arguments that are changed in place.", _ARGUMENTS),
    "sizes": Key("Derived sizes.", by_name(VALUE)),
    "options": Key(
        "Choices that a caller makes by keyword. The first value is the default.",
        by_name(EXPRESSIONS),
    ),
    "requires": Key("Conditions that every call must meet.", EXPRESSIONS),
    "reference": Key(
        "file.py:function, the NumPy or torch code that variants are compared with.",
        {"anyOf": [TEXT, table(REFERENCE, "function")]},
    ),
    "formula": Key(
        "NumPy-style assignments that define the outputs. It replaces reference and source.",
        TEXTS,
    ),
    "shapes": Key("The workloads that matter: sizes, and any scalars and options.", _SHAPES),
    "spread": Key("More shapes for `tune` alone, drawn evenly from ranges.", _SPREAD),
    "data": Key(
        "What verification draws for each input, or file.py:function, which returns them by name.",
        {"anyOf": [TEXT, by_name({"anyOf": [{"enum": ["positive"]}, table(DATA)]})]},
    ),
    "flops": Key("An expression for the work of a call.", VALUE),
    "peers": Key(
        "For numpy, torch or cupy, what `bench` compares with: numpy.matmul, or file.py:function.",
        by_name(TEXTS),
    ),
    "tolerance": Key(
        "Replaces the default that follows from the dtype, for all float outputs or by output.",
        {"anyOf": [table(TOLERANCE), by_name(table(TOLERANCE))]},
    ),
    "timeout": Key("Seconds that one verification run may take.", NUMBER),
    "build": Key("Every variant, or only those that records pick.", {"enum": ["all", "tuned"]}),
    "trim": Key("Ships fewer of the tuned winners.", table(TRIM)),
    "on_failure": Key("Whether a failed variant fails the build.", {"enum": ["stop", "skip"]}),
    "implementations": Key("The ways to compute the kernel, by name.", {"type": "object"}),
}

# A config with this key describes a captured Triton function, and has the keys in CAPTURED.
SPECIALIZATIONS = "specializations"
_PRODUCTS = one_or_more(by_name(EXPRESSIONS))
CAPTURED = {
    "module": Key("The module that `entry` is imported from.", TEXT),
    "path": Key("The project's folder in which Python finds `module`, if not the root.", TEXT),
    "source": Key("In place of `module`, a file under kernels/.", TEXT),
    "entry": Key("The name of the Triton function.", TEXT),
    "targets": IMPLEMENTATION["targets"],
    "shared": Key("The values that all specializations have.", by_name(VALUE)),
    SPECIALIZATIONS: Key(
        "For each kind of launch: types, constants, options and $VARIABLES. Its own `tunables` "
        "selects among the autotuner's configs.",
        one_or_more(by_name(VALUE) | {"properties": {"tunables": _PRODUCTS}}),
    ),
    "tunables": Key("The autotuner's configs: a product, or a list of products.", _PRODUCTS),
    "pruned": Key("The autotuner may refuse a config for a call.", BOOLEAN),
    "autotuner": Key("A digest of the autotuner's configs, which `capture` keeps.", VALUE),
    "general": Key("false leaves out the variants for unaligned arguments.", BOOLEAN),
    "build": Key(
        "Every variant that has a sample, or only those that ship.", KERNEL["build"].schema
    ),
    **{
        key: KERNEL[key]
        for key in ("description", "reference", "tolerance", "timeout", "on_failure")
    },
}
