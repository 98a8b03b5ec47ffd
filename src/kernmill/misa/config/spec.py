"""Turns the wanted tilings into a kernel, with an implementation for each."""

import dataclasses
import itertools
import re
from collections.abc import Iterable, Sequence

from kernmill_runtime.expressions import parse
from kernmill_runtime.signature import Argument

from ...config.keys import GENERATOR
from ...errors import BuildError
from ...model.project import BUILT_IN
from ...model.spec import DEFAULT_TIMEOUT, BackendTraits, Implementation, KernelSpec, Workspace
from ...util.files import digest_json
from ..generator.program import SUMS
from ..generator.tensors import ROLES, shape_of
from ..generator.tunables import BLOCK, DIRECTIONS, LAYOUTS, PRECISIONS
from .sections import MAX_TILINGS, Wanted
from .signature import FLOPS, convolution_signature

_SOURCE = "kernel.s"  # only a name, for the generated file
_DESCRIPTION = (
    "A convolution of images, or its gradient for the images (bwd) or for the weights (wrw). The "
    "last three scalars set the width apart from the height, unless they are -1."
)


def blank(name: str, place: str, backend: BackendTraits, targets: Sequence[str]) -> Implementation:
    """What the implementations of several tilings have in common."""
    return Implementation(
        name, place, backend, (_SOURCE,), _SOURCE, tuple(targets), types=(), shapes=(), tunables=(),
        constraints=(), guards=(), entry=None, call=None, grid=(), flags=(), include=(),
        openmp=False, atomic=False,
    )  # fmt: skip


def types_of(wanted: Wanted) -> dict[str, str]:
    if (precision := str(wanted.tunables.get("precision"))) == "int4":
        return {"T": "int4", "Out": "int32"}
    types = PRECISIONS.get(precision, PRECISIONS["fp32"])
    return {"T": types.dtype, "Out": types.stored}


def _label(common: Implementation, wanted: Wanted) -> str:
    """It has no line in it, so a variant keeps its name when its section moves."""
    tunables = wanted.tunables
    words: list[object] = [wanted.family, common.name != GENERATOR and common.name]
    words += [tunables.get(key) for key in ("direction", "tensor_layout", "precision")]
    if all(type(tunables.get(key)) is int for key in BLOCK):
        words.append("x".join(str(tunables[key]) for key in BLOCK))
    plain = (
        word
        for word in words
        if isinstance(word, str) and re.fullmatch(r"[\w.-]{1,40}", word, re.ASCII)
    )
    return "-".join([*plain, digest_json([wanted.family, tunables])[:8]])


def _implementation(common: Implementation, wanted: Wanted) -> Implementation:
    tunables = wanted.tunables
    implementation = dataclasses.replace(
        common,
        place=wanted.place,
        types=(types_of(wanted),),
        tunables=({key: (value,) for key, value in tunables.items()},),
        label=_label(common, wanted),
        rejection=wanted.rejection,
    )
    if wanted.rejection:
        return implementation
    direction, layout = tunables["direction"], tunables["tensor_layout"]
    types, is_split = PRECISIONS[tunables["precision"]], bool(tunables.get("gemm_k_global_split"))
    shape = tuple(map(parse, shape_of(ROLES[direction][2], layout)))
    sums = Workspace(Argument(SUMS, "workspace", types.summed, shape), False, wanted.place)
    return dataclasses.replace(
        implementation,
        options=({"direction": direction, "layout": layout},),
        atomic=is_split,
        workspace=(sums,) * (is_split and types.stored != types.summed),
    )


def convolution_spec(
    name: str, path: str, requests: Iterable[tuple[Implementation, Wanted]]
) -> KernelSpec:
    """An exact repeat counts once."""
    by_label: dict[str | None, Implementation] = {}
    for common, wanted in requests:
        implementation = _implementation(common, wanted)
        by_label.setdefault(implementation.label, implementation)
        if len(by_label) > MAX_TILINGS:
            raise BuildError(f"{wanted.place}: a config may have at most {MAX_TILINGS:,} tilings")
    implementations = tuple(by_label.values())
    flavors = [each.options[0] for each in implementations if not each.rejection]
    directions, layouts = (
        list(dict.fromkeys(str(flavor[key]) for flavor in flavors)) or [known[0]]
        for key, known in (("direction", DIRECTIONS), ("layout", LAYOUTS))
    )
    types = {each["T"]: each for each in itertools.chain(*(i.types for i in implementations))}
    return KernelSpec(
        name=name,
        path=path,
        signature=convolution_signature(directions, layouts),
        types=tuple(types.values()),
        reference=(f"{BUILT_IN}igemm.reference", "reference"),
        data={},
        flops=parse(FLOPS),
        tolerance=None,
        timeout=DEFAULT_TIMEOUT,
        on_failure="stop",
        implementations=implementations,
        description=_DESCRIPTION,
    )
