"""The library's GPU kernels beside cuBLAS, cuDNN and torch's own.

It needs torch with CUDA, and the bundle that `./run` builds. The tables are Markdown.
"""

import argparse
import importlib

import torch

import kernmill_runtime

# Each is a module `gpu_NAME` with a function `compare(lib)`.
PARTS = ("matmul", "conv2d")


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
        importlib.import_module(f"gpu_{part}").compare(lib)


if __name__ == "__main__":
    main()
