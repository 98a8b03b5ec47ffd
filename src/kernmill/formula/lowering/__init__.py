"""Lowers a formula's graph to micro-operations: fusion, loop order and tiling."""
