def reference(x, negate):
    return -2 * x if negate else 2 * x
