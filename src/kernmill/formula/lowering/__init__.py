"""From a formula's graph to micro-operations: what shares a pass, and in which loops."""
