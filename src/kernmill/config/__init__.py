"""From a config file to a frozen KernelSpec. Every error names its file and line."""
