def product(a, b):
    return a @ b


def rows(x, y, total):
    return x + y, total + x
