"""The dtypes and shapes of a call's outputs, for a framework that traces the call without data."""

import contextlib
import itertools
from collections.abc import Mapping
from typing import Any

from .catalog import Catalog, VariantGroup
from .device import Device
from .errors import ArgumentTypeError, ArgumentValueError
from .signature import Options, Shape, Signature, layout_option, presence_option

Arrays = Mapping[str, tuple[str, Shape]]  # each one's dtype and shape


def _any_variant_group(
    catalog: Catalog, device: Device, options: Options, dtypes: Mapping[str, str]
) -> VariantGroup:
    """The variant group for any layout, since the layout does not affect the outputs."""
    names = [layout_option(name) for name in catalog.signature.transposable]
    layouts = itertools.product((False, True), repeat=len(names))
    choices = [{**options, **dict(zip(names, each, strict=True))} for each in layouts]
    for chosen in choices:
        with contextlib.suppress(ArgumentTypeError, ArgumentValueError):
            return catalog.variant_group(device, chosen, dtypes)
    return catalog.variant_group(device, choices[0], dtypes)  # raises the error


def shaping_scalars(signature: Signature) -> list[str]:
    """The scalars that the shape of a tensor depends on."""
    axes = (size for each in signature.tensors for size in each.shape or ())
    read = {name for size in (*axes, *signature.derived.values()) for name in size.names}
    return [each.name for each in signature.scalars if each.name in read]


def infer_outputs(
    catalog: Catalog, device: Device, arrays: Arrays, numbers: Mapping[str, Any], options: Options
) -> Arrays:
    """`numbers` lacks the scalars whose values are not known yet. Sizes may be symbolic."""
    signature = catalog.signature
    for name in shaping_scalars(signature):
        if name not in numbers:
            raise ArgumentTypeError(
                f"{name} decides a shape, so under a tracer it must be a Python number"
            )
    present = {
        presence_option(a.name): a.name in arrays for a in signature.tensors if a.is_optional
    }
    dtypes = {name: dtype for name, (dtype, _) in arrays.items()}
    group = _any_variant_group(catalog, device, {**options, **present}, dtypes)
    shapes = {name: shape for name, (_, shape) in arrays.items()}
    made = group.signature.output_shapes(shapes, group.types, numbers)
    outputs = (each for each in signature.written if each.role == "output")
    return {each.name: (each.dtype(group.types).held_in, made[each.name]) for each in outputs}
