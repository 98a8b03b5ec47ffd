"""The commands that replace MISA's generator and its driver. They need no project."""
