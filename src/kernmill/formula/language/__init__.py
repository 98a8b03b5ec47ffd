"""What a formula means: as a typed graph for the compiler, and as NumPy for verification."""
