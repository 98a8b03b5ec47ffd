"""`kernmill capture`: runs a program, and writes a config and samples for each Triton function.

- program/: runs inside the program's processes, and writes down each new launch at once
- observations: the files in which it does so
- command: starts the program, and then hands its observations to merging
- merging: names the configs, and files the samples. config_text and products edit one config.
"""
