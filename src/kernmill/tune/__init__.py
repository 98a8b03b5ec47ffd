"""Timing, search, records, and the dispatch that follows from them."""
