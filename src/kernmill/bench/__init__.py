"""`bench`: times what ships beside its peers, and compares that with a saved run."""
