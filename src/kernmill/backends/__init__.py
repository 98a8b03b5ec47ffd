"""Backends turn a source into artifacts, and say how to launch them.

Each is a subclass of `interface.Backend`, found through the `kernmill.backends` entry points.

- c, cuda, triton, amdgcn: one package for each backend
- render: expands templates. parameters: a function's arguments. launch: a GPU's limits
- tools: finds and runs external compilers, and tracks the files that they read
"""
