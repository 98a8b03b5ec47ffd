"""Packages what a build made: as a bundle, a wheel or a C library."""
