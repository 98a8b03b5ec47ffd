"""Records the files, modules and variables that a project's Python uses in a worker."""
