"""The signature of a generated convolution, which follows from its directions and layouts."""

import itertools
from collections.abc import Mapping, Sequence

from kernmill_runtime.expressions import parse
from kernmill_runtime.signature import Argument, Signature

from ..generator.problems import ConvProblem
from ..generator.tensors import ROLES, shape_of
from ..generator.tunables import VECTOR_LAYOUTS

FLOPS = "2 * batch * ho * wo * k * r * s * cg"
Flavor = tuple[str, str]  # a direction and a layout

_NAMES = {"x": "x", "weight": "weight", "y": "dy"}
_GIVEN = ("batch", "h", "w", "cg", "k", "r", "s")
# As in the library's conv2d, the last three set the width apart from the height.
_SCALARS = {"stride": 1, "padding": 0, "dilation": 1, "groups": 1}
_SCALARS |= {"stride_w": -1, "padding_w": -1, "dilation_w": -1}
_DERIVED = {
    "c": "cg * groups",
    "kg": "k // groups",
    **{f"{n}_x": f"{n} if {n}_w == -1 else {n}_w" for n in ("stride", "padding", "dilation")},
    "ho": "(h + 2 * padding - dilation * (r - 1) - 1) // stride + 1",
    "wo": "(w + 2 * padding_x - dilation_x * (s - 1) - 1) // stride_x + 1",
}
_REQUIRES = (
    "stride > 0 and stride_x > 0",
    "padding >= 0 and padding_x >= 0",
    "dilation > 0 and dilation_x > 0",
    "groups > 0 and k % groups == 0",
    "ho > 0 and wo > 0",
)
# NCHWc has more sizes. Its axes give cg, and with cyxkc weights also k, only through a formula.
_VECTOR_SIZES = {f"{name}_vectors": f"{name} // vector_c" for name in ("c", "cg", "k")}
_VECTOR_REQUIRES = "vector_c > 0 and kg % vector_c == 0", "c_vectors % groups == 0"
_FORMULAS = {
    "nchwc_kcyxc": {"vector_c": "{vector_c}", "cg": "{cg_vectors} * {vector_c}"},
    "nchwc_cyxkc": {
        "vector_c": "{vector_c}",
        "cg": "{c_vectors} // groups * {vector_c}",
        "k": "{kg} * groups",
    },
}


def _shapes(direction: str, layout: str) -> list[tuple[str, ...]]:
    return [shape_of(role, layout) for role in ROLES[direction]]


def _by_flavor(texts: Mapping[Flavor, str]) -> str:
    """One conditional expression that picks among these by direction and layout."""
    *others, last = texts.items()
    tests = (f"{t} if (direction, layout) == {f} else " for f, t in others if t != last[1])
    return "".join(tests) + last[1]


def _given_sizes(flavor: Flavor, axis_names: Sequence[str]) -> dict[str, str]:
    """The sizes that define a convolution, as expressions of the three tensors' axes."""
    meanings = list(itertools.chain(*_shapes(*flavor)))
    first_axis = {size: axis_names[meanings.index(size)] for size in meanings}
    formulas = {size: f"{{{size}}}" for size in _GIVEN} | _FORMULAS.get(flavor[1], {})
    return {size: formula.format_map(first_axis) for size, formula in formulas.items()}


def convolution_signature(directions: Sequence[str], layouts: Sequence[str]) -> Signature:
    """With several flavors, an axis's meaning varies, so axes are named by position, as in a_0.

    Either all of the layouts are NCHWc, or none is.
    """
    shapes = {flavor: _shapes(*flavor) for flavor in itertools.product(directions, layouts)}
    names = ["a", "b"] if directions[1:] else [_NAMES[role] for role in ROLES[directions[0]][:2]]
    axes = [list(shape) for shape in next(iter(shapes.values()))]
    rank, is_vectorized = len(axes[0]), layouts[0] in VECTOR_LAYOUTS
    if len(shapes) > 1:
        axes = [[f"{name}_{axis}" for axis in range(rank)] for name in (*names, "out")]
    axis_names = list(itertools.chain(*axes))
    given = {flavor: _given_sizes(flavor, axis_names) for flavor in shapes}
    usual = next(iter(given.values()))
    derived = {size: _by_flavor({f: own[size] for f, own in given.items()}) for size in usual}
    free = {name for text in derived.values() for name in parse(text).names}
    derived |= _DERIVED | (_VECTOR_SIZES if is_vectorized else {})
    requires = [*_REQUIRES, *(_VECTOR_REQUIRES if is_vectorized else ())]
    if len(shapes) > 1:
        meanings = {flavor: list(itertools.chain(*own)) for flavor, own in shapes.items()}
        wanted = [_by_flavor({f: own[n] for f, own in meanings.items()}) for n in range(3 * rank)]
        if list(directions) == ["fwd"]:  # the inputs give all sizes, so `out` can be left out
            axes[2], axis_names = wanted[2 * rank :], axis_names[: 2 * rank]
        requires += (
            f"{place} == ({size})" for place, size in zip(axis_names, wanted, strict=False)
        )
    first, second, out = (tuple(map(parse, shape)) for shape in axes)
    arguments = [
        Argument(names[0], "input", "T", first),
        Argument(names[1], "input", "T", second),
        *(Argument(name, "input", "int32", None, value) for name, value in _SCALARS.items()),
        Argument("out", "output", "Out", out),
    ]
    sizes = {name: parse(text) for name, text in derived.items() if name not in free}
    options = {"direction": tuple(directions), "layout": tuple(layouts)}
    return Signature(arguments, sizes, map(parse, requires), options)


def call_of(signature: Signature, flavor: Flavor, problem: ConvProblem) -> dict[str, int]:
    """The free sizes and the scalars of the call that is this problem."""
    sizes = problem.sizes
    axes = (axis.text for tensor in signature.tensors for axis in tensor.shape or ())
    pairs = zip(axes, itertools.chain(*_shapes(*flavor)), strict=True)
    call = {axis: sizes[size] for axis, size in pairs if axis in signature.free_sizes}
    return call | {name: sizes[name.replace("_w", "_x")] for name in _SCALARS}
