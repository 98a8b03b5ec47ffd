"""Measures how many small changes to right kernels verification catches."""
