"""Each framework's way to make matrices, to multiply them and to wait for the result."""

import importlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .rows import AbsentError, Setup

POOL_ELEMENTS = 4096 * 4096


class Framework(NamedTuple):
    name: str
    matrix: Callable[[int, int], Any]  # a contiguous one, with so many rows and columns
    matmul: Callable[[Any, Any], Any]
    wait: Callable[[Any], object]
    to_numpy: Callable[[Any], Any]


def needed(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise AbsentError(str(error)) from None


def _pool(setup: Setup) -> Any:
    """float32 on the CPU. On a GPU float16, which all of the peers have."""
    values = np.random.default_rng(0).standard_normal(POOL_ELEMENTS, np.float32)
    return values.astype("float16") if setup.is_gpu else values


def _views_of(pool: Any) -> Callable[[int, int], Any]:
    return lambda rows, columns: pool[: rows * columns].reshape(rows, columns)


def of_numpy(setup: Setup) -> Framework:
    return Framework("np.matmul", _views_of(_pool(setup)), np.matmul, id, np.asarray)


def of_cupy(setup: Setup) -> Framework:
    cupy = needed("cupy")
    pool, stream = cupy.asarray(_pool(setup)), cupy.cuda.get_current_stream()
    views = _views_of(pool)
    return Framework(
        "cupy.matmul", views, cupy.matmul, lambda _: stream.synchronize(), cupy.asnumpy
    )


def needed_torch(setup: Setup) -> Any:
    torch = needed("torch")
    if setup.is_gpu and not torch.cuda.is_available():
        raise AbsentError("torch was built without CUDA")
    return torch


def of_torch(setup: Setup) -> Framework:
    torch = needed_torch(setup)
    views = _views_of(torch.from_numpy(_pool(setup)).to("cuda" if setup.is_gpu else "cpu"))
    return Framework(
        "torch.matmul",
        lambda rows, columns: views(rows, columns).detach(),  # torch.compile guards on a base
        torch.matmul,
        (lambda _: torch.cuda.synchronize()) if setup.is_gpu else id,
        lambda tensor: tensor.cpu().numpy(),
    )


def of_jax(setup: Setup) -> Framework:
    jax, views = needed("jax"), _views_of(_pool(setup))
    if not setup.is_gpu:
        jax.config.update("jax_platforms", "cpu")
    elif jax.default_backend() != "gpu":
        raise AbsentError("JAX has no plugin for the GPU")
    return Framework(
        "jnp.matmul",
        lambda rows, columns: jax.block_until_ready(jax.device_put(views(rows, columns))),
        jax.numpy.matmul,
        lambda array: array.block_until_ready(),
        np.asarray,
    )
