"""conv2d beside torch's, in channels-last form, on the layers of ResNet-50."""

import functools

import numpy as np
import torch

from benchmarks.helpers.cpu_timing import seconds_on_cpu
from benchmarks.helpers.tables import print_head, print_row, print_summary
from benchmarks.library.layers import resnet_50
from benchmarks.library.peak import peak_gflops
from kernmill_runtime import Library


def compare_at(lib: Library, batch: int) -> None:
    peak, random, ratios = peak_gflops(), np.random.default_rng(0), []
    title = f"conv2d, ResNet-50 at batch {batch}, in GFLOP/s; the measured peak is {peak:.0f}"
    print_head(title, ["layer", "kernmill", "torch", "ratio", "of the peak"])
    for layer in resnet_50():
        size, channels, filters, taps, stride, *_ = layer
        x = random.standard_normal((batch, size, size, channels), np.float32)
        weight = random.standard_normal((filters, taps, taps, channels), np.float32)
        tensors = [torch.from_numpy(each).clone().permute(0, 3, 1, 2) for each in (x, weight)]
        ours = functools.partial(lib.conv2d, x, weight, stride=stride, padding=taps // 2)
        peer = functools.partial(torch.conv2d, *tensors, stride=stride, padding=taps // 2)
        np.testing.assert_allclose(ours(), peer().permute(0, 2, 3, 1), atol=2e-3)
        gflop = 2 * ours().size * weight[0].size / 1e9
        rates = [gflop / seconds for seconds in seconds_on_cpu([ours, peer])]
        ratios.append(rates[0] / rates[1])
        cells = [f"{rate:.1f}" for rate in rates]
        print_row([layer, *cells, f"{ratios[-1]:.2f}", f"{rates[0] / peak:.0%}"])
    print_summary(ratios)


def compare(lib: Library) -> None:
    for batch in (1, 8):
        compare_at(lib, batch)
