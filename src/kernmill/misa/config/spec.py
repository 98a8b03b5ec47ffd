"""Turns the requested tilings into a kernel, with an implementation for each."""

import dataclasses
import itertools
import re
from collections.abc import Iterable, Sequence

from kernmill_runtime.expressions import parse
from kernmill_runtime.signature import Argument

from ...errors import BuildError
from ...model.project import BUILT_IN
from ...model.spec import BackendOptions, BackendTraits, Implementation, KernelSpec, Workspace
from ...util.files import digest_json
from .. import BACKEND_NAME
from ..generator.program import SUMS
from ..generator.tensors import ROLES, shape_of
from ..generator.tunables import (
    BLOCK,
    DIRECTIONS,
    LAYOUTS,
    PRECISIONS,
    VECTOR_LAYOUTS,
    precision_of,
)
from .sections import MAX_TILINGS, TilingRequest
from .signature import FLOPS, convolution_signature

_SOURCE = "kernel.s"  # only a name, for the generated file
_PLAIN_WORD = re.compile(r"[\w.-]{1,40}", re.ASCII)
_DESCRIPTION = (
    "A convolution of images, or its gradient for the images (bwd) or for the weights (wrw). The "
    "last three scalars set the width apart from the height, unless they are -1."
)


@dataclasses.dataclass(frozen=True)
class IgemmOptions(BackendOptions):
    rejection: str | None = None  # why this tiling cannot be built for any target


def base_implementation(
    name: str, place: str, backend: BackendTraits, targets: Sequence[str]
) -> Implementation:
    """What the implementations of several tilings have in common."""
    return Implementation(name, place, backend, IgemmOptions(), (_SOURCE,), _SOURCE, tuple(targets))


def types_of(request: TilingRequest) -> dict[str, str]:
    is_known = str(request.tunables.get("precision")) in PRECISIONS  # a rejected one may be any
    types = precision_of(request.tunables) if is_known else PRECISIONS["fp32"]
    return {"T": types.dtype, "Out": types.stored}


def _label(common: Implementation, request: TilingRequest) -> str:
    """The label has no line number in it, so a variant keeps its name when its section moves."""
    tunables = request.tunables
    words: list[object] = [request.family, common.name != BACKEND_NAME and common.name]
    words += [tunables.get(key) for key in ("direction", "tensor_layout", "precision")]
    if all(type(tunables.get(key)) is int for key in BLOCK):
        words.append("x".join(str(tunables[key]) for key in BLOCK))
    plain = (word for word in words if isinstance(word, str) and _PLAIN_WORD.fullmatch(word))
    return "-".join([*plain, digest_json([request.family, tunables])[:8]])


def _implementation(common: Implementation, request: TilingRequest) -> Implementation:
    tunables = request.tunables
    implementation = dataclasses.replace(
        common,
        place=request.place,
        types=(types_of(request),),
        tunables=({key: (value,) for key, value in tunables.items()},),
        label=_label(common, request),
        backend_options=IgemmOptions(request.rejection),
    )
    if request.rejection:
        return implementation
    direction, layout = tunables["direction"], tunables["tensor_layout"]
    types, is_split = precision_of(tunables), bool(tunables.get("gemm_k_global_split"))
    shape = tuple(map(parse, shape_of(ROLES[direction][2], layout)))
    sums = Workspace(Argument(SUMS, "workspace", types.summed, shape), False, request.place)
    return dataclasses.replace(
        implementation,
        options=({"direction": direction, "layout": layout},),
        atomic=is_split,
        workspace=(sums,) if is_split and types.stored != types.summed else (),
    )


def _with_one_rank(implementations: Sequence[Implementation]) -> tuple[Implementation, ...]:
    """A signature fixes each tensor's number of axes, so NCHWc cannot share a kernel."""
    layouts = [each.options[0].get("layout") for each in implementations]
    if not set(layouts) & set(LAYOUTS):
        return tuple(implementations)
    rejected = IgemmOptions("is for NCHWc, which needs a config without NCHW and NHWC sections")
    return tuple(
        dataclasses.replace(each, backend_options=rejected, options=({},), workspace=())
        if layout in VECTOR_LAYOUTS
        else each
        for each, layout in zip(implementations, layouts, strict=True)
    )


def convolution_spec(
    name: str, path: str, requests: Iterable[tuple[Implementation, TilingRequest]]
) -> KernelSpec:
    """A tiling that is requested twice is built once."""
    by_label: dict[str | None, Implementation] = {}
    for common, request in requests:
        implementation = _implementation(common, request)
        by_label.setdefault(implementation.label, implementation)
        if len(by_label) > MAX_TILINGS:
            raise BuildError(f"{request.place}: a config may have at most {MAX_TILINGS:,} tilings")
    implementations = _with_one_rank(list(by_label.values()))
    flavors = [each.options[0] for each in implementations if not IgemmOptions.of(each).rejection]
    directions, layouts = (
        list(dict.fromkeys(str(flavor[key]) for flavor in flavors)) or [known[0]]
        for key, known in (("direction", DIRECTIONS), ("layout", LAYOUTS))
    )
    types = {(t["T"], t["Out"]): t for t in itertools.chain(*(i.types for i in implementations))}
    return KernelSpec(
        name=name,
        path=path,
        signature=convolution_signature(directions, layouts),
        types=tuple(types.values()),
        reference=(f"{BUILT_IN}misa.generator.reference", "reference"),
        flops=parse(FLOPS),
        implementations=implementations,
        description=_DESCRIPTION,
    )
