import multiprocessing
import os
import signal

import ops
import torch
import triton
import triton.language as tl


@triton.jit
def mark(out, VALUE: tl.constexpr):
    tl.store(out, VALUE)


def work(value):
    mark[(1,)](torch.zeros(1), value)
    ops.axpy[(1,)](torch.ones(8), torch.ones(8), 2.0, 8, 1, BLOCK=8)


if __name__ == "__main__":
    work(0)
    forked = multiprocessing.get_context("fork")
    children = [forked.Process(target=work, args=(value,)) for value in (1, 2, 3)]
    children.append(multiprocessing.get_context("spawn").Process(target=work, args=(4,)))
    for child in children:
        child.start()
    for child in children:
        child.join()
    os.kill(os.getpid(), signal.SIGKILL)
