"""Ordinary Triton programs. They know nothing of kernmill, and each runs as a script."""
