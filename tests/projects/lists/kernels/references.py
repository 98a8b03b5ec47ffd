def grouped(a, b):
    return [left @ right for left, right in zip(a, b, strict=True)]


def step(gradients, rate, weights):
    return [w - rate * g for w, g in zip(weights, gradients, strict=True)]


def total(rows):
    return sum(rows)
