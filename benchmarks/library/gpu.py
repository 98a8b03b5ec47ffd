"""The library's GPU kernels beside cuBLAS, cuDNN and torch's own.

It needs torch with CUDA, and the bundle that `./run` builds. The tables are Markdown.
"""

import argparse

import torch

import kernmill_runtime
from benchmarks.library import gpu_attention, gpu_cold_start, gpu_conv2d, gpu_matmul, gpu_rows

KERNELS = {"matmul": gpu_matmul, "conv2d": gpu_conv2d, "attention": gpu_attention, "rows": gpu_rows}
PARTS = (*KERNELS, "views", "cold_start")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--bundle", default="generated/bundle")
    options = parser.parse_args()
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    torch.backends.cudnn.benchmark = True
    print(f"## {torch.cuda.get_device_name()}\n")
    versions = torch.__version__, torch.version.cuda, torch.backends.cudnn.version()
    print("torch {}, CUDA {}, cuDNN {}".format(*versions))
    lib = kernmill_runtime.load(options.bundle)
    for part in options.parts:
        if part in KERNELS:
            KERNELS[part].compare(lib)
        elif part == "views":
            for kernel in (gpu_matmul, gpu_attention, gpu_rows):
                kernel.compare_views(lib)
        else:
            gpu_cold_start.compare(options.bundle)


if __name__ == "__main__":
    main()
