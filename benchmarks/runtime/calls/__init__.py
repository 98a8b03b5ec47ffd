"""What a call costs through each interface, beside its peer. Run the package."""
