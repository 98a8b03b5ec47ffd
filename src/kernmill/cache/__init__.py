"""Results by content, and the record of which files they were made from."""
