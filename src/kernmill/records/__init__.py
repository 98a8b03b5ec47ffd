"""Tuning records: the measurements that `tune` writes to configs/tuned, and builds read."""
