"""The one way to time a call. `tune` and `bench` both use it."""
