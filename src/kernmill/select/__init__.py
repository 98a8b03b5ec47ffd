"""Decides from the tuning records which variants ship, and fits their dispatch trees."""
