"""Searches for the fastest variants on this machine's devices, and records the timings."""
