"""What a build hands over: the bundle and the report."""
