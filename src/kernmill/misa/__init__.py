"""The commands that stand in for MISA's generator and its driver. They need no project."""
