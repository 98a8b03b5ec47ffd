"""Where actions run. Compilers, references and kernels never run in the scheduling process."""
