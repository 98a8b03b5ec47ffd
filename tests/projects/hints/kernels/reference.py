def copy(x):
    return x


def window(x, width, start, step):
    return x[:, start::step][:, :width], x[:, 0]
