"""The cache of action results, and the tracking of the inputs that they depend on."""

LAYOUT = "v1"  # the folder, in the cache folder, that holds everything in the current format
