"""Ways to look at what a build made: `show`, `bench` and `report`."""
