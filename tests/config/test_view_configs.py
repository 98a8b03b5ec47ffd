"""What configs may say of leading axes, optional axes, strides and zeroed outputs."""

import pytest

from kernmill.errors import BuildError
from kernmill_runtime.errors import ArgumentValueError
from kernmill_runtime.expressions import Layout, parse
from kernmill_runtime.signature import Signature
from sample_config import read


def config(x="float32[*m, n]", out="float32[*m, n]", y="float32[n]?", more=""):
    return (
        f"inputs:\n  x: {x}\n  y: {y}\noutputs:\n  out: {out}\nreference: r.py:f\n{more}"
        "implementations:\n  loop: {backend: c, source: f.c}\n"
    )


def with_keys(declaration, keys):
    return f'{{type: "{declaration}", {keys}}}'


@pytest.mark.parametrize(
    ("changes", "line", "message"),
    [
        ({"x": "float32[..., n]"}, 2, "written with a name: float32[*m, n]"),
        ({"x": "float32[..., m, n]"}, 2, "written with a name: float32[*batch, m, n]"),
        ({"x": "float32[n, *m]"}, 2, "only the first axis can stand for several"),
        ({"x": "float32[*, n]"}, 2, "`*` takes a bare name"),
        ({"x": "float32[*m?, n]"}, 2, "`*` takes a bare name"),
        ({"x": "float32[*m + 1, n]"}, 2, "`*` takes a bare name"),
        ({"x": "float32[max(m, n?, 1)]"}, 2, "only an axis that is a bare name"),
        ({"x": "float32[m?, n?]", "out": "float32"}, 2, "as its only `?` axis"),
        ({"out": "float32[m?, n]"}, 5, "write *m in place of m?"),
        ({"more": "sizes: {m: 2}\n"}, 2, "cannot stand for leading axes"),
        ({"x": "int4[*m]"}, 2, "takes no `*` or `?`"),
        ({"x": "int4[*m, n?]"}, 2, "takes no `*` or `?`"),
        ({"x": with_keys("int4[*m, n]", "strided: true")}, 2, "cannot be strided, since int4"),
        ({"y": with_keys("float32", "strided: true")}, 3, "to be strided, y needs an axis"),
        ({"y": with_keys("float32[n]", "broadcast: true")}, 3, "only leading axes are broadcast"),
        ({"y": with_keys("float32[n]", "zeroed: true")}, 3, "only an output can be zeroed"),
        ({"out": with_keys("float32[*m, n]", "broadcast: true")}, 5, "out is written"),
        ({"out": with_keys("float32[*m, n]", "zeroed: true, in_place: x")}, 5, "would erase x"),
    ],
)
def test_errors(changes, line, message):
    with pytest.raises(BuildError) as caught:
        read(config(**changes))
    told = str(caught.value).splitlines()
    assert any(each.startswith(f"configs/k.yaml:{line}:") and message in each for each in told)


def test_declarations_survive_the_manifest():
    x = with_keys("float32[ * b, m ?, n ]", "strided: true, broadcast: true, transposable: true")
    signature = read(config(x, with_keys("float32[*b, n, m?]", "zeroed: true"))).signature
    loaded = Signature.from_json(signature.to_json())
    assert loaded.arguments == signature.arguments
    assert [a.declaration for a in loaded.tensors][::2] == [
        "float32[*b, m?, n]",
        "float32[*b, n, m?]",
    ]


def test_the_json_of_other_declarations_has_no_new_keys():
    x = with_keys("float32[b?, m, n]", "transposable: true, strided: false")
    assert read(config(x, "float32")).signature.to_json()["arguments"][0] == {
        "name": "x",
        "role": "input",
        "type": "float32",
        "shape": ["b", "m", "n"],
        "transposable": True,
        "optional_axis": True,
    }


@pytest.mark.parametrize(
    ("changes", "shapes", "wanted"),
    [
        ({"out": "float32[*m]"}, {"x": (4,)}, ()),
        ({"out": "float32[m, n]"}, {"x": (2, 3, 4)}, (6, 4)),
        ({"x": "float32[m, n]"}, {"x": (3, 4)}, (3, 4)),
        ({"x": "int4[*m, n]"}, {"x": (2, 3, 4)}, (2, 3, 8)),
        ({"out": "int4[*m, n]"}, {"x": (2, 3, 4)}, (2, 3, 2)),
        ({"x": "float32[*m, n?]", "out": "float32[*m, n?, 2]"}, {"x": (), "y": (1,)}, (2,)),
        (
            {"y": "float32[*p, n]", "out": "float32[*p, m]"},
            {"x": (2, 3, 4), "y": (5, 1, 4)},
            (5, 1, 6),
        ),
        ({"y": with_keys("float32[*m, n]?", "broadcast: true")}, {"x": (2, 4), "y": (4,)}, (2, 4)),
    ],
)
def test_output_shapes(changes, shapes, wanted):
    signature = read(config(**changes)).signature.given({"has_y": "y" in shapes})
    assert signature.output_shapes(shapes, {}, {}) == {"out": wanted}


def test_an_axis_that_is_left_out_has_length_one_in_other_tensors():
    signature = read(config("float32[m, n?]", "float32[m, n?]")).signature
    with pytest.raises(ArgumentValueError, match=r"y has shape \(3,\), but float32\[n\] is \(1,\)"):
        signature.bind({"x": (3,), "y": (3,)}, {})


def test_a_shape_may_leave_out_the_leading_size():
    (shape,) = read(config(more="shapes: {n: 8}\n")).implementations[0].shapes
    assert shape == {"m": 1, "n": 8}


@pytest.mark.parametrize(
    ("layout", "wanted"),
    [
        (Layout((6, 4)), (4, 6, 4, 1, 0)),
        (Layout((1, 4)), (4, 1, 0, 1, 0)),
        (Layout((6, 4), strides=(5, 1), leading=((2, 5), (3, -20))), (5, 2, 5, 3, -20)),
    ],
)
def test_expressions_read_the_leading_axes(layout, wanted):
    parts = "".join(f"leading_size(x, {n}), leading_stride(x, {n}), " for n in (0, 1))
    assert parse(f"stride(x, 0), {parts}")({"x": layout}) == wanted
