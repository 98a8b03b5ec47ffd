"""Every key of a config. The reader takes its keys from here, and so does the JSON Schema."""

from typing import Any, NamedTuple

Schema = dict[str, Any]

# A top-level key that starts like this only holds anchors.
ANCHOR_PREFIXES = ("x-", "_", ".")
GENERATOR = "igemm"  # the backend that brings its own signature, reference and source


class Key(NamedTuple):
    meaning: str
    schema: Schema


def _one_or_more(item: Schema) -> Schema:
    return {"anyOf": [item, {"type": "array", "items": item}]}


def _by_name(value: Schema) -> Schema:
    return {"type": "object", "additionalProperties": value}


def table(keys: dict[str, Key], *required: str) -> Schema:
    properties = {name: {"description": key.meaning, **key.schema} for name, key in keys.items()}
    closed = {"type": "object", "properties": properties, "additionalProperties": False}
    return closed | ({"required": list(required)} if required else {})


_TEXT: Schema = {"type": "string"}
_NUMBER: Schema = {"type": "number"}
_FLAG: Schema = {"type": "boolean"}
_VALUE: Schema = {"type": ["string", "number", "boolean"]}
_TEXTS = _one_or_more(_TEXT)
_EXPRESSIONS = _one_or_more(_VALUE)
_TYPES = _one_or_more(_by_name(_TEXTS))
_SHAPES = _one_or_more(_by_name(_VALUE))

ARGUMENT = {
    "type": Key("A dtype or type variable, with sizes if it is a tensor: T[m, n].", _TEXT),
    "default": Key("An input scalar's default.", {"type": ["number", "boolean"]}),
    "optional": Key("An input tensor that a call may leave out, as `T[n]?` also says.", _FLAG),
    "in_place": Key("The inputs whose very memory this output may be.", _TEXTS),
    "transposable": Key("An input that needs no copy if its last two axes are swapped.", _FLAG),
}
_ARGUMENTS = _by_name({"anyOf": [_TEXT, table(ARGUMENT, "type")]})

WORKSPACE = {
    "type": Key("A dtype or type variable, and sizes: float32[cdiv(n, BLOCK)].", _TEXT),
    "zeroed": Key("It is filled with zeros before each call.", _FLAG),
}

TRIM = {
    "loss": Key("The speed that may be lost on a tuned shape, such as 5%.", _VALUE),
    "size": Key("The most that the kernel's binaries may take, such as 500K.", _VALUE),
}

SPREAD = {
    "count": Key("How many shapes to draw.", _NUMBER),
    "ranges": Key(
        "[least, most] for each size, or a number to hold it at. Scalars may be given too, and "
        "for an option, the values to draw among.",
        _by_name(_EXPRESSIONS),
    ),
    "step": Key("What is drawn from a range is a multiple of this.", _NUMBER),
}
_SPREAD = _one_or_more(table(SPREAD, "count", "ranges"))

DATA = {
    "range": Key(
        "[low, high]: values are at least low, and below high. Both may be expressions.",
        {"type": "array", "items": _VALUE, "minItems": 2},
    ),
    "generator": Key("file.py:function, which gets rng, shape and any sizes that it names.", _TEXT),
    "special": Key(
        "Also try NaN and infinities: true, or some of nan, inf and -inf.", _EXPRESSIONS
    ),
}

TOLERANCE = {
    "rtol": Key("The error allowed in proportion to the wanted value.", _NUMBER),
    "atol": Key("The error allowed in any case.", _NUMBER),
}

LAUNCH = {
    "entry": Key("An existing function; in C++ also one such as ns::f<T, TILE>.", _TEXT),
    "call": Key("That function's arguments, as expressions.", _EXPRESSIONS),
}
GEOMETRY = {
    "grid": Key("The number of blocks, or programs, along up to three axes.", _EXPRESSIONS),
    "block": Key("The threads of a block, along up to three axes.", _EXPRESSIONS),
    "shared": Key("The bytes of dynamic shared memory for each block.", _VALUE),
    "cluster": Key("The blocks of a cluster, along up to three axes.", _EXPRESSIONS),
}

LEAST = {"least": Key("An expression, of which this is the minimum over the tunables.", _TEXT)}

WINDOWS = {
    "size": Key("The rows and columns that a window spans.", _EXPRESSIONS),
    "stride": Key("The rows and columns from one window to the next.", _EXPRESSIONS),
    "padding": Key("The rows and columns of zeros on each side of an image.", _EXPRESSIONS),
}

DESCRIPTOR = {
    "tensor": Key("The argument or workspace that it describes.", _TEXT),
    "block": Key("The sizes of what one copy moves, the outermost first.", _EXPRESSIONS),
    "swizzle": Key("0, 32, 64 or 128 bytes. Triton chooses its own.", _VALUE),
    "shape": Key("Sizes to view the tensor with, in place of its own.", _EXPRESSIONS),
    "windows": Key("Makes it an im2col descriptor of NHWC images.", table(WINDOWS, *WINDOWS)),
}

IMPLEMENTATION = {
    "backend": Key("What builds it: c (also for C++), cuda, triton, amdgcn or igemm.", _TEXT),
    "source": Key("A file under kernels/, or several. *.j2 is rendered with Jinja.", _TEXTS),
    "targets": Key("What to build for, such as host, x86-64-v3, sm_90 or gfx942.", _TEXTS),
    "optional": Key("It is left out, with a note, where its compiler is missing.", _FLAG),
    "types": Key("Narrows the kernel's types.", _TYPES),
    "shapes": Key("Replaces the kernel's shapes.", _SHAPES),
    "spread": Key("Replaces the kernel's spread.", _SPREAD),
    "tunables": Key(
        "Names and their values. The variants are the product; a list is a union of products.",
        _one_or_more(_by_name(_EXPRESSIONS)),
    ),
    "dynamic": Key(
        "Options that the function gets as parameters, and that are not compiled in.", _TEXTS
    ),
    "let": Key(
        "Names for expressions that this implementation's other expressions use.",
        _by_name({"anyOf": [_VALUE, table(LEAST, "least")]}),
    ),
    "constraints": Key("Conditions on tunables, types and target.", _EXPRESSIONS),
    "guard": Key("Conditions on a call, which the runtime enforces.", _EXPRESSIONS),
    "suits": Key(
        "Conditions on the calls that it is fast on. It comes last for others.", _EXPRESSIONS
    ),
    **LAUNCH,
    "launches": Key("Several launches, in order.", _one_or_more(table(LAUNCH | GEOMETRY))),
    "workspace": Key(
        "Scratch tensors that the runtime provides for each call.",
        _by_name({"anyOf": [_TEXT, table(WORKSPACE, "type")]}),
    ),
    "atomic": Key("It sums atomically, so repeated runs may differ in their last bits.", _FLAG),
}

# An implementation has those of these that its backend's traits name.
OF_SOME_BACKENDS = {
    **GEOMETRY,
    "descriptors": Key(
        "TMA descriptors, by the name of the parameter that takes each.",
        _by_name(table(DESCRIPTOR, "tensor", "block")),
    ),
    "compiler": Key("What compiles CUDA.", {"enum": ["auto", "nvrtc", "nvcc"]}),
    "starts_early": Key(
        "A CUDA function that waits for earlier launches starts before they end.", _FLAG
    ),
    "flags": Key("Compiler and linker flags.", _TEXTS),
    "include": Key("Header folders under kernels/.", _TEXTS),
    "libraries": Key("What to link: names such as m, or .a and .o files under kernels/.", _TEXTS),
    "plugins": Key("C++ sources of LLVM passes, which clang loads for this compile.", _TEXTS),
    "openmp": Key(
        "Build with OpenMP; with auto, only where the compiler has it.",
        {"enum": [True, False, "auto"]},
    ),
}

SEQUENCE = {
    "lmk": Key("gemm_k_per_block is at least so many times an MFMA's depth.", _NUMBER),
    "cgt": Key("No thread length is above its cluster length.", _VALUE),
    "exv": Key("With nxe, no vector loads along the pixels.", _VALUE),
    "bev": Key("Without nxe, no vector load along the pixels is wider than nxb.", _VALUE),
}

# An implementation with `backend: igemm` has these, and its kernel only those that follow.
OF_A_GENERATOR = {
    "backend": Key("The convolution generator.", {"enum": [GENERATOR]}),
    **{key: IMPLEMENTATION[key] for key in ("targets", "optional", "constraints")},
    "tunables": Key(
        "MISA's keys. The variants are the product; a list is a union of products.",
        _one_or_more(_by_name(_one_or_more(_EXPRESSIONS))),
    ),
    "sequence": Key(
        "Enumerates the tilings of each block: true, or the sequencer's options.",
        {"anyOf": [_FLAG, table(SEQUENCE)]},
    ),
}
# An implementation with no `source` gets it from the kernel's formula, and has only these.
OF_A_FORMULA = (
    "backend", "targets", "optional", "types", "shapes", "spread", "tunables", "constraints", "let",
    "guard", "suits", "grid", "flags", "openmp",
)  # fmt: skip
_TILES = ("BLOCK", "TILE", "WIDTH", "BM", "BN", "SPLIT", "CHUNK")
FORMULA_TUNABLES = {
    "c": (*_TILES, "LANES", "ACROSS", "ROWS"),
    "triton": (
        *_TILES,
        "ROWS",
        "COLUMNS",
        "HOLD",
        "DEPTH",
        "RESULTS",
        "PARTS",
        "BK",
        "WIDE",
        "SHALLOW",
        "num_warps",
    ),
}
BESIDE_A_GENERATOR = ("description", "tolerance", "timeout", "on_failure", "implementations")

KERNEL = {
    "description": Key("What the kernel computes, for `help()`.", _TEXT),
    "types": Key("Type variables and their dtypes. Every combination is built.", _TYPES),
    "inputs": Key("Arguments that are read.", _ARGUMENTS),
    "outputs": Key("Arguments that are written.", _ARGUMENTS),
    "updates": Key("Arguments that are changed in place.", _ARGUMENTS),
    "sizes": Key("Derived sizes.", _by_name(_VALUE)),
    "options": Key(
        "Choices that a caller makes by keyword. The first value is the default.",
        _by_name(_EXPRESSIONS),
    ),
    "requires": Key("Conditions that every call must meet.", _EXPRESSIONS),
    "reference": Key("file.py:function, the NumPy that variants are compared with.", _TEXT),
    "formula": Key(
        "NumPy-style assignments that define the outputs. It stands in for reference and source.",
        _TEXTS,
    ),
    "shapes": Key("The workloads that matter: sizes, and any scalars and options.", _SHAPES),
    "spread": Key("More shapes for `tune` alone, drawn evenly from ranges.", _SPREAD),
    "data": Key(
        "What verification draws for an input or an update.",
        _by_name({"anyOf": [{"enum": ["positive"]}, table(DATA)]}),
    ),
    "flops": Key("An expression for the work of a call.", _VALUE),
    "peers": Key(
        "For numpy, torch or cupy, what `bench` compares with: numpy.matmul, or file.py:function.",
        _by_name(_TEXTS),
    ),
    "tolerance": Key("Replaces the default that follows from the dtype.", table(TOLERANCE)),
    "timeout": Key("Seconds that one verification run may take.", _NUMBER),
    "build": Key("Every variant, or only those that records pick.", {"enum": ["all", "tuned"]}),
    "trim": Key("Ships fewer of the tuned winners.", table(TRIM)),
    "on_failure": Key("Whether a failed variant fails the build.", {"enum": ["stop", "skip"]}),
    "implementations": Key(
        "The ways to compute the kernel, by name.",
        _by_name(table(IMPLEMENTATION | OF_SOME_BACKENDS, "backend")),
    ),
}


def json_schema() -> Schema:
    anchors = "|".join(prefix.replace(".", r"\.") for prefix in ANCHOR_PREFIXES)
    generated = _by_name(table(OF_A_GENERATOR, "backend", "targets", "tunables"))
    of_a_generator = {key: KERNEL[key] for key in BESIDE_A_GENERATOR}
    of_a_generator["implementations"] = KERNEL["implementations"]._replace(schema=generated)
    ignored: Schema = {"patternProperties": {f"^({anchors})": {}}}
    is_generator = {"properties": {"backend": {"const": GENERATOR}}, "required": ["backend"]}
    all_are = {"minProperties": 1, "additionalProperties": is_generator}
    with_sources = {"implementations": {"additionalProperties": {"required": ["source"]}}}
    unless_a_formula = {
        "if": {"not": {"required": ["formula"]}},
        "then": {"required": ["reference"], "properties": with_sources},
    }
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "A kernmill config",
        "if": {"properties": {"implementations": all_are}, "required": ["implementations"]},
        "then": table(of_a_generator) | ignored,
        "else": table(KERNEL, "implementations") | ignored | unless_a_formula,
    }
