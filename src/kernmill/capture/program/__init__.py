"""The part of capture that runs inside the program, whose Python may have only Triton and torch."""
