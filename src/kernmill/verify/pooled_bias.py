"""Looks for a bias in a narrow output with few elements, such as a sum, over many cases."""

import collections
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from ..model.spec import bounds_for
from .bias import find_bias
from .cases import POOLED_RESULTS
from .checks import WrongResultError
from .data import Array
from .reference import Expectation, TestCase
from .remedies import Remedy
from .tolerance import narrow_epsilon

if TYPE_CHECKING:
    from .verifier import Verifier


class PooledBias:
    def __init__(self, verifier: "Verifier") -> None:
        self._verifier = verifier
        # For each output and case: the results, the reference's, and their sensitivities.
        self._samples: dict[str, list[Array]] = collections.defaultdict(list)

    def check(self, test: TestCase, expectation: Expectation, results: Mapping[str, Array]) -> None:
        """Adds the results of one case, and judges each output that has enough of them."""
        for name, got in results.items():
            if not (dtype := test.dtype(name)).is_float or dtype.size >= 4:
                continue
            if bounds_for(self._verifier.settings.tolerance, name, True):
                continue
            arrays = got, expectation.wanted[name], expectation.sensitivity[name]
            samples = self._samples[name]
            samples.append(np.stack([each.astype(np.float64).reshape(-1) for each in arrays]))
            if sum(each.shape[1] for each in samples) < POOLED_RESULTS:
                continue
            got, wanted, sensitivity = np.hstack(self._samples.pop(name))
            with np.errstate(all="ignore"):
                epsilon = narrow_epsilon(test, dtype)
                found = find_bias(got, wanted, sensitivity.view, dtype, epsilon)
                error = np.nan_to_num(abs(got - wanted) / (1 + abs(wanted)), posinf=0).max()
            if found:
                self._verifier.remedy = Remedy(tolerance={name: float(error)})
                call = ", ".join(f"{key}={value}" for key, value in test.case.values.items())
                raise WrongResultError(f"over {len(samples)} calls with {call}, {name} {found}")
