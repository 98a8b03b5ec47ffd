"""Calls a kernel with many new shapes, and checks that Python's constants keep their references.

Usage: new_shapes.py BUNDLE SHAPES, with the bundle of projects/calls. It needs only NumPy, and
prints the file of the C extension, or None.
"""

import concurrent.futures
import gc
import sys

import numpy as np

import kernmill_runtime
from kernmill_runtime.native import extension

CONSTANTS = (None, True, False, NotImplemented)
REPEATS = 1000


def references():
    gc.collect()
    # Each slot of the type cache holds None until it is first used.
    if sys.version_info >= (3, 13):
        sys._clear_internal_caches()
    else:
        sys._clear_type_cache()
    return [sys.getrefcount(each) for each in CONSTANTS]


def call_the_extensions_functions():
    """Those that a program calls only once for each class of array."""
    for _ in range(REPEATS):
        extension.add_scalar_types(np.integer, np.floating)
        assert extension.add_numpy_type(
            np.ndarray, int(np.__version__[0]), np.empty.__self__._ARRAY_API
        )
        extension.add_described_type(type("Array", (), {}), repr)  # False once its table is full


def call_with_new_shapes(bundle, shapes):
    """The kernel ends with this call, and so do the references that its caches hold."""
    total, ones = kernmill_runtime.load(bundle).total, np.ones(shapes, np.int32)
    lengths = range(1, shapes + 1)
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda n: total(ones[:n]), lengths)) == list(lengths)


def main(bundle, shapes):
    call_with_new_shapes(bundle, 10)
    before = references()
    call_with_new_shapes(bundle, shapes)
    if extension:
        call_the_extensions_functions()
    lost = [old - new for old, new in zip(before, references(), strict=True)]
    assert max(lost) < REPEATS / 2, dict(zip(CONSTANTS, lost, strict=True))
    print(extension and extension.__file__)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
