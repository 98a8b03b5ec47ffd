"""The cache of action results, and the tracking of the inputs that they depend on."""
