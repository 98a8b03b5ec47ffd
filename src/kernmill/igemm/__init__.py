"""Writes convolutions as implicit matrix products, in assembly for AMD's CDNA GPUs.

`kernel.generate` turns a `tiling.Tiling` into a program. Nothing here knows of configs or builds.
"""
