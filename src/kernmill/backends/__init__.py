"""Backends turn a source into artifacts, and say how to launch them.

Each is a subclass of `interface.Backend`, found through the `kernmill.backends` entry points.
"""
