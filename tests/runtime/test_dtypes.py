import ml_dtypes
import numpy as np
import pytest

from kernmill_runtime.arrays import numpy_dtype
from kernmill_runtime.dtypes import DTYPES


@pytest.mark.parametrize("dtype", DTYPES.values(), ids=DTYPES)
def test_facts_agree_with_numpy(dtype):
    assert dtype.size == numpy_dtype(dtype.held_in).itemsize
    if dtype.is_float:
        facts = ml_dtypes.finfo(dtype.name)
        assert (dtype.epsilon, dtype.smallest) == (facts.eps, facts.smallest_subnormal)
    elif dtype.is_integer:
        assert dtype.bounds == (ml_dtypes.iinfo(dtype.name).min, ml_dtypes.iinfo(dtype.name).max)


@pytest.mark.parametrize("dtype", [d for d in DTYPES.values() if d.is_float], ids=lambda d: d.name)
def test_scalars_round_as_ml_dtypes_does(dtype):
    bits = np.random.default_rng(0).integers(0, 1 << 32, 3000, dtype=np.uint32)
    ties = [bits >> place << place | 1 << place - 1 for place in (13, 16, 20, 21)]
    numbers = np.concatenate([bits, *ties]).view(np.float32)
    for number in [*numbers[~np.isnan(numbers)], np.float32(0), np.float32("-inf")]:
        with np.errstate(over="ignore"):
            wanted = np.array(number).astype(numpy_dtype(dtype.name))
        if np.isfinite(float(wanted)) or float(wanted) == number:
            assert dtype.convert(float(number)) == float(wanted)
            assert dtype.encode(float(number)) == wanted.view(f"u{dtype.size}")
        else:
            with pytest.raises(OverflowError):
                dtype.convert(float(number))
