"""Configs of the convolution generator: MISA's files, and YAML with `backend: igemm`."""
