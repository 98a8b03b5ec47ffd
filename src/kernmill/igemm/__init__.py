"""Writes convolutions as implicit matrix products, in assembly for AMD's CDNA GPUs.

`program.generate` turns a `tiling.Tiling` into a program. Nothing here knows of configs or builds.
"""
