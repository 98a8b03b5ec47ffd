"""Runs a variant through the runtime's own launcher, and compares it with the reference.

- cases: the sizes, scalars and options to call it with. A new verification case goes there.
- budgets, solver, option_coverage: fit those cases to a cost limit, the guards and the options
- data_kinds, data, patterns, predicates: each case's input values
- reference, tracing: its expected results, and how the reference computes them
- checks, buffers, openmp: the runs of one case, and what is checked after each
- compare, tolerance, bias: whether a result is right, and the message if it is not
- rounding, ties, special_values: the other answers that a right kernel may give
- remedies: the keys that a message suggests
- samples/: all of this for a captured function, on the launches that its program made
- planning, action, verifier, replay: choose a device, and run all cases in a worker or a debugger
"""
