"""Shows a `Trace` the operations of a torch reference, under the names that NumPy has for them.

So the rules of `tracing` hold for both. A fused operation, such as a softmax, is replaced by
torch's own decomposition of it, whose steps are those that a NumPy reference would spell out.
"""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch._decomp import decomposition_table
from torch.overrides import TorchFunctionMode

from .data import Array
from .torch_arrays import Float64Mode, to_array, to_tensor
from .tracing import Trace

_ELEMENTWISE = {
    "sub": "subtract",
    "rsub": "subtract",
    "mul": "multiply",
    "div": "divide",
    "abs": "absolute",
    "neg": "negative",
    "sgn": "sign",
    "round": "rint",
    "erfc": "erf",
    "clamp": "clip",
    "clamp_min": "clip",
    "clamp_max": "clip",
    "hardtanh": "clip",
    "relu": "clip",
    "pow": "power",
    "floor_divide": "floor_divide",
}
_MOVES = {"where", "masked_fill", "clone", "threshold_backward", "nan_to_num", "conj_physical"}
_REDUCTIONS = {
    **dict.fromkeys(("sum", "nansum", "mean", "cumsum", "trace"), "add"),
    **dict.fromkeys(("avg_pool2d", "avg_pool3d", "_adaptive_avg_pool2d"), "add"),
    **dict.fromkeys(("max", "amax", "aminmax", "cummax"), "maximum"),
    **dict.fromkeys(("max_pool2d_with_indices", "max_pool3d_with_indices"), "maximum"),
    **dict.fromkeys(("min", "amin", "cummin"), "minimum"),
    **dict.fromkeys(("prod", "cumprod"), "multiply"),
    **dict.fromkeys(("mm", "bmm", "mv", "dot", "vdot"), "matmul"),
    **dict.fromkeys(("convolution", "convolution_backward"), "matmul"),
}
_FUSED = {
    *("_softmax", "_log_softmax", "_safe_softmax", "logsumexp", "logaddexp"),
    *("_softmax_backward_data", "_log_softmax_backward_data", "nll_loss_forward"),
    *("native_layer_norm", "native_group_norm", "native_batch_norm", "_fused_rms_norm"),
    *("native_layer_norm_backward", "native_group_norm_backward", "native_batch_norm_backward"),
    *("var", "std", "var_mean", "std_mean", "linalg_vector_norm", "mse_loss"),
    *("addmm", "addmv", "baddbmm", "addcmul", "addcdiv", "lerp"),
    *("gelu", "silu", "mish", "softplus", "hardswish", "hardsigmoid", "leaky_relu", "glu"),
    *("gelu_backward", "silu_backward", "tanh_backward", "sigmoid_backward"),
    "_scaled_dot_product_flash_attention_for_cpu",
}
_ORDERINGS = {
    "topk": "sort",
    "kthvalue": "partition",
    "mode": "unique",
    "bucketize": "searchsorted",
    **dict.fromkeys(("_unique2", "unique_dim", "unique_consecutive"), "unique"),
}
_INDICES = {"maximum": "argmax", "minimum": "argmin"}


def _tensors(values: Any) -> Iterator[Any]:
    if isinstance(values, torch.Tensor):
        yield values
    elif isinstance(values, tuple | list):
        for each in values:
            yield from _tensors(each)


def _bound(operation: Any, arguments: Any, keywords: Mapping[str, Any]) -> dict[str, Any]:
    parameters = operation._schema.arguments
    given = {each.name: value for each, value in zip(parameters, arguments, strict=False)}
    return {each.name: each.default_value for each in parameters} | given | dict(keywords)


def _classify(name: str, operation: Any, arguments: Any, keywords: Any) -> tuple[str, str] | None:
    """The NumPy function that computes alike, and the method of its ufunc."""
    if name in ("max", "min") and len(list(_tensors(arguments))) == 2:
        return _REDUCTIONS[name], "__call__"
    if name in _REDUCTIONS:
        return _REDUCTIONS[name], "reduce"
    if name in _MOVES or not (name in _ELEMENTWISE or torch.Tag.pointwise in operation.tags):
        return None
    if keywords.get("rounding_mode"):
        return "floor_divide", "__call__"
    if name == "pow" and isinstance(arguments[1], int | float) and arguments[1] in (2, 0.5):
        return "square" if arguments[1] == 2 else "sqrt", "__call__"
    return _ELEMENTWISE.get(name, name), "__call__"


class _EinsumMode(TorchFunctionMode):  # type: ignore[misc, unused-ignore]
    """Over axes of length 1, torch's einsum only multiplies. That is still a sum, of one term."""

    def __init__(self) -> None:
        super().__init__()
        self.sums = 0

    def __torch_function__(
        self, function: Any, types: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        before, result = self.sums, function(*arguments, **keywords or {})
        is_product = function is torch.einsum and self.sums == before
        return result[None].sum(0) if is_product and result.is_floating_point() else result


class TracingMode(Float64Mode):
    def __init__(self, trace: Trace, arguments: Mapping[str, Any]) -> None:
        super().__init__()
        trace.inputs += [each for each in arguments.values() if isinstance(each, np.ndarray)]
        self._trace = trace
        self._einsum = _EinsumMode()
        self._is_decomposing = False
        # `x.max(dim)` and `x.sort()` also give indices, which count only once they are used.
        self._unused_indices: list[tuple[Any, str]] = []

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        try:
            with self, self._einsum:
                yield
        finally:
            self._trace.inputs.clear()

    def note_results(self, results: Any) -> None:
        for tensor in _tensors(results):
            self._trace.called.update(name for each, name in self._unused_indices if each is tensor)

    def _note(self, name: str, arguments: Any) -> None:
        """Only what the reference itself calls says how it treats NaN or ties."""
        if name == "eq" and arguments[0] is arguments[1]:  # torch.isfinite arrives in parts
            name = "isfinite"
        numpy_name = _ORDERINGS.get(name) or _ELEMENTWISE.get(name, name)
        self._trace.note(numpy_name, [to_array(each) for each in _tensors(arguments)])
        self.note_results(arguments)

    def run(self, operation: Any, arguments: Any, keywords: Mapping[str, Any]) -> Any:
        if operation._schema.name in ("aten::detach", "aten::alias") or "out" in keywords:
            return operation(*arguments, **keywords)
        full_name = operation.overloadpacket.__name__
        name, trace = full_name.removesuffix("_"), self._trace
        if not self._is_decomposing:
            self._note(name, arguments)
        if operation.is_view or torch.Tag.inplace_view in operation.tags:
            return operation(*arguments, **keywords)
        if name in ("sort", "topk"):
            return self._sorted(operation, arguments, keywords)
        if name == "histc" and trace.rounding:
            return self._histogram(operation, _bound(operation, arguments, keywords))
        is_changed = trace.rounding or trace.skips_nan
        if is_changed and full_name in _FUSED and operation in decomposition_table:
            return self._decomposed(operation, arguments, keywords)
        if name in _FUSED and torch.Tag.pointwise not in operation.tags:
            return self._computed(name, "reduce", operation, arguments, keywords)
        if known := _classify(name, operation, arguments, keywords):
            result = self._computed(*known, operation, arguments, keywords)
            if known[0] in _INDICES and isinstance(result, tuple):
                self._unused_indices.append((result[1], _INDICES[known[0]]))
            return result
        result = operation(*arguments, **keywords)
        if name == "_to_copy" and any(
            np.may_share_memory(to_array(arguments[0]), each) for each in trace.inputs
        ):
            trace.inputs.append(to_array(result))  # `x.float()` is still the input
        elif trace.rounding and not operation._schema.is_mutable and "empty" not in name:
            self._round_new_values(name, result, arguments)
        return result

    def _decomposed(self, operation: Any, arguments: Any, keywords: Mapping[str, Any]) -> Any:
        """The results keep the layout of the fused operation's, which later views rely on."""
        results = operation(*arguments, **keywords)
        before, self._is_decomposing = self._is_decomposing, True
        try:
            with self:
                others = decomposition_table[operation](*arguments, **keywords)
        finally:
            self._is_decomposing = before
        pairs = (
            zip(results, others, strict=True) if isinstance(results, tuple) else [(results, others)]
        )
        for result, other in pairs:
            if result is not None and other is not None and result.shape == other.shape:
                result.copy_(other)
        return results

    def _computed(
        self, name: str, method: str, operation: Any, arguments: Any, keywords: Mapping[str, Any]
    ) -> Any:
        """Lets the trace change the operands and the first result."""
        self._einsum.sums += method == "reduce"
        kinds = torch.Tensor | int | float if method == "__call__" else torch.Tensor
        places = [place for place, each in enumerate(arguments) if isinstance(each, kinds)]
        is_in_place, returned = operation._schema.is_mutable, list[Any]()

        def function(*operands: Any) -> Array:
            changed = list(arguments)
            for place, operand, original in zip(places, operands, originals, strict=True):
                is_tensor = isinstance(arguments[place], torch.Tensor)
                if is_tensor and operand is not original:
                    changed[place] = to_tensor(operand)
                elif operand is not original:
                    changed[place] = np.asarray(operand).item()
            if is_in_place:  # the trace reads the operand again
                changed[0] = changed[0].clone()
            returned.append(operation(*changed, **keywords))
            return to_array(next(_tensors(returned)))

        originals = [
            to_array(each) if isinstance(each, torch.Tensor) else each
            for each in (arguments[place] for place in places)
        ]
        values = to_tensor(self._trace.compute(name, method, function, list(originals)))
        if is_in_place:
            return arguments[0].copy_(values)
        next(_tensors(returned)).copy_(values)
        return returned[0]

    def _round_new_values(self, name: str, results: Any, arguments: Any) -> None:
        """For any other operation: values that it only moved, or that float32 holds, are exact."""
        assert self._trace.rounding is not None
        floats = [to_array(each) for each in _tensors(arguments) if each.is_floating_point()]
        given = np.concatenate([[], *(each.astype(np.float64).reshape(-1) for each in floats)])
        for result in _tensors(results):
            if result.dtype == torch.float64 and name not in _MOVES and name != "lift_fresh":
                values = to_array(result)
                is_new = (values.astype(np.float32) != values) & ~np.isin(values, given)
                values[is_new] = self._trace.rounding.of_result(name, [], values[is_new])

    def _histogram(self, operation: Any, given: Mapping[str, Any]) -> Any:
        assert self._trace.rounding is not None
        values, bins, low, high = to_array(given["self"]), given["bins"], given["min"], given["max"]
        edges = np.histogram_bin_edges(values, bins, (low, high) if low != high else None)
        return operation(to_tensor(self._trace.rounding.of_binned(values, edges)), bins, low, high)

    def _sorted(self, operation: Any, arguments: Any, keywords: Mapping[str, Any]) -> Any:
        """`sort` and `topk` leave the order of ties open, unless `stable` is set."""
        given = _bound(operation, arguments, keywords)
        values, indices = operation(*arguments, **keywords)
        is_stable, tensor, axis = given.get("stable"), given["self"], given["dim"]
        if self._trace.argsort and not is_stable and tensor.ndim:
            keys = to_array(tensor.double() if tensor.is_floating_point() else tensor)
            if given.get("descending") or given.get("largest"):
                keys = -keys if keys.dtype.kind == "f" else ~keys
            order = to_tensor(self._trace.argsort(keys, axis))
            indices.copy_(order.narrow(axis, 0, indices.shape[axis]))
        self._unused_indices.append(
            (indices, "stable argsort" if is_stable else "unstable argsort")
        )
        return values, indices
