"""Runs a variant through the runtime's own launcher, and compares it with the reference."""
