"""Calls the standard library's matmul from the bundle that `./run` builds."""

import numpy as np

import kernmill_runtime

lib = kernmill_runtime.load("generated/bundle")

random = np.random.default_rng(0)
a = random.standard_normal((300, 200), np.float32)
b = random.standard_normal((200, 100), np.float32)
product = lib.matmul(a, b)

np.testing.assert_allclose(product, a @ b, atol=1e-3)
print(f"lib.matmul(a, b) gave a {product.shape} array that agrees with NumPy")
print(lib.matmul.explain(a, b))
