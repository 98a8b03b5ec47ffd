import ml_dtypes
import numpy as np
import pytest

from kernmill_runtime.arrays import numpy_dtype
from kernmill_runtime.dtypes import DTYPES, bfloat16_bits


@pytest.mark.parametrize("dtype", DTYPES.values(), ids=DTYPES)
def test_facts_agree_with_numpy(dtype):
    assert dtype.size == numpy_dtype(dtype.name).itemsize
    if dtype.is_float:
        facts = ml_dtypes.finfo(dtype.name)
        assert (dtype.epsilon, dtype.smallest) == (facts.eps, facts.smallest_subnormal)
    elif dtype.is_integer:
        assert dtype.bounds == (np.iinfo(dtype.name).min, np.iinfo(dtype.name).max)


def test_bfloat16_scalars_round_as_ml_dtypes_does():
    bits = np.random.default_rng(0).integers(0, 0x7F7F0000, 3000, dtype=np.uint32)
    ties = bits & 0xFFFF0000 | 0x8000
    for number in np.concatenate([bits, ties, ties | 1 << 31]).astype(np.uint32).view(np.float32):
        wanted = np.array(number).astype(ml_dtypes.bfloat16).view(np.uint16)
        assert bfloat16_bits(DTYPES["bfloat16"].convert(float(number))) == wanted
