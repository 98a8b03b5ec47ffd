"""The generated call of the user's function for each launch, spelled in C and C++."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from kernmill_runtime.dtypes import DTYPES, DType

from ...model.composites import Composite, Member, by_argument, describe_argument
from ...model.strides import offset_ranges
from ...model.variants import Variant
from ..parameters import Parameter, c_parameters, composites_of, declarations, entry_expression
from . import storage
from .declarations import base_name
from .languages import CXX, C, language_of


def c_type(dtype: DType, language: str = C) -> str:
    return "bool" if dtype.name == "bool" and language == CXX else dtype.c


def declarator(variant: Variant) -> str:
    language = language_of(variant.implementation.source)
    restrict = "__restrict" if language == CXX else "restrict"
    listed = declarations(variant, lambda dtype: c_type(dtype, language), restrict)
    return f"void {base_name(variant.symbol)}({listed})"


def declares(text: str, signature: str, endings: str = "{;") -> bool:
    """Whether the text has `signature` outside comments, so that the call needs no check."""
    in_code = rf"(?m)^[^/*#\n]*{re.escape(signature)}\s*[{endings}]"
    return signature in text and bool(re.search(in_code, re.sub(r"(?s)/\*.*?\*/", "", text)))


class PassedArgument(NamedTuple):
    text: str  # its expression
    dtype: str
    rank: int | None  # None for a scalar
    is_size: bool  # sizes are never negative
    literal: str | None  # its value, if it is a plain number
    offset_ranges: Sequence[str] = ()  # of the strided tensors whose strides it reads
    is_list: bool = False  # it is an array of pointers

    @property
    def is_null(self) -> bool:
        return self.text == "None"

    @property
    def is_opaque(self) -> bool:
        """Whether it points to a dtype that C lacks, for which a source may have its own type. So
        does a list, whose pointers may be `const` or not."""
        is_storage = storage.is_storage_type(DTYPES[self.dtype])
        return self.rank is not None and (is_storage or self.is_list)

    def spelling(self, language: str) -> str:
        stars = "" if self.rank is None else "**" if self.is_list else "*"
        return f"{c_type(DTYPES[self.dtype], language)} {stars}"


class WrapperCall(NamedTuple):
    launch: int
    function: str
    passed: Sequence[PassedArgument]
    signature: str  # as a template gets it
    composites: Sequence[Composite | None] = ()
    has_references: bool = False  # in C++, a tensor with no axes may be passed as `T &`

    def describe(self, language: str) -> str:
        texts = [each.spelling(language) + each.text for each in self.passed]
        listed = (describe_argument(*each) for each in by_argument(self.composites, texts))
        return f"{self.function}({', '.join(listed)})"

    def destinations(self) -> list[tuple[int, Member]]:
        """For each of `passed`, the position of its parameter and its place in that."""
        return [
            (position, member)
            for position, (composite, _) in enumerate(by_argument(self.composites, self.passed))
            for member in (composite.members if composite else [Member("")])
        ]

    def arguments(self, language: str, way: str = "", args: str = "kernmill_args") -> list[str]:
        """Expressions that read the arguments from `args`. For `way`, see `cxx.pointer_policy`."""
        way, values = way or f"kernmill_way_{self.launch}", []
        is_member = [bool(member.path) for _, member in self.destinations()]
        for position, passed in enumerate(self.passed):
            is_void = passed.is_opaque and language == C
            spelling = "void *" if is_void else passed.spelling(language)
            value = f"*({spelling}*){args}[{position}]"
            if passed.is_null:
                value = "nullptr" if language == CXX else "(void *)0"
            elif language == CXX and passed.rank is None:  # a copy, so a reference cannot change it
                value = f"({spelling.strip()}){value}"
            elif self.has_references and passed.rank == 0 and not is_member[position]:
                value = f"kernmill_reference<{spelling.removesuffix('*')}>{{{value}}}"
            elif language == CXX:
                is_opaque = str(passed.is_opaque).lower()
                own = "kernmill_loosely" if is_member[position] else way
                value = f"{own}::template kernmill_pass<{is_opaque}>({value})"
            values.append(value)
        return values


def _passed(parameter: Parameter, variant: Variant, ranks: Mapping[str, int]) -> PassedArgument:
    text = parameter.expression.text
    if parameter.pointee:
        is_list = variant.tensors[text].is_list
        return PassedArgument(text, parameter.pointee, ranks[text], False, None, (), is_list)
    bare = re.sub(r"^u?int\d+\((.*)\)$", r"\1", text)
    is_size = bare in variant.kernel.signature.free_sizes
    ranges = offset_ranges(text, variant.kernel.signature)  # such a stride may be negative
    is_size |= not ranges and bool(re.fullmatch(r"(stride|numel|leading_\w+)\([^()]*\)", bare))
    is_literal = re.fullmatch(r"-?((0|[1-9]\d{0,8})(\.\d*)?|\.\d+)([eE][-+]?\d+)?", text)
    return PassedArgument(text, parameter.type, None, is_size, text if is_literal else None, ranges)


def calls(variant: Variant) -> list[WrapperCall]:
    ranks = {name: len(tensor.shape or ()) for name, tensor in variant.tensors.items()}
    return [
        WrapperCall(
            number,
            entry_expression(launch, lambda dtype: c_type(dtype, CXX)),
            [_passed(parameter, launch, ranks) for parameter in c_parameters(launch)],
            declarator(launch),
            composites_of(launch, lambda dtype: c_type(dtype, CXX)),
        )
        for number, launch in enumerate(variant.by_launch())
    ]
