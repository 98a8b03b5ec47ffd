"""The convolution generator that is compatible with MISA. It plugs in as a third party would."""
