"""Data for the generated convolutions."""

import numpy as np

from kernmill.misa.generator.tensors import ROLES, shape_of


def tensors_of(direction, layout, problem, dtype=float):
    """Small whole numbers, whose sums every dtype holds exactly."""
    rng, sizes = np.random.default_rng(0), problem.sizes
    shapes = {role: [sizes[n] for n in shape_of(role, layout)] for role in ROLES[direction]}
    return {role: rng.integers(-2, 3, shape).astype(dtype) for role, shape in shapes.items()}
