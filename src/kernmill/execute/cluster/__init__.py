"""Performs actions on the workers of a Dask cluster, which share no files with this machine."""
