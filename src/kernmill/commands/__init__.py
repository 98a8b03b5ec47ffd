"""The `kernmill` command line, and the commands that inspect a project or set one up."""
