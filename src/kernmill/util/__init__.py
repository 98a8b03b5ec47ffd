"""Small helpers that know nothing of kernels: files, text, quantities and facts of this machine."""
